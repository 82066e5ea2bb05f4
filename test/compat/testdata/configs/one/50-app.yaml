apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-app
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  kernelArguments: [release=one]
  config:
    ignition: {version: 3.4.0}
    passwd:
      groups: [{name: early, gid: 2001}]
    storage:
      files:
        - {path: /etc/app/conf, mode: 0644, contents: {source: "data:,one%0A"}}
        - {path: /etc/app/token, mode: 0600, contents: {source: "data:,one%0A"}}
        - {path: /var/lib/app/only-one, mode: 0644, contents: {source: "data:,one%0A"}}
    systemd:
      units:
        - {name: chronyd.service, enabled: true}
