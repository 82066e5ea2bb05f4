package render

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// claim is a declaration with the path that it resolves to.
type claim struct {
	spec.Node
	resolved string
	err      error
}

// locate returns one claim for each resolved path, parents first.
func (r *renderer) locate() []*claim {
	claims := make([]*claim, 0, len(r.spec.Nodes))
	parents := map[string]bool{"/": true}
	for _, node := range r.spec.Nodes {
		if err := checkPath(node.Path, node.Path); err != nil {
			r.problems.Errorf(node.Place, "%v", err)
			continue
		}
		for dir := path.Dir(node.Path); !parents[dir]; dir = path.Dir(dir) {
			parents[dir] = true
		}
		if len(parents) > maxParents {
			r.problems.Errorf(node.Place, "with this one, the paths lie in more directories than the limit of %d: put large trees in the base image", maxParents)
			return nil
		}
		claims = append(claims, &claim{Node: node})
	}
	slices.SortFunc(claims, func(a, b *claim) int {
		return cmp.Or(cmp.Compare(a.Rank, b.Rank), strings.Compare(a.Path, b.Path))
	})
	resolveAll(claims, r.view.below)

	byPath := make(map[string]*claim, len(claims))
	for _, c := range claims {
		if c.err == nil && c.resolved != c.Path {
			c.err = checkPath(c.resolved, fmt.Sprintf("%s, which resolves to %s,", c.Path, c.resolved))
		}
		earlier, taken := byPath[c.resolved]
		switch {
		case c.err != nil:
			r.problems.Errorf(c.Place, "%v", c.err)
		case taken && earlier.Rank == c.Rank:
			r.problems.Errorf(c.Place, "%s and %s are both %s, once symlinks are followed: keep one of them", earlier.Path, c.Path, c.resolved)
		case taken:
			r.problems.Notef(c.Place, "%s overrides %s of %s, since both are %s", c.Path, earlier.Path, earlier.Config, c.resolved)
			c.Node = r.override(earlier.Node, c.Node)
			byPath[c.resolved] = c
		default:
			byPath[c.resolved] = c
		}
	}
	return slices.SortedFunc(maps.Values(byPath), func(a, b *claim) int { return strings.Compare(a.resolved, b.resolved) })
}

// resolveAll follows the symlinks of the base and of the claims themselves.
// Where a declared link lands can depend on other links, in any order, so it
// repeats until nothing moves. That takes two rounds for most inputs.
func resolveAll(claims []*claim, base tree.Memory) {
	shape := newView(base)
	for round, moved := 0, true; moved && round <= tree.MaxHops; round++ {
		moved = false
		next := newView(base)
		for _, c := range claims {
			before := c.resolved
			if c.resolved, c.err = resolveNode(shape, &c.Node); c.resolved != before {
				moved = true
				if round == tree.MaxHops {
					c.err = tree.ErrLoop
				}
			}
			if c.err != nil {
				c.err = fmt.Errorf("%s never comes to an end through the symlinks on its way (%d at most): fix the links, or use the real path", c.Path, tree.MaxHops)
			} else if c.resolved != "/" {
				next.set(&entry{Entry: layers.Entry{Path: c.resolved, Type: c.Type, Target: c.Target}, empties: empties(c)})
			}
		}
		shape = next
	}
}

// resolveNode follows the last component too for a directory, so that declaring
// /opt does not replace the link that a base has there.
func resolveNode(fsys tree.Memory, node *spec.Node) (string, error) {
	if node.Type == layers.TypeDir && (!overwrites(node) || slices.Contains(layers.StateRoots(), node.Path)) {
		return tree.Resolve(fsys, node.Path)
	}
	return tree.ResolveParent(fsys, node.Path)
}

func overwrites(node *spec.Node) bool { return node.Overwrite != nil && *node.Overwrite }

// empties is false for state, which a host never removes recursively.
func empties(c *claim) bool {
	return c.Type == layers.TypeDir && overwrites(&c.Node) && !layers.IsState(c.resolved)
}

// override merges two spellings of one path as two entries of one spelling merge.
func (r *renderer) override(earlier, later spec.Node) spec.Node {
	setters := slices.Concat(earlier.Overrides, []string{earlier.Config}, later.Overrides)
	slices.SortFunc(setters, func(a, b string) int {
		return cmp.Compare(slices.Index(r.spec.Configs, a), slices.Index(r.spec.Configs, b))
	})
	later.Overrides = slices.Compact(setters)
	if earlier.Type != later.Type {
		return later
	}
	if !later.HasContents && !overwrites(&later) {
		later.HasContents, later.Contents = earlier.HasContents, earlier.Contents
		later.Append = slices.Concat(earlier.Append, later.Append)
		later.ContentsStart, later.AppendStarts = earlier.ContentsStart, slices.Concat(earlier.AppendStarts, later.AppendStarts)
	}
	later.Mode, later.Overwrite = cmp.Or(later.Mode, earlier.Mode), cmp.Or(later.Overwrite, earlier.Overwrite)
	later.User, later.Group = cmp.Or(later.User, earlier.User), cmp.Or(later.Group, earlier.Group)
	return later
}

// checkStillReached finds paths that led through a unit's link which has changed since.
func (r *renderer) checkStillReached(declared []*entry) {
	for _, e := range declared {
		if e.Declared == "" || r.view.entries[e.Path] != e {
			continue
		}
		if now, err := resolveNode(r.view, e.node); err == nil && now != e.Path {
			r.problems.Errorf(e.at, "%s leads through a symlink that the image changes or lacks: use the real path", e.Declared)
		}
	}
}
