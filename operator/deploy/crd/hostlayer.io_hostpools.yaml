---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: hostpools.hostlayer.io
spec:
  group: hostlayer.io
  names:
    kind: HostPool
    listKind: HostPoolList
    plural: hostpools
    singular: hostpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.osImageURL
      name: Image
      type: string
    - jsonPath: .status.conditions[?(@.type=="Updated")].status
      name: Updated
      type: string
    - jsonPath: .status.conditions[?(@.type=="Updating")].status
      name: Updating
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .status.machineCount
      name: MachineCount
      type: integer
    - jsonPath: .status.updatedMachineCount
      name: UpdatedMachineCount
      type: integer
    - jsonPath: .status.degradedMachineCount
      name: DegradedMachineCount
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Updating")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: HostPool names the OS image of a set of nodes.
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
            description: HostPoolSpec is what the pool should run.
            properties:
              maxUnavailable:
                anyOf:
                - type: integer
                - type: string
                default: 1
                description: |-
                  MaxUnavailable is how many nodes may be moving, cordoned, NotReady or silent at once: a number,
                  or a percentage of the pool, which is rounded down and is at least 1.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: write a number from 1 without quotes, or a percentage from
                    1% to 100%; to stop a rollout, set paused
                  rule: 'type(self) == int ? self >= 1 && self <= 1000000 : self.matches(''^([1-9][0-9]?|100)%$'')'
              nodeSelector:
                description: NodeSelector picks the nodes. An empty one picks all.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              osImageURL:
                description: OSImageURL is any reference that hostlayer-applier takes.
                  A tag is resolved once, when this field changes.
                maxLength: 800
                type: string
                x-kubernetes-validations:
                - message: write an image reference on one line, such as registry.example.com/os/worker:v2
                  rule: self.matches('^[A-Za-z0-9\\[]([^[:cntrl:]]*[^[:space:][:cntrl:]])?$')
              paused:
                description: Paused starts no further download, drain or move.
                type: boolean
            required:
            - nodeSelector
            - osImageURL
            type: object
          status:
            description: HostPoolStatus is how far the pool has come.
            properties:
              conditions:
                description: Conditions are Updated, Updating and Degraded.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              degradedMachineCount:
                description: DegradedMachineCount counts those that have failed, or
                  that are in another pool too.
                format: int32
                type: integer
              machineCount:
                description: MachineCount counts the selected nodes.
                format: int32
                type: integer
              observedGeneration:
                description: ObservedGeneration is that of the spec which this status
                  describes.
                format: int64
                type: integer
              resolvedFrom:
                description: ResolvedFrom is the osImageURL that Target was resolved
                  from.
                type: string
              target:
                description: Target is the image that all nodes get.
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
              unavailableMachineCount:
                description: UnavailableMachineCount counts those that maxUnavailable
                  limits.
                format: int32
                type: integer
              updatedMachineCount:
                description: UpdatedMachineCount counts those that run the target
                  and have finished their move.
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
