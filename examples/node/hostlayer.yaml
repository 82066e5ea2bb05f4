# yaml-language-server: $schema=../../docs/hostlayer.schema.json
# docs/nodes.md says how to make base.tar.oci.
version: 1
base: oci:base.tar.oci:13
pools:
  worker:
    to: registry.example.com/os/node:latest
    paths: [configs]
