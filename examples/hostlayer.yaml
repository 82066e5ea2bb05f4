# yaml-language-server: $schema=../docs/hostlayer.schema.json
# `make demo` builds this project, on a small base that it writes to ./base.
version: 1
base: oci:base
pools:
  worker:
    to: oci:images:one
    paths: [configs]
