package bootloader_test

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
)

func TestALoaderWithNoSecondCopyIsHeldAgainstTheImage(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the names are those of x86-64")
	}
	const own, fallback = "EFI/systemd/systemd-bootx64.efi", "EFI/BOOT/BOOTX64.EFI"
	sound := string(efiProgram(0x8664))
	flipped, shim := sound[:900]+"x"+sound[901:], sound[:800]+strings.Repeat("shim", 500)
	for _, c := range []struct {
		name       string
		have, want map[string]string
	}{
		{"the fallback is lost", map[string]string{own: flipped}, map[string]string{own: sound, fallback: sound}},
		{"the fallback is all that is left", map[string]string{fallback: flipped}, map[string]string{own: sound, fallback: sound}},
		{"the fallback is shim", map[string]string{own: flipped, fallback: shim}, map[string]string{own: sound, fallback: shim}},
		{"both are of another release", map[string]string{own: flipped, fallback: flipped}, map[string]string{own: flipped, fallback: flipped}},
	} {
		t.Run(c.name, func(t *testing.T) {
			p, image := bootloader.Partition{Dir: t.TempDir()}, t.TempDir()
			write(t, image, "usr/lib/systemd/boot/efi/systemd-bootx64.efi", sound)
			for name, text := range c.have {
				write(t, p.Dir, name, text)
			}
			for _, fix := range p.CheckLoader([]tree.FS{layerfs.View(image)}, true) {
				testkit.Must(t, p.Apply(fix))
			}
			for name, text := range c.want {
				wantFile(t, p.Dir, name, text)
			}
		})
	}
}

func TestALargeKernelThatLostItsInitramfsTwiceIsDamaged(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		p, image := bootloader.Partition{Dir: t.TempDir()}, t.TempDir()
		model := bootloader.Kernel{Image: write(t, image, "k", strings.Repeat("k", 9<<20)), Initramfs: write(t, image, "i", "initramfs")}
		name, err := model.Name()
		testkit.Must(t, err)
		testkit.Must(t, p.AddKernel(name, model))
		for _, file := range []string{model.Initramfs, p.Stored(name).Initramfs} {
			testkit.Must(t, os.Truncate(file, 0))
			if deleted {
				testkit.Must(t, os.Remove(file))
				model.Initramfs = ""
			}
		}
		if len(p.CheckKernel(name, model, true)) == 0 {
			t.Errorf("the kernel counts as sound (initramfs deleted: %t)", deleted)
		}
	}
}
