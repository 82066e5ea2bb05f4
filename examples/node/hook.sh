#!/bin/sh
# A hook of mmdebstrap, whose root is $1. kubeadm reads the kernel's build
# options, and on a host the boot partition covers Debian's copy in /boot.
set -eu
for config in "$1"/boot/config-*; do
	cp "$config" "$1/usr/lib/modules/${config##*/config-}/config"
done
