//go:build real

package real_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func TestRegenerate(t *testing.T) {
	testkit.NeedRoot(t)
	testkit.NeedProgram(t, "buildah")
	t.Parallel()
	// A real module under another name stands for one that was built out of tree.
	unpacked := t.TempDir()
	testkit.Run(t, "tar", "-xf", testkit.DebianTar(t), "-C", unpacked, "--wildcards", "*/net/dummy.ko.xz").Want(t, 0)
	found, _ := filepath.Glob(unpacked + "/usr/lib/modules/*/kernel/drivers/net/dummy.ko.xz")
	module, err := os.ReadFile(found[0])
	testkit.Must(t, err)
	version := strings.Split(strings.TrimPrefix(found[0], unpacked), "/")[4]
	modules := "/usr/lib/modules/" + version

	// A whole initramfs would take a minute each time.
	const small = `dracutmodules+=" base kernel-modules "` + "\n" + `drivers+=" widget "` + "\n"
	registry := rig.DockerRegistry(t)
	in := newInstaller(t, rig.DebianBase(t, registry), registry, map[string]string{"packages.yaml": "version: 1\nregenerate: [modules.dep, initramfs]\n"})
	configs := func(motd string) string {
		return rig.Folder(t, rig.FileConfig("50-driver",
			"/lib/modules/"+version+"/extra/widget.ko.xz", string(module),
			"/etc/modprobe.d/no-floppy.conf", "blacklist floppy\n",
			"/etc/dracut.conf.d/widget.conf", small+`install_items+=" /etc/widget/early.conf "`+"\n",
			"/etc/widget/early.conf", "for the initramfs\n",
			"/etc/widget/late.conf", "not for the initramfs\n",
		), rig.FileConfig("60-motd", "/etc/motd", motd))
	}
	in.try(withoutBuildah, configs("one")).Want(t, 1, "has regenerate", "buildah is not on the PATH")
	first := rig.Built(t, in.try(nil, "--strict", configs("one")))
	if strings.Contains(first.Log, "not made again") {
		t.Errorf("the build says: %s", first.Log)
	}

	// The base's own programs judge the result, on a host that came from an image without it.
	plain := rig.Built(t, rig.PipelineOn(t, in.Base, registry+"/node:plain").Try("--no-applier", "--cache-dir", in.CacheDir, configs("one")))
	host := rig.Installed(t, plain)
	inHost := func(args ...string) testkit.Result {
		return testkit.Run(t, "chroot", append([]string{host.Root.Dir}, args...)...)
	}
	inHost("modprobe", "--set-version", version, "--show-depends", "widget").Want(t, 1, "not found")
	host.Update(first)
	inHost("modprobe", "--set-version", version, "--show-depends", "widget").Want(t, 0, "extra/widget.ko.xz")
	listing := inHost("lsinitrd", "/boot/initrd.img-"+version).Want(t, 0, modules[1:]+"/extra/widget.ko", "etc/modprobe.d/no-floppy.conf", "etc/widget/early.conf").Stdout
	if strings.Contains(listing, "late.conf") {
		t.Error("the initramfs has a file that nothing asked for")
	}
	booted, _ := filepath.Glob(host.Sysroot + "/boot/hostlayer/*/init*")
	if !slices.ContainsFunc(booted, func(name string) bool {
		return testkit.Run(t, "cmp", "-s", name, host.Root.Path("/boot/initrd.img-"+version)).Code == 0
	}) {
		t.Errorf("none of %q is the new initramfs", booted)
	}

	diff := func(from, to rig.Image) testkit.Result {
		return testkit.Run(t, rig.Builder(t), "diff", "--tls-verify=false", from.Image, to.Image)
	}
	diff(plain, first).Want(t, 0, "regenerated files\naction: reboot", "the initramfs changes")
	diff(first, rig.Built(t, in.try(withoutBuildah, configs("two")))).Want(t, 0, "changes to 1 path\n")
	if again := rig.Built(t, in.try(nil, "--refresh-packages", configs("one"))); again.Digest != first.Digest {
		t.Errorf("regenerated anew, the image is %s, want %s", again.Digest, first.Digest)
	}
	in.try(nil, rig.Folder(t, rig.FileConfig("50-typo", "/etc/dracut.conf.d/typo.conf", `dracutmodules+=" base "`+"\n"+`install_items+=" /etc/absent "`))).Want(t, 1, "/etc/absent", "could not be regenerated")
}
