package units

import (
	"path"
	"slices"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Disable is Tree.Disable for one call. Each one walks Dir, so use a Tree for many.
func Disable(fsys tree.FS, unit string) []string { return New(fsys).Disable(unit) }

// Disable returns the sorted, resolved paths of the links that `systemctl disable`
// would remove: those named after the unit, an instance of it or a unit of its
// Also=, and those that lead to such a unit's file. Masks stay.
func (t *Tree) Disable(unit string) []string {
	n, err := parseName(unit)
	if err != nil {
		return nil
	}
	if t.links == nil {
		t.links = t.linksByUnit()
	}
	var paths []string
	t.withAlso(n, func(found located, _ *install) {
		if found.state != masked {
			paths = append(paths, t.links[found.name.String()]...)
		}
	})
	slices.Sort(paths)
	return slices.Compact(paths)
}

// linksByUnit files each link under every name whose disabling removes it.
func (t *Tree) linksByUnit() map[string][]string {
	byUnit := map[string][]string{}
	t.walkLinks(func(link string, _ tree.Node) {
		n, err := parseName(path.Base(link))
		if err != nil {
			return
		}
		keys := fileNames(n)
		if end, err := tree.Resolve(t.fsys, link); err == nil {
			if end == MaskTarget && !inDependencyDir(link) {
				return
			}
			keys = append(keys, path.Base(end))
		}
		for _, key := range keys {
			byUnit[key] = append(byUnit[key], link)
		}
	})
	return byUnit
}

func (t *Tree) walkLinks(visit func(link string, node tree.Node)) {
	if dir, _, ok := tree.Stat(t.fsys, Dir); ok {
		tree.Walk(t.fsys, dir, func(name string, node tree.Node) {
			if node.Type == layers.TypeSymlink {
				visit(name, node)
			}
		})
	}
}

func inDependencyDir(link string) bool {
	suffix := path.Ext(path.Dir(link))
	for _, kind := range dependencies {
		if suffix == kind.dirSuffix {
			return true
		}
	}
	return false
}
