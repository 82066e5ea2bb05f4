package render

import (
	"fmt"
	"path"
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// place puts the claims in the view, still without owners and the base's bytes.
func (r *renderer) place(claims []*claim) []*entry {
	placed := make([]*entry, 0, len(claims))
	for _, c := range claims {
		e, err := r.entryFor(c)
		if err == nil {
			err = r.view.put(e)
		}
		if err != nil {
			r.problems.Errorf(c.Place, "%v", err)
			continue
		}
		placed = append(placed, e)
	}
	return placed
}

func (r *renderer) entryFor(c *claim) (*entry, error) {
	e := &entry{
		Entry: layers.Entry{Path: c.resolved, Type: c.Type, Overrides: c.Overrides},
		rank:  c.Rank, at: c.Place, node: &c.Node, empties: empties(c),
	}
	if c.Path != c.resolved {
		e.Declared = c.Path
	}
	old, taken := r.view.Node(e.Path)
	if err := r.checkReplaceable(e, old, taken); err != nil {
		return nil, err
	}
	switch c.Type {
	case layers.TypeSymlink, layers.TypeHardlink:
		e.Mode, e.Target = 0o777, c.Target
		return e, checkTarget(c.Path, c.Target)
	case layers.TypeDir:
		e.Mode = 0o755
		if taken && old.Type == layers.TypeDir && !e.empties {
			e.inherit(old)
		}
	default:
		e.Mode = 0o644
		if !c.HasContents && !overwrites(e.node) {
			r.keepBaseFile(e)
		}
	}
	if c.Mode != nil {
		e.Mode = *c.Mode & 0o7777
	}
	return e, nil
}

// keepBaseFile starts a file that has no source from the one that a reader of
// its path finds in the base.
func (r *renderer) keepBaseFile(e *entry) {
	if _, taken := r.view.Node(e.Path); !taken {
		return
	}
	if resolved, old, ok := tree.Find(r.view.below, e.Path); ok && old.Type == layers.TypeFile {
		e.keeps = resolved
		e.inherit(old)
	}
}

func (r *renderer) checkReplaceable(e *entry, old tree.Node, taken bool) error {
	isDir := e.Type == layers.TypeDir
	holdsFiles := func() bool { return taken && len(r.view.Names(e.Path)) > 0 }
	switch {
	case essential(e.Path) && isDir && e.empties:
		return fmt.Errorf("overwrite: true would empty %s, which a host needs to boot: remove it", e.Path)
	case essential(e.Path) && !isDir && (old.Type != e.Type || old.Target != e.node.Target):
		return fmt.Errorf("a %s cannot replace %s, which a host needs to boot: name a path below it", e.Type, e.Path)
	case slices.Contains(accounts.Paths(), e.Path) && e.Type != layers.TypeFile:
		return fmt.Errorf("%s must stay a regular file, since hosts merge it line by line: declare it under files, or use passwd", e.Path)
	case isDir && taken && old.Type != layers.TypeDir && !overwrites(e.node):
		return fmt.Errorf("the base has a file at %s: set overwrite: true to replace it with the directory", e.Path)
	case isDir && overwrites(e.node) && layers.IsState(e.Path) && holdsFiles():
		r.problems.Warnf(e.at, "%s keeps its contents, since hosts never empty a directory of their state: remove overwrite", e.Path)
	case !isDir && layers.IsState(e.Path) && holdsFiles():
		return fmt.Errorf("the base has a directory with contents at %s, and hosts never remove one from their state: choose another path", e.Path)
	case !isDir && !overwrites(e.node) && holdsFiles():
		return fmt.Errorf("the base has a directory with contents at %s: name a path below it, or set overwrite: true to replace it with the %s", e.Path, e.Type)
	}
	return nil
}

// readKept fills in each file's bytes, with one pass over the base for all.
func (r *renderer) readKept(base tree.Memory, declared []*entry) error {
	var kept []string
	for _, e := range declared {
		if name := e.inode().keeps; name != "" {
			kept = append(kept, name)
		}
	}
	if batch, ok := base.(interface{ Prefetch([]string) error }); ok && len(kept) > 0 {
		// The applier's units are not the base's to fetch.
		kept = slices.DeleteFunc(kept, func(name string) bool { return !exists(base, name) })
		slices.Sort(kept)
		if err := batch.Prefetch(slices.Compact(kept)); err != nil {
			return fmt.Errorf("read the base's files: %w", err)
		}
	}
	for _, e := range declared {
		file := e.inode()
		if file.keeps != "" {
			var err error
			if file.data, err = r.view.below.ReadFile(file.keeps); err != nil {
				return fmt.Errorf("read %s of the base: %w", file.keeps, err)
			}
			file.keeps, file.kept = "", len(file.data)
			if file.node != nil && len(file.node.Append) > 0 {
				// As in the kernel, a write drops the file's capabilities.
				file.xattrs = nil
			}
		}
	}
	for _, e := range declared {
		switch {
		case e.node.Type != layers.TypeFile:
		case e.data == nil && len(e.node.Append) == 0:
			e.data = e.node.Contents
		default:
			e.data = slices.Concat(append([][]byte{e.data, e.node.Contents}, e.node.Append...)...)
		}
	}
	return nil
}

// whiteOutReplaced removes, one by one, what the base has in emptied
// directories. An opaque marker would also hide earlier configs' files.
func (r *renderer) whiteOutReplaced(declared []*entry) {
	for _, e := range declared {
		if !e.empties {
			continue
		}
		if removed := r.whiteOutBelow(e.Path, e.rank); removed > 0 {
			r.problems.Notef(e.at, "overwrite: true removes %d of the base's paths from %s", removed, e.Path)
		}
	}
}

func (r *renderer) whiteOutBelow(dir string, rank int) (removed int) {
	for _, name := range r.view.below.Names(dir) {
		child := path.Join(dir, name)
		switch e := r.view.entries[child]; {
		case e == nil:
			r.view.set(absent(child, rank))
			removed++
		case e.Type == layers.TypeDir && !e.empties:
			removed += r.whiteOutBelow(child, rank)
		}
	}
	return removed
}

// generate adds a file of hostlayer's own to the last layer.
func (r *renderer) generate(name string, data []byte) {
	e := entryOf(tarball.Regular(name, 0o644, data), r.lastLayer())
	if err := r.resolve(e); err != nil {
		r.problems.Errorf(r.blame(name), "%v", err)
		return
	}
	if old := r.view.entries[e.Path]; old != nil || len(r.view.Names(e.Path)) > 0 {
		r.problems.Errorf(r.blame(e.Path), "hostlayer writes %s itself: choose another name", name)
	} else if err := r.view.put(e); err != nil {
		r.problems.Errorf(r.blame(e.Path), "%v", err)
	}
}

// resolve moves a generated entry to where its path leads.
func (r *renderer) resolve(e *entry) error {
	resolved, err := tree.ResolveParent(r.view, e.Path)
	if err != nil {
		return fmt.Errorf("%w: fix the links", err)
	}
	if resolved == e.Path {
		return checkPath(resolved, resolved)
	}
	label := fmt.Sprintf("%s, which resolves to %s,", e.Path, resolved)
	e.Declared, e.Path = e.Path, resolved
	return checkPath(resolved, label)
}

func exists(fsys tree.Memory, name string) bool {
	_, ok := fsys.Node(name)
	return ok
}

// blame returns the place of the nearest declaration at or above a path.
func (r *renderer) blame(name string) problem.Place {
	for ; name != "/"; name = path.Dir(name) {
		if e := r.view.entries[name]; e != nil && e.node != nil {
			return e.at
		}
	}
	return problem.Place{}
}
