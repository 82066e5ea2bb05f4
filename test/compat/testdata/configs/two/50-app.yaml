apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-app
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  kernelArguments: [release=two]
  config:
    ignition: {version: 3.4.0}
    passwd:
      groups: [{name: early, gid: 2002}, {name: gone, shouldExist: false}]
      users: [{name: app, uid: 1501, groups: [ops], shell: /bin/false}]
    storage:
      files:
        - {path: /etc/app/conf, mode: 0644, contents: {source: "data:,two%0A"}}
        - {path: /etc/app/token, mode: 0600, contents: {source: "data:,two%0A"}}
        - {path: /etc/issue, mode: 0644, contents: {source: "data:,two%0A"}}
        - {path: /var/lib/app/conf, mode: 0640, user: {name: app}, contents: {source: "data:,two%0A"}}
      links:
        - {path: /usr/lib/app/again, target: /usr/lib/app/tool, hard: true}
    systemd:
      units:
        - {name: old.service, enabled: false}
        - {name: chronyd.service, mask: true}
        - name: app.service
          enabled: true
          contents: |
            [Service]
            ExecStart=/usr/lib/app/tool

            [Install]
            WantedBy=multi-user.target
          dropins: [{name: 10-nice.conf, contents: "[Service]\nNice=1\n"}]
