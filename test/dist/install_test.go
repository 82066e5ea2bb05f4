//go:build dist

// Package dist_test installs what `make dist` made, and does the main job with it.
package dist_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// artifact returns the one file of `make dist` for an architecture and format.
func artifact(t *testing.T, arch, format string) string {
	t.Helper()
	found, err := filepath.Glob(testkit.Checkout(t, "dist/hostlayer-*-linux-"+arch+"."+format))
	if err != nil || len(found) != 1 {
		t.Fatalf("dist holds %q for %s and %s, want one file: run `make test-dist`", found, arch, format)
	}
	return found[0]
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	testkit.Run(t, testkit.NeedProgram(t, program), args...).Want(t, 0)
}

// installers put a package into an empty folder, and return the prefix there.
var installers = map[string]func(t *testing.T, file, root string) string{
	"tar.gz": func(t *testing.T, file, root string) string {
		run(t, "tar", "-C", root, "--strip-components=1", "-xf", file)
		return root
	},
	"deb": func(t *testing.T, file, root string) string {
		testkit.Must(t, os.MkdirAll(filepath.Join(root, "var/lib/dpkg"), 0o755))
		run(t, "dpkg", "--root", root, "--log", os.DevNull, "--force-architecture", "--install", file)
		return filepath.Join(root, "usr")
	},
	"rpm": func(t *testing.T, file, root string) string {
		run(t, "rpm", "--root", root, "--dbpath", "/var/lib/rpm", "--ignorearch", "--install", file)
		return filepath.Join(root, "usr")
	},
}

func TestPackages(t *testing.T) {
	testkit.NeedRoot(t)
	for format, install := range installers {
		for arch := range machines {
			t.Run(format+"-"+arch, func(t *testing.T) {
				t.Parallel()
				prefix := install(t, artifact(t, arch, format), t.TempDir())
				checkContents(t, prefix, arch)
				if arch == runtime.GOARCH {
					doMainJob(t, prefix)
				}
			})
		}
	}
}

func TestInstallFromAClone(t *testing.T) {
	t.Parallel()
	clone, prefix := t.TempDir(), t.TempDir()
	run(t, "git", "-c", "safe.directory=*", "clone", "--quiet", "file://"+testkit.Checkout(t, "."), clone)
	run(t, "make", "-C", clone, "install", "PREFIX="+prefix)
	testkit.Must(t, os.RemoveAll(clone))
	checkContents(t, prefix, runtime.GOARCH)
	doMainJob(t, prefix)
}

func TestChecksumsCoverEveryFile(t *testing.T) {
	t.Parallel()
	check := exec.Command("sha256sum", "--check", "--strict", "SHA256SUMS")
	check.Dir = testkit.Checkout(t, "dist")
	result := testkit.RunCommand(t, check)
	image, _ := operatorArchive(t)
	result.Want(t, 0, filepath.Base(image)+": OK")
	for format := range installers {
		for arch := range machines {
			result.Want(t, 0, filepath.Base(artifact(t, arch, format))+": OK")
		}
	}
}

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

func checkContents(t *testing.T, prefix, arch string) {
	t.Helper()
	tree := rig.TreeAt(t, prefix)
	wantProgram := func(name, arch string, limit int64) {
		program, err := elf.Open(tree.Path(name))
		testkit.Must(t, err)
		info, err := os.Stat(tree.Path(name))
		testkit.Must(t, err)
		if program.Machine != machines[arch] || info.Mode().Perm() != 0o755 || limit > 0 && info.Size() > limit {
			t.Errorf("%s is for %s, with mode %s and %d bytes", name, program.Machine, info.Mode(), info.Size())
		}
		testkit.Must(t, program.Close())
	}
	wantProgram("bin/hostlayer", arch, 0)
	wantProgram("bin/hostlayer-applier", arch, 0)
	for arch := range machines {
		wantProgram("lib/hostlayer/linux-"+arch+"/hostlayer-applier", arch, 20<<20)
		wantProgram("lib/hostlayer/linux-"+arch+"/hostlayer-init", arch, 4<<20)
	}
	for _, pattern := range []string{
		"man/man1/hostlayer-build.1*", "man/man1/hostlayer-applier-apply.1*", "doc/hostlayer/LICENSE",
		"bash-completion/completions/hostlayer", "zsh/*/_hostlayer-applier", "fish/vendor_completions.d/hostlayer.fish",
	} {
		if found, _ := filepath.Glob(tree.Path("share/" + pattern)); len(found) == 0 {
			t.Errorf("nothing matches share/%s", pattern)
		}
	}
}

// doMainJob builds, installs, updates and rolls back, from a folder that is not the checkout.
func doMainJob(t *testing.T, prefix string) {
	t.Helper()
	installed := func(program string, args ...string) testkit.Result {
		cmd := exec.Command(filepath.Join(prefix, "bin", program), args...)
		cmd.Dir = "/"
		return testkit.RunCommand(t, cmd).Want(t, 0)
	}
	if version := installed("hostlayer", "--version").Stdout; strings.Contains(version, "devel") || !strings.ContainsAny(version, "0123456789") {
		t.Errorf("the version is %q", version)
	}
	pipeline, host := rig.NewPipeline(t), rig.NewHost(t)
	apply := func(args ...string) {
		host.Shutdown()
		installed("hostlayer-applier", append([]string{"--sysroot", host.Sysroot}, args...)...)
		installed("hostlayer-applier", "--sysroot", host.Sysroot, "mount", host.Root.Dir)
	}
	for _, command := range []string{"install", "apply"} {
		configs := rig.Folder(t, rig.FileConfig("50-note", "/etc/note", command))
		apply(command, "--tls-verify=false", rig.Built(t, installed("hostlayer", pipeline.Args(configs)...)).Image)
		host.Root.WantFile("/etc/note", command)
	}
	apply("rollback")
	host.Root.WantFile("/etc/note", "install")
}
