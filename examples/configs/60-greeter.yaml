apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 60-greeter
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.4.0
    storage:
      files:
        # Below /var, so a state file: the applier puts it in place.
        - path: /var/lib/greeter/greeting
          mode: 0644
          contents:
            source: data:,Hello%0A
    systemd:
      units:
        - name: greeter.service
          enabled: true
          contents: |
            [Unit]
            Description=Log a greeting

            [Service]
            Type=oneshot
            RemainAfterExit=yes
            ExecStart=/bin/cat /var/lib/greeter/greeting

            [Install]
            WantedBy=multi-user.target
