# demo.sh fills in the SSH key.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 10-access
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.4.0
    passwd:
      users:
        - name: root
          sshAuthorizedKeys:
            - SSH_KEY
    storage:
      files:
        # QEMU's own network, with no route beyond it.
        - path: /etc/systemd/network/10-wired.network
          mode: 0644
          contents:
            source: data:,%5BMatch%5D%0AType%3Dether%0A%5BNetwork%5D%0AAddress%3D10.0.2.15/24%0A
    systemd:
      units:
        - name: systemd-networkd.service
          enabled: true
