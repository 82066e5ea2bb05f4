apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 40-common
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  config:
    ignition: {version: 3.4.0}
    passwd:
      groups: [{name: ops, gid: 2000}]
      users: [{name: core, uid: 1500, groups: [wheel], sshAuthorizedKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA]}]
    storage:
      directories: [{path: /etc/app, mode: 0750, group: {name: ops}}]
      files:
        - {path: /etc/app/conf, mode: 0644, contents: {source: "data:,overridden%0A"}}
        - {path: /etc/app/secret, mode: 0600, user: {name: core}, contents: {source: "data:,secret%0A"}}
        - {path: /lib/app/tool, mode: 0755, contents: {source: "data:,tool%0A"}}
      links:
        - {path: /etc/app/link, target: conf}
        - {path: /usr/lib/app/same, target: /usr/lib/app/tool, hard: true}
