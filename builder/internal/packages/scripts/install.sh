# shellcheck shell=sh
# Runs in the base, after apt.sh or dnf.sh. The arguments are the kernel type, or
# "default", and then the packages.
set -eu
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LC_ALL=C.UTF-8 SYSTEMD_OFFLINE=1
# Fixes the dates that useradd, rpm and the initramfs would record.
export SOURCE_DATE_EPOCH=946684800
type=$1
shift

kernels() {
	for image in /usr/lib/modules/*/vmlinuz /boot/vmlinuz-*; do
		[ ! -f "$image" ] || echo "$image"
	done
}

# An initramfs must suit any host, and hold nothing of this machine.
if command -v dracut >/dev/null; then
	mkdir -p /etc/dracut.conf.d
	printf 'hostonly=no\nhostonly_cmdline=no\nreproducible=yes\n' >/etc/dracut.conf.d/zz-hostlayer.conf
fi

before=$(kernels)
install_packages "$@"
if [ "$type" = default ] || [ "$(kernels)" = "$before" ]; then
	exit 0
fi
# shellcheck disable=SC2086
remove_kernels $before

# Debian's packages make their initramfs. In a container, an rpm may leave that out.
for image in /usr/lib/modules/*/vmlinuz; do
	dir=${image%/*}
	version=${dir##*/}
	case $before in *"$image"*) continue ;; esac
	if [ -f "$image" ] && [ ! -f "$dir/initramfs.img" ] && [ ! -f "/boot/initrd.img-$version" ] && command -v dracut >/dev/null; then
		set --
		[ ! -d /sysroot/ostree ] || set -- --add ostree
		DRACUT_NO_XATTR=1 dracut --force --kver "$version" "$@" "$dir/initramfs.img"
	fi
done
