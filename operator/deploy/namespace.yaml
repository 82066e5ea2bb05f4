apiVersion: v1
kind: Namespace
metadata:
  name: hostlayer-system
  labels:
    # The agent mounts directories of its host.
    pod-security.kubernetes.io/enforce: privileged
