package bootloader_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	name = filepath.Join(dir, name)
	testkit.Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	testkit.Must(t, os.WriteFile(name, []byte(text), 0o644))
	return name
}

func wantFile(t *testing.T, dir, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func wantOrder(t *testing.T, p bootloader.Partition, want ...string) []bootloader.Entry {
	t.Helper()
	entries, err := p.Entries()
	testkit.Must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.FileName())
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the entries are %q, want %q", got, want)
	}
	return entries
}

func TestEntryText(t *testing.T) {
	p, image := bootloader.Partition{Dir: t.TempDir()}, t.TempDir()
	kernel := bootloader.Kernel{Image: write(t, image, "k", "kernel"), Initramfs: write(t, image, "i", "initramfs")}
	name, err := kernel.Name()
	testkit.Must(t, err)
	testkit.Must(t, p.AddKernel(name, kernel))
	d := &sysroot.Deployment{Number: 4, Image: "oci:/a\nlinux /evil", Kernel: name, KernelArguments: []string{"a=1", `b="x y"`, "a=1"}}
	entry := bootloader.Entry{Version: 7, Deployment: 4, Counted: true, Left: bootloader.Tries}
	testkit.Must(t, p.Write(entry, sysroot.Settings{KernelArguments: []string{"root=LABEL=root"}}, d))

	text := `title Deployment 4 (oci:/a linux /evil)
sort-key hostlayer
version 7
linux /hostlayer/` + name + `/vmlinuz
initrd /hostlayer/` + name + `/initrd
options root=LABEL=root a=1 b="x y" a=1 init=/hostlayer/deployments/4/init panic=10 rd.timeout=300 rd.shell=0 rd.emergency=reboot
`
	wantFile(t, p.Dir, "loader/entries/hostlayer-7-4+3-0.conf", fmt.Sprintf("# sha256 %x\n%s", sha256.Sum256([]byte(text)), text))
	wantFile(t, p.KernelDir(name), "initrd", "initramfs")
	if other, _ := (bootloader.Kernel{Image: kernel.Image}).Name(); other == name {
		t.Error("a kernel without its initramfs has the same name")
	}
}

func TestCommandLine(t *testing.T) {
	for arg, want := range map[string]string{"panic=30": "panic=30 init=/hostlayer/deployments/1/init rd.", "panic=0": "/init panic=10 ", "rd.timeout=0": "panic=10 rd.shell"} {
		line, err := bootloader.CommandLine(sysroot.Settings{}, &sysroot.Deployment{Number: 1, KernelArguments: []string{arg}})
		if err != nil || !strings.Contains(line, want) {
			t.Errorf("with %s the line is %q (%v), want %q in it", arg, line, err, want)
		}
	}
	for _, arg := range []string{"init=/bin/sh", "root=/dev/sda", "a\nlinux /x", `a="b`, "--", strings.Repeat("a", 2000)} {
		if _, err := bootloader.CommandLine(sysroot.Settings{}, &sysroot.Deployment{KernelArguments: []string{arg}}); err == nil {
			t.Errorf("an image may set %.20q", arg)
		}
	}
}

func TestOrderAndCounting(t *testing.T) {
	p := bootloader.Partition{Dir: t.TempDir()}
	for _, name := range []string{"hostlayer-9-9.conf", "hostlayer-10-10+02-01.conf", "hostlayer-11-11+0-3.conf", "hostlayer-12-12+3-0.temp", "other.conf", "other.temp"} {
		write(t, p.Dir, "loader/entries/"+name, "text")
	}
	entries := wantOrder(t, p, "hostlayer-10-10+2-1.conf", "hostlayer-9-9.conf", "hostlayer-11-11+0-3.conf")
	testkit.Must(t, p.MarkBad(entries[0]))
	testkit.Must(t, p.Bless(entries[2]))
	testkit.Must(t, p.Bless(entries[1]))
	wantOrder(t, p, "hostlayer-11-11.conf", "hostlayer-9-9.conf", "hostlayer-10-10+0-1.conf")

	testkit.Must(t, p.RemoveUnfinished())
	if left, _ := filepath.Glob(p.Dir + "/loader/entries/*.temp"); len(left) != 1 || filepath.Base(left[0]) != "other.temp" {
		t.Errorf("the unfinished files are %q, want only the other system's", left)
	}
}

func TestLoader(t *testing.T) {
	const source = "usr/lib/systemd/boot/efi/systemd-bootx64.efi"
	p, image := bootloader.Partition{Dir: t.TempDir()}, t.TempDir()
	var log bytes.Buffer
	install := func() { testkit.Must(t, p.InstallLoader(layerfs.View(image), "amd64", notice.New(&log))) }
	install()
	if _, err := os.Lstat(p.Dir + "/EFI"); !strings.Contains(log.String(), "warning: the image has no boot loader") || err == nil {
		t.Errorf("an image without a loader gave %q", log.String())
	}
	write(t, image, source, "plain")
	write(t, image, source+".signed", "signed")
	install()
	write(t, image, source+".signed", "newer")
	install()
	wantFile(t, p.Dir, "EFI/BOOT/BOOTX64.EFI", "signed")
	wantFile(t, p.Dir, "EFI/systemd/systemd-bootx64.efi", "signed")
}

func TestFixedDefault(t *testing.T) {
	p := bootloader.Partition{Dir: t.TempDir()}
	write(t, p.Dir, "loader/loader.conf", "timeout 3\ndefault old.conf\n")
	testkit.Must(t, p.ClearDefault(nil))
	wantFile(t, p.Dir, "loader/loader.conf", "timeout 3\n# default old.conf\n")

	variables := t.TempDir()
	testkit.Must(t, bootloader.CheckFirmware(variables))
	write(t, variables, "LoaderEntryDefault-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f", "old.conf")
	if bootloader.CheckFirmware(variables) == nil {
		t.Error("a default in the firmware is accepted")
	}
}
