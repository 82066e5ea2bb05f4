apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# An overlay's `images` replaces localhost/hostlayer-operator with the place that you pushed it to.
resources:
  - namespace.yaml
  - crd/hostlayer.io_hostpools.yaml
  - crd/hostlayer.io_hostnodes.yaml
  - controller.yaml
  - agent.yaml
