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

// Host returns what a host that runs d sees: the image, d's writable /etc and
// the state directories.
func Host(root *sysroot.Root, d *sysroot.Deployment) *Stack {
	host := Image(root, d)
	state := StateDirs(host)
	host.Cover("/etc", Upper(root, d))
	for _, dir := range state {
		host.graft(dir, []string{root.StatePath(dir)})
	}
	return host
}

// Upper returns the directory that holds the changes to d's /etc. It exists
// from d's first activation on.
func Upper(root *sysroot.Root, d *sysroot.Deployment) string {
	return root.DeploymentPath(d.Number, "etc")
}

// StateDirs returns the state roots that a host mounts: those that are
// directories in the image, or missing from it. A link stays a link.
func StateDirs(image tree.FS) []string {
	return slices.DeleteFunc(layers.StateRoots(), func(dir string) bool {
		node, ok := image.Lstat(dir)
		return ok && node.Type != layers.TypeDir
	})
}

// Cover lays upper, if it exists, over a top-level directory and returns s.
// Nothing below dir may have been read yet.
func (s *Stack) Cover(dir, upper string) *Stack {
	if _, err := os.Lstat(upper); s.check(err) {
		s.graft(dir, append([]string{upper}, s.Sources(dir)...))
	}
	return s
}

func (s *Stack) graft(dir string, sources []string) {
	s.dirs[dir] = &directory{sources: sources}
	// This only makes List see the name, since lookups try s.dirs first.
	s.holders(s.dirs["/"])[dir[1:]] = nil
}
