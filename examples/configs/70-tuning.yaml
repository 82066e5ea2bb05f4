# Plain MachineConfigs and Butane files can share a folder.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 70-tuning
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  kernelArguments:
    - transparent_hugepage=never
  config:
    ignition:
      version: 3.4.0
    storage:
      files:
        - path: /etc/sysctl.d/70-tuning.conf
          mode: 0644
          contents:
            source: data:,vm.swappiness%20%3D%2010%0A
    systemd:
      units:
        - name: debug-shell.service
          mask: true
