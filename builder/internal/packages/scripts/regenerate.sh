# shellcheck shell=sh
# Runs in the base, with the configs' files in place. The arguments are the kernel's
# version and the path of its initramfs, which is empty to leave that alone.
set -eu
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LC_ALL=C.UTF-8 SYSTEMD_OFFLINE=1
# Fixes the dates in the initramfs, so that the same files give the same bytes.
export SOURCE_DATE_EPOCH=946684800
version=$1
initramfs=$2

depmod -a "$version"
[ -n "$initramfs" ] || exit 0

# Not in its place, where dracut would run the boot loader's hooks.
mkdir -p /var/tmp
new=/var/tmp/hostlayer-initramfs

# An initramfs must suit any host, and hold nothing of this machine.
if command -v dracut >/dev/null; then
	set -- --force --stdlog 3 --no-hostonly --no-hostonly-cmdline --reproducible --kver "$version"
	# dracut takes these only for a host-only initramfs.
	for file in /etc/modprobe.d/*.conf; do
		[ ! -e "$file" ] || set -- "$@" --include "$file" "$file"
	done
	[ ! -d /sysroot/ostree ] || set -- "$@" --add ostree
	status=0
	DRACUT_NO_XATTR=1 dracut "$@" "$new" >"$new.log" 2>&1 || status=$?
	cat "$new.log" >&2
	# dracut goes on without a file or driver that it was told to add, and a host might not boot.
	if [ "$status" != 0 ] || grep -q 'FAILED: ' "$new.log"; then
		exit 1
	fi
else
	if (
		set +eu
		for file in /etc/initramfs-tools/initramfs.conf /etc/initramfs-tools/conf.d/*; do
			# shellcheck disable=SC1090
			[ ! -f "$file" ] || . "$file"
		done
		[ "$MODULES" = dep ]
	); then
		echo MODULES=most >/etc/initramfs-tools/conf.d/zz-hostlayer
	fi
	RESUME=none mkinitramfs -o "$new" "$version"
fi
mv -f "$new" "$initramfs"
