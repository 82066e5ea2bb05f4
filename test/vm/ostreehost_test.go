//go:build vm

package vm_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// installOstree runs in a tmpfs, since ostree freezes the filesystem of /boot. As on
// CoreOS, /boot is a partition that is mounted read-only.
const installOstree = `
	mkdir -p root/boot/loader.0 root/boot/syslinux
	ln -s loader.0 root/boot/loader
	ln -s ../loader/syslinux.cfg root/boot/syslinux/
	touch root/boot/loader/syslinux.cfg
	export OSTREE_SYSROOT_OPTS=skip-sync OSTREE_SYSROOT_DEBUG=mutable-deployments
	"$BOOTC" install to-filesystem --source-imgref "$IMAGE" $(printf ' --karg=%s' root=/dev/nvme0n1p3 rw $ARGUMENTS) "$PWD/root"
	echo '/dev/nvme0n1p2 /boot ext4 ro 0 0' >"$(echo root/ostree/deploy/default/deploy/*.0)/etc/fstab"
	cp "$APPLIER" root/ostree/deploy/default/var/
	mv root/boot boot
	mkdir root/boot

	truncate -s 2G "$DISK"
	printf 'label: gpt\n1MiB,31MiB,U\n32MiB,256MiB\n288MiB,1700MiB\n' | sfdisk -q "$DISK"
	mkfs.vfat -F 16 -s 4 --offset 2048 "$DISK" 31744
	mmd -i "$DISK@@1M" ::EFI ::EFI/BOOT
	mcopy -i "$DISK@@1M" "$GRUB" ::EFI/BOOT/BOOTX64.EFI
	mkfs.ext4 -qF -L boot -d boot -E offset=$((32 << 20)) "$DISK" 256M
	mkfs.ext4 -qF -L root -d root -E offset=$((288 << 20)) "$DISK" 1700M
`

// newOstreeMachine returns a pipeline on the base of `make ostree-base`, and a machine
// on which that base is installed. It has no applier but a copy in /var.
func newOstreeMachine(t *testing.T, more ...tarball.File) (*rig.Pipeline, *machine) {
	t.Helper()
	f := newFleet(t)
	testkit.NeedProgram(t, "ostree")
	base := strings.TrimSuffix(os.Getenv("HOSTLAYER_DEBIAN_TAR"), ".tar") + "-ostree"
	if _, err := os.Stat(base + ".recipe"); err != nil {
		testkit.Lack(t, "the ostree base: run `make test-vm`")
	}
	bootc, disk := t.TempDir()+"/bootc", t.TempDir()+"/disk.img"
	testkit.Run(t, "go", "build", "-tags", "containers_image_openpgp,vm", "-ldflags=-s -w", "-o", bootc, "./bootc").Want(t, 0)
	program, err := os.ReadFile(bootc)
	testkit.Must(t, err)
	masked := slices.DeleteFunc(slices.Clone(idleUnits), func(unit string) bool { return unit == "systemd-sysusers.service" })
	pipeline := f.pipelineOn(base, masked, append([]tarball.File{
		tarball.Regular("/usr/bin/bootc", 0o755, program),
		tarball.Regular("/etc/systemd/network/wired.network", 0o644, []byte(wired)),
		tarball.Symlink(wants+"systemd-networkd.service", vendorUnits+"systemd-networkd.service"),
	}, more...))

	install := exec.Command("sh", "-ec", installOstree)
	install.Dir = testkit.Mount(t, "tmpfs", "size=2g")
	// On a loaded machine the kernel misjudges the rate of the TSC, and systemd's fixed time limits end at once.
	install.Env = append(os.Environ(), "BOOTC="+bootc, "IMAGE="+pipeline.Base, "ARGUMENTS="+hostArguments+" clocksource=hpet",
		"APPLIER="+rig.Applier(t), "GRUB="+base+".efi", "DISK="+disk)
	testkit.RunCommand(t, install).Want(t, 0)
	testkit.Unmount(t, install.Dir)
	return pipeline, newMachine(t, disk)
}
