package etcmerge

import (
	"cmp"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"

	"github.com/hostlayer/hostlayer/applier/internal/longpath"
	"github.com/hostlayer/hostlayer/applier/internal/native/derived"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// dropDangling sets aside the local links that the next image leaves without a target.
func (m *merge) dropDangling() error {
	links := map[string]string{}
	for name := range m.placed {
		if target, err := longpath.Call(os.Readlink, m.place(name)); err == nil {
			links[name] = target
		}
	}
	for len(links) > 0 {
		next := layerfs.View(m.next.dirs...).Cover("/etc", m.upper)
		// broken has the first step of each.
		broken := map[string]string{}
		for name, target := range links {
			breaks, err := m.breaks(next, name)
			if !path.IsAbs(target) {
				target = path.Dir(name) + "/" + target
			}
			if breaks {
				broken[name], err = tree.ResolveParent(next, target)
			}
			if tree.IgnoreMissing(err) != nil {
				return err
			}
		}
		dropped := false
		for _, name := range slices.Sorted(maps.Keys(broken)) {
			// A link to another broken one may work again once that has given way.
			if _, chained := broken[broken[name]]; chained {
				continue
			}
			if err := m.drop(name, "it leads to "+strconv.Quote(links[name])+", which the image does not have"); err != nil {
				return err
			}
			delete(links, name)
			dropped = true
		}
		if !dropped {
			break
		}
	}
	return nil
}

// breaks reports whether a local link leads nowhere in next, and either had a target before or hides a new path.
func (m *merge) breaks(next tree.FS, name string) (bool, error) {
	end, node, err := tree.Stat(next, name)
	if err != nil || node.Exists() || end == "" || isFilledLater(end) || derived.Is(m.host, end) {
		return false, err
	}
	_, before, errBefore := tree.Stat(m.host, name)
	had, errHad := tree.Lookup(m.prior, name)
	has, errHas := tree.Lookup(m.next, name)
	return before.Exists() || has.Exists() && !had.Exists(), cmp.Or(errBefore, errHad, errHas)
}

// isFilledLater reports whether a running system may have a path that its image lacks.
func isFilledLater(name string) bool {
	return layers.IsState(name) || slices.Contains(caches, name) || name == machineID ||
		slices.ContainsFunc([]string{"/run", "/dev", "/proc", "/sys", "/tmp", "/boot", "/sysroot"}, func(dir string) bool { return tree.Within(name, dir) })
}
