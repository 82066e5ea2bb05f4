apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 60-next
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  config:
    ignition: {version: 3.4.0}
    storage:
      files:
        - {path: /etc/app/next, mode: 0644, contents: {source: "data:,four%0A"}}
        - {path: /etc/crio/policies/app.json, mode: 0644, contents: {source: "data:,%7B%7D"}}
