package render

import (
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// view is a tree.Memory of entries on top of another tree.
type view struct {
	below   tree.Memory
	entries map[string]*entry
	// names holds the last components of the entries in each directory.
	names map[string][]string
}

func newView(below tree.Memory) *view {
	return &view{below: below, entries: map[string]*entry{}, names: map[string][]string{}}
}

// set adds or replaces an entry, whatever its parents are.
func (v *view) set(e *entry) {
	if v.entries[e.Path] == nil {
		dir := path.Dir(e.Path)
		v.names[dir] = append(v.names[dir], path.Base(e.Path))
	}
	v.entries[e.Path] = e
}

// drop takes an entry back, with the parents that were made for it alone. That
// uncovers what the lower tree has there.
func (v *view) drop(name string) {
	dir, last := path.Dir(name), path.Base(name)
	v.names[dir] = slices.DeleteFunc(v.names[dir], func(other string) bool { return other == last })
	delete(v.entries, name)
	if parent := v.entries[dir]; parent != nil && parent.rank == noLayer && len(v.Names(dir)) == 0 {
		v.drop(dir)
	}
}

// put is set, and makes the missing parents.
func (v *view) put(e *entry) error {
	var missing []string
	for dir := path.Dir(e.Path); dir != "/"; dir = path.Dir(dir) {
		node, ok := v.Node(dir)
		if !ok {
			missing = append(missing, dir)
			continue
		}
		if node.Type == layers.TypeDir {
			break
		}
		if blocker := v.entries[dir]; blocker != nil && blocker.at.Config != "" {
			return fmt.Errorf("%s cannot be made, since %s declares %s as a %s: move one of them", e.Path, blocker.at.Config, dir, blocker.Type)
		}
		return fmt.Errorf("%s cannot be made, since %s is not a directory: choose another path, or declare that directory with overwrite: true", e.Path, dir)
	}
	for _, dir := range missing {
		parent := entryOf(tarball.Dir(dir, 0o755), noLayer)
		parent.Implied = true
		if dir == "/var/tmp" {
			parent.Mode = 0o1777
		}
		v.set(parent)
	}
	v.set(e)
	return nil
}

// sorted returns the entries, parents first.
func (v *view) sorted() []*entry {
	all := make([]*entry, 0, len(v.entries))
	for _, name := range slices.Sorted(maps.Keys(v.entries)) {
		all = append(all, v.entries[name])
	}
	return all
}

// hides reports whether an entry at or above dir hides what is below it in the lower tree.
func (v *view) hides(dir string) bool {
	for ; dir != "/"; dir = path.Dir(dir) {
		if e := v.entries[dir]; e != nil && (e.Type != layers.TypeDir || e.empties) {
			return true
		}
	}
	return false
}

func (v *view) Node(name string) (tree.Node, bool) {
	if e := v.entries[name]; e != nil {
		return e.stat(), e.Type != layers.TypeAbsent
	}
	node, ok := v.below.Node(name)
	if !ok || v.hides(path.Dir(name)) {
		return tree.Node{}, false
	}
	return node, true
}

func (v *view) Names(dir string) []string {
	var names []string
	if !v.hides(dir) {
		names = v.below.Names(dir)
	}
	if len(v.names[dir]) == 0 {
		return names
	}
	names = slices.DeleteFunc(slices.Concat(names, v.names[dir]), func(name string) bool {
		e := v.entries[path.Join(dir, name)]
		return e != nil && e.Type == layers.TypeAbsent
	})
	slices.Sort(names)
	return slices.Compact(names)
}

func (v *view) ReadFile(name string) ([]byte, error) {
	if node, ok := v.Node(name); !ok || node.Type != layers.TypeFile {
		return nothing{}.ReadFile(name)
	}
	if e := v.entries[name]; e != nil {
		return e.inode().data, nil
	}
	return v.below.ReadFile(name)
}

// nothing is the empty tree, which stands in for a base that is not known.
type nothing struct{}

func (nothing) Node(name string) (tree.Node, bool) {
	return tree.Node{Type: layers.TypeDir, Mode: 0o755}, name == "/"
}

func (nothing) Names(string) []string { return nil }

func (nothing) ReadFile(name string) ([]byte, error) {
	return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
}

func (v *view) Lstat(name string) (tree.Node, error) { return tree.Found(v.Node(name)) }

func (v *view) List(dir string) ([]string, error) { return v.Names(dir), nil }

func (n nothing) Lstat(name string) (tree.Node, error) { return tree.Found(n.Node(name)) }

func (n nothing) List(dir string) ([]string, error) { return n.Names(dir), nil }
