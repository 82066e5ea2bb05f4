---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: hostnodes.hostlayer.io
spec:
  group: hostlayer.io
  names:
    kind: HostNode
    listKind: HostNodeList
    plural: hostnodes
    singular: hostnode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .spec.step
      name: Step
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.digest
      name: Digest
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: HostNode is the host of the Node with the same name. The controller
          writes its spec, and the node's agent its status.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: HostNodeSpec is the controller's order to one agent.
            properties:
              disrupted:
                description: Disrupted is true from the start of a move until the
                  node is back in service.
                type: boolean
              pool:
                description: Pool names the pools that select the node, with commas.
                type: string
              reached:
                description: Reached is the digest to which a rollout last moved the
                  node.
                type: string
              since:
                description: Since is when this order was given.
                format: date-time
                type: string
              step:
                description: Step is what the agent may do about the target.
                enum:
                - Watch
                - Prepare
                - Drain
                - Switch
                - Restart
                type: string
              target:
                description: Target is absent unless the node is in exactly one pool.
                properties:
                  digest:
                    description: Digest is that of the image, or of its index.
                    type: string
                  image:
                    description: Image is a reference that ends in Digest.
                    type: string
                required:
                - digest
                - image
                type: object
            required:
            - step
            type: object
          status:
            description: HostNodeStatus is an agent's report.
            properties:
              digest:
                description: Digest is that of the booted image.
                maxLength: 200
                type: string
              index:
                description: Index is the digest of a target whose image for this
                  host's architecture has turned out to be the booted one.
                maxLength: 200
                type: string
              live:
                description: Live is true if the prepared move needs no drain.
                type: boolean
              message:
                description: Message has the applier's own words.
                maxLength: 1024
                type: string
              observedGeneration:
                description: ObservedGeneration is that of the order which this report
                  answers.
                format: int64
                type: integer
              phase:
                description: Phase is where the host stands in regard to the target.
                enum:
                - Idle
                - Outdated
                - Preparing
                - Prepared
                - Moving
                - Updated
                - Failed
                type: string
              reason:
                description: Reason is a fixed word for why the host is not Done,
                  or why a step has failed.
                pattern: ^[A-Za-z]{1,40}$
                type: string
              retrying:
                description: Retrying is true while a move that has failed is tried
                  again.
                type: boolean
              state:
                description: State is that of `hostlayer-applier status`.
                enum:
                - Done
                - Working
                - Degraded
                type: string
              tries:
                description: Tries counts the moves that this order has begun, so
                  that no host reboots in a loop.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
