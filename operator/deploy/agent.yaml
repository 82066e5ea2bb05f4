apiVersion: v1
kind: ServiceAccount
metadata:
  name: hostlayer-agent
  namespace: hostlayer-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostlayer-agent
rules:
  - {apiGroups: [hostlayer.io], resources: [hostnodes], verbs: [list, watch]}
  - {apiGroups: [hostlayer.io], resources: [hostnodes/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostlayer-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hostlayer-agent}
subjects:
  - {kind: ServiceAccount, name: hostlayer-agent, namespace: hostlayer-system}
---
# RBAC cannot hold a DaemonSet's pod to its own node. This covers every
# service account, so that it still holds where an overlay renames the agent's.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostlayer-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [hostlayer.io], apiVersions: ["*"], operations: [UPDATE], resources: [hostnodes/status]}
  matchConditions:
    - name: service-account
      expression: request.userInfo.username.startsWith('system:serviceaccount:')
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]
      reason: Forbidden
      message: an agent can report only for the node that its token is bound to
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostlayer-agent
spec:
  policyName: hostlayer-agent
  validationActions: [Deny]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hostlayer-agent
  namespace: hostlayer-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: hostlayer-operator, app.kubernetes.io/component: agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hostlayer-operator, app.kubernetes.io/component: agent}
    spec:
      serviceAccountName: hostlayer-agent
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      # The agent must be able to take a node back from an image that has broken its pod network.
      hostNetwork: true
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: localhost/hostlayer-operator:latest
          imagePullPolicy: IfNotPresent
          args: [agent, --node=$(NODE_NAME)]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources:
            requests: {cpu: 5m, memory: 40Mi}
          # The host's systemd runs the applier, outside this pod. Its socket makes the agent root there.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: systemd, mountPath: /run/systemd, readOnly: true}
            - {name: output, mountPath: /run/hostlayer-agent}
      volumes:
        # The directory, since systemd makes its socket again when it executes itself again.
        - name: systemd
          hostPath: {path: /run/systemd, type: DirectoryOrCreate}
        - name: output
          hostPath: {path: /run/hostlayer-agent, type: DirectoryOrCreate}
