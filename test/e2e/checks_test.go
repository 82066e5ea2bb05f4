package e2e_test

import (
	"archive/tar"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func TestWrongContentsStopAStrictRun(t *testing.T) {
	t.Parallel()
	configs := rig.Folder(t, rig.Config("50-app", "3.4.0", `
		systemd:
		  units:
		    - name: app.service
		      contents: |
		        [Service]
		        Type=oneshot
		        ExecStart=/usr/bin/app
		storage:
		  files:
		    - {path: /etc/sysctl.d/app.conf, contents: {source: "data:,%0Avm.swappiness%2010"}}
	`))
	pipeline := layoutPipeline(t)
	lint := func(flags ...string) testkit.Result {
		return testkit.Run(t, rig.Builder(t), append([]string{"lint", "--strict", "--base", pipeline.Base, configs}, flags...)...)
	}
	type problem struct {
		Check, Path string
		Line        int
	}
	got := rig.Decode[struct{ Problems []problem }](t, lint("--json").Want(t, 2).Stdout).Problems
	for _, want := range []problem{{"unit-exec-missing", "/etc/systemd/system/app.service", 17}, {"file-syntax", "/etc/sysctl.d/app.conf", 20}} {
		if !slices.Contains(got, want) {
			t.Errorf("got %v, want %v among them", got, want)
		}
	}
	lint("--ignore", "file-syntax", "--ignore", "unit-exec-missing:other.service").Want(t, 2, "[unit-exec-missing]", "1 warning")
	lint("--ignore", "unit-exec-mising").Want(t, 2, "did you mean unit-exec-missing?")
	lint("--ignore", "base-hard-link").Want(t, 2, "cannot be ignored")

	image := rig.Built(t, pipeline.Try(configs).Want(t, 0, "app.conf, line 2"))
	ignore := []string{"--ignore", "file-syntax:/etc/*", "--ignore", "unit-exec-missing:50-app"}
	for _, args := range [][]string{{"lint", "--base", pipeline.Base}, {"diff", image.Image}, {"build", "--no-applier", "--base", pipeline.Base, "--to", pipeline.To}} {
		args = append(args, "--strict", "--cache-dir", t.TempDir(), configs)
		testkit.Run(t, rig.Builder(t), args...).Want(t, 2, "2 warnings")
		testkit.Run(t, rig.Builder(t), append(args, ignore...)...).Want(t, 0)
	}
}

func TestBasesThatNoHostCouldTakeStopTheBuild(t *testing.T) {
	t.Parallel()
	lower := packed(t, append(smallbase.Files(), tarball.Regular("/usr/bin/sh", 0o755, []byte("sh")))...)
	for want, entry := range map[string]tar.Header{
		"/usr/bin/dash as a hard link to /usr/bin/sh": {Typeflag: tar.TypeLink, Name: "usr/bin/dash", Linkname: "usr/bin/sh"},
		"a host has no /bin/sh":                       rawFile("bin/tool", 1),
	} {
		pipeline := layoutPipeline(t)
		pipeline.Base = foreignImage(t, smallbase.Image{}, lower, rawLayer(t, entry))
		pipeline.Try(rig.Folder(t, rig.FileConfig("50-a", "/etc/a", "a"))).Want(t, 2, "layer 2 of the base", want)
	}
}

func TestPlacesComeOutRightOnAHost(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	// This base has a real /lib, with the kernel in it.
	base := slices.DeleteFunc(smallbase.Files(), func(file tarball.File) bool { return file.Path == "/lib" })
	for i, file := range base {
		if filepath.Dir(file.Path) == "/usr/lib/modules/6.1.0" {
			base[i].Path = file.Path[len("/usr"):]
		}
	}
	pipeline := rig.PipelineOn(t, foreignImage(t, smallbase.Image{}, packed(t, base...)), "oci:"+t.TempDir())
	host := rig.Installed(t, rig.Built(t, pipeline.Try("--strict", rig.Folder(t, rig.Config("50-places", "3.4.0", `
		passwd:
		  users: [{name: ann, uid: 1500}]
		storage:
		  files:
		    - {path: /home/ann/.config/app/settings, user: {name: ann}}
		systemd:
		  units:
		    - {name: data.mount, contents: "[Mount]\nWhat=tmpfs\nWhere=/data\nType=tmpfs\n"}
	`)))))
	if !host.Root.Stat("/data").IsDir() {
		t.Error("/data is no directory")
	}
	if owner := host.Root.Stat("/home/ann/.config").Sys().(*syscall.Stat_t).Uid; owner != 1500 {
		t.Errorf("~/.config belongs to %d", owner)
	}
	host.Run("verify").Want(t, 0)
	if kernels, _ := filepath.Glob(host.Disk().Path("boot/*/*/vmlinuz")); len(kernels) != 1 {
		t.Errorf("the boot partition has the kernels %q", kernels)
	}
}
