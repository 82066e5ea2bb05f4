package adopt

import (
	"cmp"

	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Alike reports whether two trees have the same thing, or nothing, at name. As
// in ostree's merge of /etc, times and extended attributes do not count.
func Alike(a, b tree.FS, name string) (bool, error) {
	x, errA := tree.Lookup(a, name)
	y, errB := tree.Lookup(b, name)
	if err := cmp.Or(errA, errB); err != nil {
		return false, err
	}
	if x.Mode != y.Mode || x.UID != y.UID || x.GID != y.GID {
		return false, nil
	}
	return sameContents(a, name, b, name)
}

// sameContents compares the type, and the bytes or the target.
func sameContents(a tree.FS, inA string, b tree.FS, inB string) (bool, error) {
	x, errA := tree.Lookup(a, inA)
	y, errB := tree.Lookup(b, inB)
	if err := cmp.Or(errA, errB); err != nil || x.Type != y.Type || x.Size != y.Size || x.Target != y.Target {
		return false, err
	}
	if x.Type != layers.TypeFile {
		return true, nil
	}
	first, errA := safefs.Sum(a, inA)
	second, errB := safefs.Sum(b, inB)
	return errA == nil && errB == nil && first == second, cmp.Or(errA, errB)
}
