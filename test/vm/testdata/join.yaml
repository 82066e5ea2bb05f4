# What `kubeadm init` leaves in a cluster for `kubeadm join`.
apiVersion: v1
kind: ConfigMap
metadata: {name: cluster-info, namespace: kube-public}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubeadm-config, namespace: kube-system}
data:
  ClusterConfiguration: |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: ClusterConfiguration
    kubernetesVersion: v1.34.0
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubelet-config, namespace: kube-system}
data:
  # The times spare the emulator, and allow for its slowness.
  kubelet: |
    apiVersion: kubelet.config.k8s.io/v1beta1
    kind: KubeletConfiguration
    cgroupDriver: systemd
    runtimeRequestTimeout: 10m
    localStorageCapacityIsolation: false
