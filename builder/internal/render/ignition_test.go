//go:build linux

package render_test

import (
	"encoding/base64"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const debianIgnition = "/usr/lib/dracut/modules.d/30ignition/ignition"

func TestAgreesWithIgnitionApply(t *testing.T) {
	testkit.NeedOwners(t)
	if _, err := os.Stat(debianIgnition); err != nil {
		testkit.Lack(t, "Debian's ignition package")
	}
	ownedBy := func(n *spec.Node) { n.User.ID, n.Group.ID = new(12), new(34) }
	base := newBase(t, files{
		tarball.Dir("/etc/kept", 0o750), text("/etc/kept/old", "o"), text("/etc/emptied/sub/old", "o"), text("/etc/was-dir/old", "o"),
		tarball.Regular("/etc/grown", 0o640, []byte("0")), text("/etc/chmod", "c"), text("/etc/was-file", "f"), text("/etc/taken", "t"),
		tarball.Symlink("/etc/absolute", "/usr/share/made"),
	})
	s := merge(config{
		file("/etc/new/deep/file", "n", mode(0o600), ownedBy), file("/lib/through", "l"), file("/etc/absolute/x", "x"),
		file("/etc/motd", "m", overwrite), file("/etc/os-release", "r", overwrite), file("/etc/was-dir", "d", overwrite),
		file("/etc/grown", "", noSource, appending("1"), appending("2")), file("/etc/chmod", "", noSource, mode(0o400)),
		file("/etc/empty", "", noSource), file("/etc/both", "a", appending("b")),
		dir("/etc/kept", ownedBy), dir("/etc/emptied", overwrite), dir("/etc/was-file", overwrite), dir("/etc/private", mode(0o700)),
		file("/etc/emptied/sub/new", "n"), file("/etc/private/x", "x"),
		symlink("/etc/relative", "../nowhere"), symlink("/etc/machine-id", "/run/id", overwrite),
		with(hardlink("/etc/taken", "/etc/new/deep/file"), []option{overwrite}), hardlink("/usr/bin/twin", "/lib/systemd/systemd"),
	})
	got := run(t, base, s, render.Options{})

	root, program := t.TempDir(), filepath.Join(t.TempDir(), "ignition-apply")
	unpack(t, base, root)
	testkit.Must(t, os.Symlink(debianIgnition, program))
	command := exec.Command(program, "--root", root, "--offline", "--ignore-unsupported", "-")
	command.Env, command.Stdin = append(os.Environ(), "container=1"), strings.NewReader(ignitionJSON(t, s.Nodes))
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	theirs, ours := listing(readBack(t, root)), listing(got.root)
	for name := range ours {
		if _, both := theirs[name]; !both && !tree.Within(name, layers.Dir) && !tree.Within(name, "/usr/lib/bootc") {
			t.Errorf("Ignition has no %s", name)
		}
	}
	for name, want := range theirs {
		if ours[name] != want {
			t.Errorf("%s is %q, and for Ignition %q", name, ours[name], want)
		}
	}
}

func ignitionJSON(t *testing.T, nodes []spec.Node) string {
	type object = map[string]any
	source := func(data []byte) object {
		return object{"source": "data:;base64," + base64.StdEncoding.EncodeToString(data)}
	}
	storage := map[string][]object{}
	for _, n := range nodes {
		item := object{"path": n.Path, "overwrite": n.Overwrite, "user": object{"id": n.User.ID}, "group": object{"id": n.Group.ID}}
		section := "links"
		switch n.Type {
		case layers.TypeDir:
			section, item["mode"] = "directories", n.Mode
		case layers.TypeFile:
			var more []object
			for _, data := range n.Append {
				more = append(more, source(data))
			}
			section, item["mode"], item["append"] = "files", n.Mode, more
			if n.HasContents {
				item["contents"] = source(n.Contents)
			}
		default:
			item["target"], item["hard"] = n.Target, n.Type == layers.TypeHardlink
		}
		storage[section] = append(storage[section], item)
	}
	data, err := json.Marshal(object{"ignition": object{"version": "3.3.0"}, "storage": storage})
	testkit.Must(t, err)
	return string(data)
}

func unpack(t *testing.T, from stack, root string) {
	tree.Each(from, "/", func(name string, node tree.Node) {
		switch node.Type {
		case layers.TypeSymlink:
			testkit.Must(t, os.Symlink(node.Target, root+name))
			return
		case layers.TypeDir:
			testkit.Must(t, os.Mkdir(root+name, 0o700))
		default:
			testkit.Must(t, os.WriteFile(root+name, from[name].data, 0o600))
		}
		testkit.Must(t, syscall.Chmod(root+name, node.Mode))
	})
}

func readBack(t *testing.T, root string) stack {
	found := stack{}
	testkit.Must(t, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == root {
			return err
		}
		var stat syscall.Stat_t
		testkit.Must(t, syscall.Lstat(name, &stat))
		node := &inode{Node: tree.Node{Type: layers.TypeDir, Mode: stat.Mode & 0o7777, UID: int(stat.Uid), GID: int(stat.Gid)}}
		found[strings.TrimPrefix(name, root)] = node
		if entry.Type() == fs.ModeSymlink {
			node.Type = layers.TypeSymlink
			node.Target, err = os.Readlink(name)
		} else if !entry.IsDir() {
			node.Type = layers.TypeFile
			node.data, err = os.ReadFile(name)
		}
		return err
	}))
	return found
}
