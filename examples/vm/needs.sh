#!/bin/sh
# Names the Debian packages that `make demo-vm` lacks.
set -eu
PATH=$PATH:/usr/sbin:/sbin
missing=
for pair in mmdebstrap:mmdebstrap umoci:umoci docker-registry:docker-registry qemu-system-x86_64:qemu-system-x86 \
	sfdisk:fdisk mkfs.ext4:e2fsprogs mkfs.vfat:dosfstools mcopy:mtools ssh:openssh-client; do
	command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
[ -e /usr/share/OVMF/OVMF_CODE_4M.fd ] || missing="$missing ovmf"
[ -e /usr/share/keyrings/debian-archive-keyring.gpg ] || missing="$missing debian-archive-keyring"
if [ "$(id -u)" != 0 ]; then
	command -v sudo >/dev/null || missing="$missing sudo"
	# Mmdebstrap then works in a user namespace.
	command -v newuidmap >/dev/null || missing="$missing uidmap"
fi
if [ -n "$missing" ]; then
	printf 'The demo needs more packages. On Debian or Ubuntu:\n  sudo apt-get install%s\n' "$missing" >&2
	exit 1
fi
if [ "$(uname -m)" != x86_64 ]; then
	echo "The demo needs an x86-64 machine." >&2
	exit 1
fi
