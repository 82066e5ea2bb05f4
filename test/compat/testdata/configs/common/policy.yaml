apiVersion: operator.openshift.io/v1
kind: MachineConfiguration
metadata: {name: cluster}
spec:
  nodeDisruptionPolicy:
    files:
      - {path: /etc/app, actions: [{type: Restart, restart: {serviceName: app.service}}]}
      - {path: /var/lib/app, actions: [{type: None}]}
    units:
      - {name: app.service, actions: [{type: DaemonReload}]}
    sshkey: {actions: [{type: None}]}
