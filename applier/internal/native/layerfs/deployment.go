package layerfs

import (
	"os"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Image returns d's image, with no local change.
func Image(root *sysroot.Root, d *sysroot.Deployment) *Stack {
	return View(root.LayerDirs(d)...)
}

// Host returns what a host that runs d sees: the image, d's derived files and
// writable /etc, and the state directories.
func Host(root *sysroot.Root, d *sysroot.Deployment) *Stack {
	image, host := Image(root, d), Image(root, d).Cover("/etc", Derived(root, d), Upper(root, d))
	for _, dir := range layers.StateRoots() {
		host.grafts[dir] = func([]string) ([]string, error) {
			if state, err := StateDirs(image); !slices.Contains(state, dir) {
				return nil, err
			}
			return []string{root.StatePath(dir)}, nil
		}
	}
	return host
}

// Upper returns the directory that holds the changes to d's /etc. It exists
// from d's first activation on.
func Upper(root *sysroot.Root, d *sysroot.Deployment) string {
	return root.DeploymentPath(d.Number, "etc")
}

// Derived returns the directory that holds d's derived files, which lies just below Upper. Not every deployment has one.
func Derived(root *sysroot.Root, d *sysroot.Deployment) string {
	return root.DeploymentPath(d.Number, "derived", "etc")
}

// StateDirs returns the state roots that a host mounts: those that are
// directories in the image, or missing from it. A link stays a link.
func StateDirs(image tree.FS) (dirs []string, err error) {
	for _, dir := range layers.StateRoots() {
		node, err := tree.Lookup(image, dir)
		if err != nil {
			return nil, err
		}
		if !node.Exists() || node.Type == layers.TypeDir {
			dirs = append(dirs, dir)
		}
	}
	return dirs, nil
}

// Cover lays those of uppers that exist, the lowest first, over a top-level directory and returns s.
// Nothing below dir may have been read yet.
func (s *Stack) Cover(dir string, uppers ...string) *Stack {
	s.grafts[dir] = func(sources []string) ([]string, error) {
		for _, upper := range uppers {
			if _, err := os.Lstat(upper); err == nil {
				sources = append([]string{upper}, sources...)
			} else if tree.IgnoreMissing(err) != nil {
				return nil, err
			}
		}
		return sources, nil
	}
	return s
}
