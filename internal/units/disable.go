package units

import (
	"path"
	"slices"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Disable returns the sorted, resolved paths of the links that `systemctl disable`
// would remove: those named after the unit, an instance of it or a unit of its
// Also=, and those that lead to such a unit's file. Masks stay.
func (t *Tree) Disable(unit string) ([]string, error) {
	n, err := parseName(unit)
	if err != nil {
		return nil, nil //nolint:nilerr // what is no unit has no links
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
	return answer(t, slices.Compact(paths))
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
		if end, err := tree.Resolve(t.fsys, link); t.check(err) {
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
	if dir, err := tree.Resolve(t.fsys, Dir); t.check(err) {
		t.check(tree.Walk(t.fsys, dir, func(name string, node tree.Node) error {
			if node.Type == layers.TypeSymlink {
				visit(name, node)
			}
			return nil
		}))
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
