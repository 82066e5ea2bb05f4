// Package compat_test holds today's programs to the release. The plain tests
// read what the released programs wrote into testdata/released. Those with the
// tag compat build the released programs and mix them with today's.
//
// The release is commit bfefc56. Today's programs must:
//
//   - inspect, compare and install images.tar.gz, and render the same config layers from
//     testdata/configs under --strict;
//   - boot each good deployment of host.tar.gz to the tree in roots/, and refuse its failed
//     image;
//   - build from cache.tar.gz without reading the base's layers;
//   - accept each command and flag of flags.txt;
//   - give the exit codes and JSON fields of commands/, with their types and, but for prose
//     and free space, their values. New fields and list elements pass.
//
// To cover more, add a command to sessions or a config to testdata/configs, and run `sudo
// make compat-goldens`.
//
// The mixed stories need git history, and run in both directions. A host always runs the
// applier of its booted image, and at each boot that image's init, as the first process of
// new namespaces. The boot loader and systemd are stand-ins, and `mount` stands in for the
// health check.
package compat_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const (
	builder = "hostlayer"
	applier = "hostlayer-applier"

	goldens = "testdata/released"
)

// recipes names the folders of testdata/configs that each golden image is built from.
var recipes = map[string]string{
	"one":   "configs/common configs/one",
	"two":   "configs/common configs/two",
	"three": "configs/common configs/two configs/three",
	"four":  "configs/common configs/two configs/four",
}

// workspace is a scratch folder in which one set of programs runs, so that commands name relative paths.
type workspace struct {
	rig.Tree
	t        *testing.T
	programs string
}

// newWorkspace has the configs, and empty host programs for images that stay small.
func newWorkspace(t *testing.T, programs string) workspace {
	t.Helper()
	w := workspace{rig.TreeAt(t, testkit.Scratch(t)), t, programs}
	testkit.Must(t, os.CopyFS(w.Path("configs"), os.DirFS("testdata/configs")))
	testkit.Must(t, os.CopyFS(w.Path("programs"), os.DirFS(rig.EmptyPrograms(t, "amd64", "arm64"))))
	return w
}

// withImages adds the golden images, as oci:images:NAME.
func (w workspace) withImages() workspace {
	w.t.Helper()
	w.extract("images")
	return w
}

// withHost adds the golden host, in the folder host.
func (w workspace) withHost() workspace {
	w.t.Helper()
	w.needHost()
	w.extract("host")
	return w
}

// needHost skips where the golden images cannot be on a host.
func (w workspace) needHost() {
	w.t.Helper()
	if runtime.GOARCH != "amd64" {
		w.t.Skip("needs amd64, which the golden images are for")
	}
	testkit.NeedOwners(w.t)
}

// run runs a command line, whose words are parted by spaces.
func (w workspace) run(line string) testkit.Result {
	w.t.Helper()
	words := strings.Fields(line)
	cmd := exec.Command(filepath.Join(w.programs, words[0]), words[1:]...)
	cmd.Dir, cmd.Env = w.Dir, append(os.Environ(), "XDG_CACHE_HOME="+w.Path("default-cache"))
	return testkit.RunCommand(w.t, cmd)
}

// onHost runs the applier on the folder host.
func (w workspace) onHost(line string) testkit.Result {
	w.t.Helper()
	return w.run(applier + " --sysroot host " + line)
}

// mount stands in for a boot, and returns the host's root.
func (w workspace) mount() rig.Tree {
	w.t.Helper()
	testkit.Unmount(w.t, w.Path("root"))
	w.onHost("mount root").Want(w.t, 0)
	return rig.TreeAt(w.t, w.Path("root"))
}

// extract unpacks a golden archive. In a user namespace, overlayfs reads its xattrs under other names.
func (w workspace) extract(name string) {
	w.t.Helper()
	unzipped, err := gzip.NewReader(strings.NewReader(golden(w.t, name+".tar.gz")))
	testkit.Must(w.t, err)
	var archive bytes.Buffer
	in, out := tar.NewReader(unzipped), tar.NewWriter(&archive)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		testkit.Must(w.t, err)
		header.Xattrs = nil //nolint:staticcheck // it would repeat the records
		if value, ok := header.PAXRecords["SCHILY.xattr.trusted.overlay.opaque"]; ok && !testkit.IsRealRoot() {
			header.PAXRecords = map[string]string{"SCHILY.xattr.user.overlay.opaque": value}
		}
		testkit.Must(w.t, out.WriteHeader(header))
		_, err = io.Copy(out, in)
		testkit.Must(w.t, err)
	}
	testkit.Must(w.t, out.Close())
	cmd := exec.Command(testkit.NeedProgram(w.t, "tar"), "-x", "--numeric-owner", "--xattrs", "--xattrs-include=*", "-C", w.Dir)
	cmd.Stdin = &archive
	testkit.RunCommand(w.t, cmd).Want(w.t, 0)
}

func golden(t *testing.T, name string) string {
	t.Helper()
	return rig.TreeAt(t, goldens).Read(name)
}

// unlisted are the paths of a root that a boot mounts, or that the applier keeps for itself.
var unlisted = []string{"dev", "opt/plugins", "proc", "run", "sys", "sysroot", "tmp", "var/lib/hostlayer", "hostlayer/storage/overlay"}

// listing describes each path of a root on one line, with a file's text where that is short.
func listing(t *testing.T, root string) string {
	t.Helper()
	var out strings.Builder
	files := os.DirFS(root)
	testkit.Must(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if slices.Contains(unlisted, name) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		owner := info.Sys().(*syscall.Stat_t)
		fmt.Fprintf(&out, "/%s %v %d:%d", strings.TrimPrefix(name, "."), info.Mode(), owner.Uid, owner.Gid)
		var data []byte
		switch {
		case info.Mode().IsRegular():
			data, err = fs.ReadFile(files, name)
			if len(data) > 200 || bytes.ContainsRune(data, 0) {
				fmt.Fprintf(&out, " sha256:%x", sha256.Sum256(data))
			} else {
				fmt.Fprintf(&out, " %q", data)
			}
		case info.Mode().Type() == fs.ModeSymlink:
			var target string
			target, err = fs.ReadLink(files, name)
			fmt.Fprintf(&out, " -> %s", target)
		}
		out.WriteString("\n")
		return err
	}))
	return out.String()
}

// wantListing reports each line that only one of two listings has.
func wantListing(t *testing.T, what, got, want string) {
	t.Helper()
	only := func(sign, in, other string) {
		for line := range strings.Lines(in) {
			if !strings.Contains("\n"+other, "\n"+line) {
				t.Errorf("%s: %s %s", what, sign, line)
			}
		}
	}
	only("lacks", want, got)
	only("has gained", got, want)
}
