# Does to a host what the DaemonSets of a pod network and a CSI driver do.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: network}
spec:
  selector: {matchLabels: {app: network}}
  template:
    metadata: {labels: {app: network}}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      tolerations: [{operator: Exists}]
      containers:
        - name: install
          image: pod.test/pause:1
          securityContext: {privileged: true, runAsUser: 0}
          args:
            - append:/bin/starts:x
            - append:/flex/starts:x
            - append:/net.d/starts:x
            - mount:/plugins/volume
            - 'write:/net.d/10-test.conflist:{"cniVersion": "1.0.0", "name": "test", "plugins": [{"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}'
          volumeMounts:
            - {name: bin, mountPath: /bin}
            - {name: flex, mountPath: /flex}
            - {name: conf, mountPath: /net.d}
            - {name: plugins, mountPath: /plugins, mountPropagation: Bidirectional}
            - {name: root, mountPath: /host, mountPropagation: HostToContainer, readOnly: true}
      volumes:
        - {name: bin, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
        - {name: flex, hostPath: {path: /usr/libexec/kubernetes/kubelet-plugins/test, type: DirectoryOrCreate}}
        - {name: conf, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
        - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins/test, type: DirectoryOrCreate}}
        - {name: root, hostPath: {path: /}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      automountServiceAccountToken: false
      containers: [{name: app, image: pod.test/pause:1}]
