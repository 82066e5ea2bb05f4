#!/bin/sh
# Usage: ostree-base.sh TAR OUT
# Gives the Debian root filesystem in TAR the shape of a bootc base, as the image
# OUT.oci, and makes a GRUB for its disks, OUT.efi. It needs root.
set -eu
tar=$1 out=$2
recipe="$(cksum <"$0") $(cat "$tar.recipe")"

exec 9>"$out.lock"
flock 9
if [ -d "$out.oci" ] && [ "$(cat "$out.recipe" 2>/dev/null)" = "$recipe" ]; then
	exit
fi

rm -rf "$out.recipe" "$out.part" "$out.oci"
root=$out.part/root
mkdir -p "$root"
tar -xf "$tar" -C "$root" --numeric-owner --xattrs
# An initramfs with systemd in it would double an emulated boot. NVMe and ext4 are built in.
(mkdir "$root/tmp/initramfs" && cd "$root/tmp/initramfs" && mkdir dev proc sys run sysroot)
install -m 755 /dev/stdin "$root/tmp/initramfs/init" <<'END'
#!/usr/bin/sh -e
export PATH=/usr/bin:/usr/sbin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs -o mode=755 tmpfs /run
until [ -e /dev/nvme0n1p3 ]; do sleep 1; done
mount -t ext4 /dev/nvme0n1p3 /sysroot
/usr/lib/ostree/ostree-prepare-root /sysroot
exec switch_root /sysroot /sbin/init
END
# shellcheck disable=SC2016 # The inner shell expands it.
unshare --mount --pid --fork --root="$root" --mount-proc sh -euc '
	kernel=$(ls /usr/lib/modules)
	mv "/boot/vmlinuz-$kernel" "/usr/lib/modules/$kernel/vmlinuz"
	printf "[sysroot]\nreadonly = true\n" >/usr/lib/ostree/prepare-root.conf
	/usr/lib/dracut/dracut-install --destrootdir /tmp/initramfs --ldd --all \
		sh mount sleep switch_root /usr/lib/ostree/ostree-prepare-root /usr/lib/ostree/prepare-root.conf
	(cd /tmp/initramfs && find . | cpio --quiet -o -H newc) >"/usr/lib/modules/$kernel/initramfs.img"

	# This GRUB reads no boot loader entries, but the menu that ostree writes for syslinux.
	printf "set root=hd0,gpt2\nsyslinux_source /loader/syslinux.cfg\nboot\n" >/tmp/grub.cfg
	grub-mkstandalone --format x86_64-efi --output /grub.efi --locales= --fonts= --themes= --modules "part_gpt ext2" \
		--install-modules "normal boot syslinuxcfg linux test" boot/grub/grub.cfg=/tmp/grub.cfg

	rm -rf /boot/* /tmp/* /var/* /vmlinuz* /initrd.img* /etc/fstab /usr/share/doc /usr/share/man /usr/share/locale /usr/share/zoneinfo /usr/lib/grub
	for pair in home:home root:roothome srv:srv mnt:mnt opt:opt usr/local:usrlocal; do
		rm -rf "/${pair%:*}"
		ln -sr "/var/${pair#*:}" "/${pair%:*}"
		echo "d /var/${pair#*:}" >>/usr/lib/tmpfiles.d/ostree-base.conf
	done
	mkdir /sysroot
	ln -s sysroot/ostree /ostree
'
mv "$root/grub.efi" "$out.efi"
tar -cf "$out.part/tar" -C "$root" --numeric-owner --xattrs --exclude './dev/*' .
umoci init --layout "$out.oci"
umoci new --image "$out.oci:13"
umoci raw add-layer --image "$out.oci:13" "$out.part/tar"
umoci config --image "$out.oci:13" --no-history --config.label containers.bootc=1
umoci gc --layout "$out.oci"
rm -rf "$out.part"
echo "$recipe" >"$out.recipe"
