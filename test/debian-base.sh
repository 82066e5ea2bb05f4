#!/bin/sh
# Usage: debian-base.sh TAR PACKAGE,PACKAGE...
# Makes a Debian 13 root filesystem in TAR, and an image of it in TAR.oci, unless
# this very recipe made the ones that are there. The cache serves many checkouts,
# so the recipe's text decides, and not its time.
set -eu
tar=$1 packages=$2
recipe="$(cksum <"$0") $packages"

mkdir -p "$(dirname "$tar")"
exec 9>"$tar.lock"
flock 9
if [ -f "$tar" ] && [ -d "$tar.oci" ] && [ "$(cat "$tar.recipe" 2>/dev/null)" = "$recipe" ]; then
	exit
fi

rm -rf "$tar.part" "$tar.oci.part" "$tar.oci.old"
# mmdebstrap copies in the build machine's name and name servers. They go before
# a package can take them into a file of its own, such as the initramfs.
# shellcheck disable=SC2016 # mmdebstrap passes the root as $1.
mmdebstrap --variant=minbase --format=tar --include="$packages" \
	--essential-hook='rm -f "$1/etc/hostname" "$1/etc/resolv.conf"' trixie "$tar.part" 9>&-
umoci init --layout "$tar.oci.part"
umoci new --image "$tar.oci.part:13"
umoci raw add-layer --image "$tar.oci.part:13" "$tar.part"
umoci gc --layout "$tar.oci.part"

rm -f "$tar.recipe"
if [ -d "$tar.oci" ]; then mv "$tar.oci" "$tar.oci.old"; fi
mv "$tar.oci.part" "$tar.oci"
mv "$tar.part" "$tar"
echo "$recipe" >"$tar.recipe"
rm -rf "$tar.oci.old"
