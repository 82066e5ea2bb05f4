name: hostlayer
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The hostlayer authors
homepage: https://github.com/hostlayer/hostlayer
license: Apache-2.0
description: |
  Build OS images from MachineConfigs, and move hosts to them
  hostlayer renders each OpenShift MachineConfig into an OCI layer on a base OS
  image. hostlayer-applier pivots a host to that image.
recommends: [ca-certificates]
suggests: [buildah, dosfstools, e2fsprogs, mtools]
deb:
  compression: zstd
rpm:
  compression: zstd
  buildhost: localhost
# Folders that other packages own are left out: rpm refuses two owners that disagree.
contents:
  - {src: "${TREE}/bin/hostlayer", dst: /usr/bin/hostlayer, expand: true}
  - {src: "../lib/hostlayer/linux-${ARCH}/hostlayer-applier", dst: /usr/bin/hostlayer-applier, type: symlink, expand: true}
  - {src: "${TREE}/lib/hostlayer", dst: /usr/lib/hostlayer, type: tree, expand: true}
  - {src: "${TREE}/share/doc/hostlayer", dst: /usr/share/doc/hostlayer, type: tree, expand: true}
  - {src: "${TREE}/share/man/man1/*", dst: /usr/share/man/man1/, expand: true}
  - {src: "${TREE}/share/bash-completion/completions/*", dst: /usr/share/bash-completion/completions/, expand: true}
  - {src: "${TREE}/share/fish/vendor_completions.d/*", dst: /usr/share/fish/vendor_completions.d/, expand: true}
  - {src: "${TREE}/share/zsh/site-functions/*", dst: /usr/share/zsh/site-functions/, expand: true, packager: rpm}
  - {src: "${TREE}/share/zsh/site-functions/*", dst: /usr/share/zsh/vendor-completions/, expand: true, packager: deb}
