package adopt

import (
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Alike reports whether two trees have the same thing, or nothing, at name. As
// in ostree's merge of /etc, times and extended attributes do not count.
func Alike(a, b tree.FS, name string) bool {
	x, _ := a.Lstat(name)
	y, _ := b.Lstat(name)
	if x.Type != y.Type || x.Mode != y.Mode || x.UID != y.UID || x.GID != y.GID || x.Size != y.Size || x.Target != y.Target {
		return false
	}
	if x.Type != layers.TypeFile {
		return true
	}
	first, errA := safefs.Sum(a, name)
	second, errB := safefs.Sum(b, name)
	return errA == nil && errB == nil && first == second
}
