//go:build real

package real_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// diskInstaller returns a function that installs a small image on a disk. That the disk boots is for test/vm.
func diskInstaller(t *testing.T) func(disk string, flags ...string) testkit.Result {
	testkit.NeedRoot(t)
	for _, program := range []string{"sfdisk", "mkfs.ext4", "mkfs.vfat", "mcopy", "losetup"} {
		testkit.NeedProgram(t, program)
	}
	image := rig.NewPipeline(t).Light().Build(rig.FileConfig("50-a", "/etc/a", "a"))
	return func(disk string, flags ...string) testkit.Result {
		t.Helper()
		scratch := t.TempDir()
		cmd := exec.Command(rig.Applier(t), append([]string{"install", "--tls-verify=false", image.Image, "--disk", disk}, flags...)...)
		cmd.Env = append(os.Environ(), "TMPDIR="+scratch)
		result := testkit.RunCommand(t, cmd)
		if left := rig.TreeAt(t, scratch).Names("/"); len(left) > 0 {
			t.Errorf("%s left %v", result.Command, left)
		}
		return result
	}
}

func wantInstalled(t *testing.T, disk string) {
	t.Helper()
	testkit.Run(t, "sfdisk", "--verify", "--list", disk).Want(t, 0, "No errors detected", "EFI System")
	testkit.Run(t, "mtype", "-i", disk+"@@1M", "::/loader/entries/hostlayer-1-1.conf").Want(t, 0, "root=PARTUUID=")
	testkit.Run(t, "fsck.ext4", "-fn", disk+"?offset=537919488").Want(t, 0, "hostlayer-root")
}

func TestInstallInAFile(t *testing.T) {
	t.Parallel()
	install, dir := diskInstaller(t), rig.TreeAt(t, t.TempDir())
	disk := dir.Path("/disk.img")
	install(disk, "--dry-run").Want(t, 0)
	install(disk, "--size", "100M").Want(t, 4, "give a larger --size")
	install(disk, "--karg", "root=/dev/x").Want(t, 2, "sets the kernel argument root=")
	install(dir.Dir).Want(t, 2, "neither a file nor a block device")
	if left := dir.Names("/"); len(left) > 0 {
		t.Errorf("refusals left %v", left)
	}

	testkit.Must(t, os.WriteFile(disk, []byte("precious"), 0o600))
	install(disk).Want(t, 2, "holds data", "--wipe")
	install(disk, "--wipe", "--size", "100M").Want(t, 4)
	dir.WantFile("/disk.img", "precious")
	install(disk, "--wipe", "--size", "700M").Want(t, 0)
	if info := dir.Stat("/disk.img"); info.Size() != 700<<20 || info.Mode() != 0o600 {
		t.Errorf("the disk has %d bytes and mode %v", info.Size(), info.Mode())
	}
	wantInstalled(t, disk)
}

func TestInstallOnADevice(t *testing.T) {
	t.Parallel()
	install, file := diskInstaller(t), t.TempDir()+"/backing"
	testkit.Run(t, "truncate", "--size", "700M", file).Want(t, 0)
	device := strings.TrimSpace(testkit.Run(t, "losetup", "--find", "--show", file).Want(t, 0).Stdout)
	t.Cleanup(func() { testkit.Run(t, "losetup", "--detach", device).Want(t, 0) })
	testkit.Run(t, "mkfs.ext4", "-q", "-L", "precious", device).Want(t, 0)

	point := testkit.Scratch(t)
	testkit.Run(t, "mount", device, point).Want(t, 0)
	install(device, "--wipe").Want(t, 2, "mounted or in use")
	testkit.Unmount(t, point)
	install(file, "--wipe").Want(t, 2, "in use by "+device)
	install(device).Want(t, 2, "holds data")
	install(device, "--wipe", "--size", "1G").Want(t, 2, "--size is for a file")
	testkit.Run(t, "fsck.ext4", "-fn", device).Want(t, 0, "precious")

	install(device, "--wipe").Want(t, 0)
	wantInstalled(t, file)
}
