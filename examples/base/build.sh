#!/bin/sh
# Makes a Debian 13 base: its root filesystem in TAR, and its image in the OCI
# layout TAR.oci, with the tag 13. The same packages give the same bytes.
# PACKAGES is a file of names, or - for standard input. What follows TAR goes to
# mmdebstrap: mirrors, hooks and other options.
# shellcheck disable=SC2016 # mmdebstrap runs each hook with the new root as $1.
set -eu
if [ $# -lt 2 ]; then
	echo "usage: $0 PACKAGES TAR [MMDEBSTRAP-ARGUMENT]..." >&2
	exit 2
fi
list=$1 tar=$2
shift 2
for program in mmdebstrap umoci; do
	command -v $program >/dev/null || { echo "$0: $program is not installed" >&2 && exit 1; }
done
# Without a byte order mark, comments or carriage returns.
packages=$(LC_ALL=C sed -e '1s/^\xef\xbb\xbf//' -e 's/#.*//' -e 's/\r//' -- "$list")
[ -n "$packages" ] || { echo "$0: $list names no package" >&2 && exit 1; }

umask 022
# The date that packages write into files. It is Debian 13's release and never
# moves, or those files would differ from one build to the next.
export SOURCE_DATE_EPOCH=1754697600

before_packages='set -eu; cd "$1"
grep -rqs -e -security etc/apt/sources.list etc/apt/sources.list.d ||
	echo "W: no source has the suite trixie-security, so this base may lack security updates" >&2
# These are copies from the build machine, which a package could take into a file of its own.
rm -f etc/hostname etc/resolv.conf
mkdir -p usr/lib/dracut/dracut.conf.d
cat >usr/lib/dracut/dracut.conf.d/50-base.conf <<END
hostonly=no
reproducible=yes
# Compression would spread a small change over the file, and so swell each delta.
compress=cat
END'

after_packages='set -eu; cd "$1"
# The first file that matches a link counts, so any of your own comes before this one.
cat >usr/lib/systemd/network/99-wired.network <<END
[Match]
Type=ether
Kind=!*

[Network]
DHCP=yes

[DHCPv4]
UseDomains=yes
END
mkdir -p usr/lib/systemd/system/systemd-networkd-wait-online.service.d
cat >usr/lib/systemd/system/systemd-networkd-wait-online.service.d/50-base.conf <<END
# A port without a cable must not hold up the boot.
[Service]
ExecStart=
ExecStart=/usr/lib/systemd/systemd-networkd-wait-online --any
END
chroot . systemctl --quiet enable systemd-networkd.service
# Packages change only with the image.
chroot . systemctl --quiet disable apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer
if [ -d etc/sudoers.d ]; then
	# As on CoreOS, since users that log in by key have no password.
	echo "%sudo ALL=(ALL:ALL) NOPASSWD: ALL" >etc/sudoers.d/50-base
	chmod 440 etc/sudoers.d/50-base
fi'

clean_up='set -eu; cd "$1"
# Each host makes its own keys. mmdebstrap empties the machine ID.
rm -f etc/ssh/ssh_host_* var/lib/systemd/random-seed var/lib/systemd/credential.secret
# Options such as the proxy of the build machine, and backups.
rm -f etc/apt/apt.conf.d/99mmdebstrap etc/passwd- etc/group- etc/shadow- etc/gshadow- etc/subuid- etc/subgid- \
	var/cache/debconf/*-old var/lib/dpkg/*-old
find var/log -type f -exec truncate -s 0 {} +
# A host gives a file of time 0 the time of its unpacking, so programs see that it is new.
find . \( -path ./dev -o -path ./proc -o -path ./sys \) -prune -o -exec touch -h -d @0 {} +'

mkdir -p "$(dirname "$tar")"
work=$(mktemp -d "$tar.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM

mmdebstrap --variant=minbase --format=tar --components=main,non-free-firmware --include="$packages" \
	--essential-hook="$before_packages" --customize-hook="$after_packages" \
	trixie "$work/tar" "$@" --customize-hook="$clean_up" </dev/null

umoci init --layout "$work/oci"
umoci new --image "$work/oci:13"
created=$(date -u -d "@$SOURCE_DATE_EPOCH" +%FT%TZ)
umoci raw add-layer --image "$work/oci:13" --history.created "$created" --history.created_by mmdebstrap "$work/tar"
umoci config --no-history --image "$work/oci:13" --created "$created"
umoci gc --layout "$work/oci"
chmod -R a+rX "$work/oci"

[ ! -e "$tar.oci" ] || mv "$tar.oci" "$work/former"
mv "$work/oci" "$tar.oci"
mv "$work/tar" "$tar"
