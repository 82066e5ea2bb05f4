package e2e_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func wantStatus(t *testing.T, host *rig.Host, state, booted, staged, rollback string) {
	t.Helper()
	s := host.Status()
	got := [4]string{s.State, s.Booted.ID(), s.Staged.ID(), s.Rollback.ID()}
	if want := [4]string{state, booted, staged, rollback}; got != want {
		t.Fatalf("state, booted, staged and rollback are\n%q, want\n%q", got, want)
	}
}

func TestInstallUpdateAndRollBack(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t)
	one := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "one", "/etc/only-one", "1", "/lib/a.conf", "lib", "/var/lib/a/conf", "one"))
	two := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "two", "/root/.profile", "two"), rig.Config("60-units", "3.4.0", `
		systemd:
		  units:
		    - {name: chronyd.service, enabled: true}
		    - {name: cups.service, mask: true}
	`))

	host := rig.Installed(t, one)
	root := host.Root
	wantStatus(t, host, "Done", one.Digest, "", "")
	root.WantLink("/lib", "usr/lib")
	root.WantFile("/usr/lib/a.conf", "lib")
	root.WantFile("/var/lib/a/conf", "one")
	if err := os.WriteFile(root.Path("/usr/lib/a.conf"), nil, 0o644); !errors.Is(err, syscall.EROFS) {
		t.Errorf("writing below /usr gave %v, want a read-only filesystem", err)
	}
	root.Write("/var/lib/a/data", "data")

	host.Pull("apply", two).Want(t, 0)
	wantStatus(t, host, "Working", one.Digest, two.Digest, "")
	root.WantFile("/etc/a", "one")
	root.Write("/etc/local", "made after staging")

	host.Boot()
	wantStatus(t, host, "Done", two.Digest, "", one.Digest)
	root.WantFile("/etc/a", "two")
	root.WantFile("/etc/local", "made after staging")
	root.WantAbsent("/etc/only-one")
	root.WantAbsent("/var/lib/a/conf")
	root.WantFile("/root/.profile", "two")
	root.WantLink(wants+"chronyd.service", "/usr/lib/systemd/system/chronyd.service")
	root.WantLink("/etc/systemd/system/cups.service", "/dev/null")
	if mode := root.Stat("/root").Mode().Perm(); mode != 0o700 {
		t.Errorf("/root has mode %o, want 700", mode)
	}

	host.Run("rollback").Want(t, 0)
	host.Run("rollback").Want(t, 0)
	host.Boot()
	if booted := host.Status().Booted.ID(); booted != one.Digest {
		t.Fatalf("two rollbacks led to %s, want %s", booted, one.Digest)
	}
	root.WantFile("/etc/a", "one")
	root.WantFile("/var/lib/a/conf", "one")
	root.WantFile("/var/lib/a/data", "data")
	root.WantAbsent("/root/.profile")
	root.WantAbsent(wants + "chronyd.service")
}

// newestOptions returns the kernel command line of the entry with the highest name.
func newestOptions(t *testing.T, host *rig.Host) string {
	t.Helper()
	entries, err := filepath.Glob(host.Disk().Path("boot/loader/entries/*.conf"))
	if err != nil || len(entries) == 0 {
		t.Fatalf("no boot entry (%v)", err)
	}
	_, options, _ := strings.Cut(rig.TreeAt(t, "/").Read(entries[len(entries)-1]), "\noptions ")
	options, _, _ = strings.Cut(options, "\n")
	return options
}

func TestKernelArgumentsFollowTheImage(t *testing.T) {
	t.Parallel()
	pipeline, host := rig.NewPipeline(t), rig.NewHost(t)
	first := pipeline.Build(rig.KernelConfig("50-k", "hugepages=32", "a=1 b=1"))
	host.Pull("install", first, "--karg", "console=ttyS0").Want(t, 0)
	host.Boot()
	want := func(prefix string) {
		t.Helper()
		if options := newestOptions(t, host); !strings.HasPrefix(options, prefix+" init=") {
			t.Errorf("the command line is %q, want %q and then init=", options, prefix)
		}
	}
	want("console=ttyS0 hugepages=32 a=1 b=1")
	host.Pull("apply", first).Want(t, 0, "nothing to do")
	want("console=ttyS0 hugepages=32 a=1 b=1")
	host.Update(pipeline.Build(rig.KernelConfig("50-k", "hugepages=4", `x="a b"`, "hugepages=4")))
	want(`console=ttyS0 hugepages=4 x="a b" hugepages=4`)
	host.Update(pipeline.Build(rig.FileConfig("50-k", "/etc/a", "a")))
	want("console=ttyS0")
}

func TestOSImageURLOverridesTheBase(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t)
	release := []tarball.File{tarball.Regular("/usr/lib/release", 0o644, []byte("next"))}
	other := rig.PipelineOn(t, rig.SmallBase(t, release), testkit.Registry(t)+"/os:next").Build(rig.FileConfig("50-x", "/etc/x", "x"))
	image := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a") + "  osImageURL: " + strings.TrimPrefix(other.Image, "docker://") + "\n")
	for _, phrase := range []string{"OSImageURLOverridden", pipeline.Base, other.Digest} {
		if !strings.Contains(image.Log, phrase) {
			t.Errorf("the build does not mention %s:\n%s", phrase, image.Log)
		}
	}
	root := rig.Installed(t, image).Root
	root.WantFile("/usr/lib/release", "next")
	root.WantAbsent("/etc/x")
}
