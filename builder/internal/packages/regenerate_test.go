package packages

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

func TestRegenerateSeesOnlyWhatTheToolsRead(t *testing.T) {
	text := func(name, contents string) tarball.File { return tarball.Regular(name, 0o644, []byte(contents)) }
	files := []tarball.File{
		text("/usr/lib/modules/9/extra/a.ko", ""),
		tarball.Symlink("/usr/lib/modules/9/extra/b.ko", "/opt/b.ko"), text("/opt/b.ko", ""),
		{Path: "/usr/lib/modules/9/extra/c.ko", Type: layers.TypeHardlink, Target: "/opt/c.ko"}, text("/opt/c.ko", ""),
		{Path: "/usr/lib/modules/9/kernel/gone.ko", Type: layers.TypeAbsent},
		text("/etc/modprobe.d/a.conf", "install a /etc/not/named/here"), text("/etc/not/named/here", ""),
		text("/etc/dracut.conf.d/a.conf", `install_items+=" /etc/app/*.conf /etc " # and /usr/lib/hostlayer`),
		text("/etc/app/early.conf", ""), text("/etc/app/token", ""), text("/etc/motd", ""), text(layers.RecordPath("a"), ""),
	}
	rendered := &changes{base: nothing{}, files: map[string]tarball.File{}}
	for _, file := range tarball.WithParents(files, nil) {
		rendered.files[file.Path] = file
	}
	const modules = "/opt/b.ko /usr/lib/modules/9/extra/a.ko /usr/lib/modules/9/extra/b.ko /usr/lib/modules/9/extra/c.ko /usr/lib/modules/9/kernel/gone.ko"
	for want, r := range map[string]Regenerate{
		modules: {ModulesDep: true},
		"/etc/app/early.conf /etc/dracut.conf.d/a.conf /etc/modprobe.d/a.conf " + modules: {ModulesDep: true, Initramfs: true},
	} {
		var got []string
		for _, file := range r.inputs(rendered, files) {
			if got = append(got, file.Path); file.Type == layers.TypeHardlink {
				t.Errorf("%s links to a file that may be left out", file.Path)
			}
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("%+v takes %q, want %s", r, got, want)
		}
	}
}

func TestRegenerateIsRefusedWhereItCannotWork(t *testing.T) {
	const kernel, initrd, shell, depmod, dracut = "/boot/vmlinuz-9", "/boot/initrd.img-9", "/bin/sh", "/usr/sbin/depmod", "/usr/bin/dracut"
	for _, c := range []struct {
		setting string
		base    []string
		sets    string
		want    string
	}{
		{"[hwdb]", nil, "", `"hwdb" cannot be regenerated`},
		{"", nil, "", "this must be a list"},
		{"{initramfs: true}", nil, "", "this must be a list"},
		{"true", []string{shell, depmod}, "", "no kernel"},
		{"modules.dep", []string{kernel, shell}, "", "lacks depmod"},
		{"initramfs", []string{kernel, shell, depmod, dracut}, "", "no initramfs to regenerate"},
		{"[initramfs]", []string{kernel, initrd, shell, depmod}, "", "neither dracut nor mkinitramfs"},
		{"[initramfs]", []string{kernel, initrd, shell, depmod, dracut}, initrd, "would hide the regenerated one"},
		{"[modules.dep]", []string{kernel, shell, depmod}, "/usr/lib/modules/9/modules.dep", "would hide the regenerated one"},
	} {
		file := filepath.Join(t.TempDir(), "packages.yaml")
		testkit.Must(t, os.WriteFile(file, []byte("version: 1\nregenerate: "+c.setting+"\n"), 0o644))
		var problems problem.List
		if settings, ok := LoadSettings(file, &problems); ok {
			if plan, err := settings.Regenerate.Plan(baseTree(c.base...), []tarball.File{{Path: cmp.Or(c.sets, "/etc/motd")}}, &problems); plan != nil || err != nil {
				t.Errorf("%s gives %v, %v", c.setting, plan, err)
			}
		}
		wantProblem(t, &problems, "packages.yaml:2: ")
		wantProblem(t, &problems, c.want)
	}
}
