apiVersion: v1
kind: ServiceAccount
metadata:
  name: hostlayer-controller
  namespace: hostlayer-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostlayer-controller
rules:
  - {apiGroups: [hostlayer.io], resources: [hostpools], verbs: [list, watch]}
  - {apiGroups: [hostlayer.io], resources: [hostpools/status], verbs: [update]}
  - {apiGroups: [hostlayer.io], resources: [hostnodes], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  # A drain evicts pods, and cannot delete one past its disruption budget.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostlayer-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hostlayer-controller}
subjects:
  - {kind: ServiceAccount, name: hostlayer-controller, namespace: hostlayer-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hostlayer-controller
  namespace: hostlayer-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hostlayer-controller
  namespace: hostlayer-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hostlayer-controller}
subjects:
  - {kind: ServiceAccount, name: hostlayer-controller, namespace: hostlayer-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hostlayer-controller
  namespace: hostlayer-system
spec:
  # A drain leaves these pods in place, so the second takes over while the first one's node restarts.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: hostlayer-operator, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hostlayer-operator, app.kubernetes.io/component: controller}
    spec:
      serviceAccountName: hostlayer-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: hostlayer-operator, app.kubernetes.io/component: controller}
      containers:
        - name: controller
          image: localhost/hostlayer-operator:latest
          imagePullPolicy: IfNotPresent
          args: [controller, --namespace=$(NAMESPACE), "--metrics-address=:8080"]
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: DOCKER_CONFIG, value: /etc/hostlayer/registry}
          ports:
            - {name: metrics, containerPort: 8080}
          resources:
            requests: {cpu: 20m, memory: 100Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: registry, mountPath: /etc/hostlayer/registry, readOnly: true}
      volumes:
        # The login with which a tag is resolved. Nodes pull with their own.
        - name: registry
          secret:
            secretName: hostlayer-registry
            optional: true
            items: [{key: .dockerconfigjson, path: config.json}]
