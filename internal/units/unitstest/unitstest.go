// Package unitstest compares package units with a real systemctl on a scratch root.
package unitstest

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// Root is a scratch directory, and a tree.FS.
type Root string

// NewRoot writes files into a fresh directory. "-> TARGET" makes a symlink. A
// relative name stands in /usr/lib/systemd/system, or after "etc:" in units.Dir.
func NewRoot(t testing.TB, files map[string]string) Root {
	t.Helper()
	root := Root(t.TempDir())
	for name, text := range files {
		if rest, ok := strings.CutPrefix(name, "etc:"); ok {
			name = units.Dir + "/" + rest
		} else if !path.IsAbs(name) {
			name = "/usr/lib/systemd/system/" + name
		}
		root.Put(t, name, text)
	}
	return root
}

// Put writes one file or symlink, with its parents.
func (r Root) Put(t testing.TB, name, text string) {
	t.Helper()
	file := string(r) + name
	testkit.Must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	if target, ok := strings.CutPrefix(text, "-> "); ok {
		testkit.Must(t, os.Symlink(target, file))
	} else {
		testkit.Must(t, os.WriteFile(file, []byte(text), 0o644))
	}
}

// Lstat implements tree.FS.
func (r Root) Lstat(name string) (tree.Node, error) { return tree.Found(r.Node(name)) }

// List implements tree.FS.
func (r Root) List(dir string) ([]string, error) { return r.Names(dir), nil }

// Node implements tree.Memory, for types, sizes and targets.
func (r Root) Node(name string) (tree.Node, bool) {
	info, err := os.Lstat(string(r) + name)
	switch {
	case err != nil:
		return tree.Node{}, false
	case info.IsDir():
		return tree.Node{Type: layers.TypeDir}, true
	case info.Mode().IsRegular():
		return tree.Node{Type: layers.TypeFile, Size: info.Size()}, true
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(string(r) + name)
		return tree.Node{Type: layers.TypeSymlink, Target: target}, err == nil
	}
	return tree.Node{Type: tree.TypeOther}, true
}

// Names implements tree.Memory.
func (r Root) Names(dir string) []string {
	entries, _ := os.ReadDir(string(r) + dir)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// ReadFile implements tree.FS.
func (r Root) ReadFile(name string) ([]byte, error) { return os.ReadFile(string(r) + name) }

// Links returns the symlinks below units.Dir, with their targets.
func (r Root) Links() map[string]string {
	links := map[string]string{}
	tree.Each(r, units.Dir, func(name string, node tree.Node) {
		if node.Type == layers.TypeSymlink {
			links[name] = node.Target
		}
	})
	return links
}

// SetLinks undoes what systemctl did since Links was called.
func (r Root) SetLinks(t testing.TB, links map[string]string) {
	t.Helper()
	now := r.Links()
	for name, target := range now {
		if links[name] != target {
			testkit.Must(t, os.Remove(string(r)+name))
		}
	}
	for name, target := range links {
		if now[name] != target {
			r.Put(t, name, "-> "+target)
		}
	}
}

// Judge runs each step through both package units and systemctl, on one root.
type Judge struct {
	Root Root
	// Systemctl runs the real program on Root.
	Systemctl func(args ...string) (output string, err error)
}

// Enable checks the links, and whether the unit is refused. It leaves it enabled.
func (j Judge) Enable(t testing.TB, unit string) units.Plan {
	t.Helper()
	plan, err := units.New(j.Root).Enable(unit)
	testkit.Must(t, err)
	want := j.Root.Links()
	for _, link := range plan.Links {
		want[link.Path] = link.Target
	}
	output, err := j.Systemctl("enable", "--force", "--", unit)
	j.compare(t, "enable "+unit, want, output)
	if refused := plan.Missing || plan.Masked; refused && err == nil || !refused && plan.Faults == nil && err != nil {
		t.Errorf("enable %s: the plan is %+v, and systemctl says %v: %s", unit, plan, err, output)
	}
	if plan.Static && !strings.Contains(output, "no installation config") {
		t.Errorf("enable %s: static for us, and systemctl says: %s", unit, output)
	}
	return plan
}

// Disable checks which links go, and returns how many did.
func (j Judge) Disable(t testing.TB, unit string) int {
	t.Helper()
	gone, err := units.New(j.Root).Disable(unit)
	testkit.Must(t, err)
	want := j.Root.Links()
	for _, name := range gone {
		delete(want, name)
	}
	// Versions differ on whether a missing unit is a failure.
	output, _ := j.Systemctl("disable", "--", unit)
	j.compare(t, "disable "+unit, want, output)
	return len(gone)
}

// Mask has systemctl mask the unit, and checks that both sides then refuse it.
func (j Judge) Mask(t testing.TB, unit string) {
	t.Helper()
	if output, err := j.Systemctl("mask", "--force", "--", unit); err != nil {
		t.Fatalf("mask %s: %v: %s", unit, err, output)
	}
	if masked, _ := units.New(j.Root).Masked(unit); !masked || !j.Enable(t, unit).Masked {
		t.Errorf("%s does not count as masked", unit)
	}
}

// compare takes two links to one file as equal, since /lib may be /usr/lib.
func (j Judge) compare(t testing.TB, step string, ours map[string]string, output string) {
	t.Helper()
	theirs := j.Root.Links()
	all := maps.Clone(theirs)
	maps.Copy(all, ours)
	for name := range all {
		if j.end(name, ours[name]) != j.end(name, theirs[name]) {
			t.Errorf("%s: %s is %q for us and %q for systemctl, which says: %s", step, name, ours[name], theirs[name], output)
		}
	}
}

func (j Judge) end(link, target string) string {
	if target == "" {
		return ""
	}
	if !path.IsAbs(target) {
		target = path.Dir(link) + "/" + target
	}
	if end, err := tree.Resolve(j.Root, target); err == nil {
		return end
	}
	return target
}
