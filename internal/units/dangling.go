package units

import (
	"path"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Repair is the fix for one dangling link. An empty New means: remove it.
type Repair struct{ Path, Old, New string }

// Dangling lists, in path order, the links below Dir that lead nowhere. One is
// repointed where its unit exists elsewhere. Masks stay, and so do links into
// /run or machine state, which no image shows, and those that keep (if not nil) names.
func Dangling(fsys tree.FS, keep func(path string) bool) ([]Repair, error) {
	t := New(fsys)
	var repairs []Repair
	t.walkLinks(func(link string, node tree.Node) {
		if end, err := tree.Resolve(fsys, link); t.check(err) {
			if _, err := fsys.Lstat(end); t.check(err) || end == MaskTarget || tree.Within(end, "/run") || layers.IsState(end) {
				return
			}
		}
		if keep == nil || !keep(link) {
			repairs = append(repairs, Repair{link, node.Target, t.newTarget(link, node.Target)})
		}
	})
	return answer(t, repairs)
}

// newTarget looks below masks, so that the link is right once the mask is lifted.
func (t *Tree) newTarget(link, old string) string {
	n, err := parseName(path.Base(link))
	if err != nil {
		return ""
	}
	if found := t.lookup(n, passMasks); found.state == present {
		return found.path
	}
	// An alias, whose unit has moved.
	if other, err := parseName(path.Base(old)); err == nil && n.mayAlias(other) && !inDependencyDir(link) {
		return t.lookup(other, passMasks).path
	}
	return ""
}
