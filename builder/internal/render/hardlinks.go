package render

import (
	"fmt"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// findLinkSources points each hard link at the file at the end of its chain.
func (r *renderer) findLinkSources(declared []*entry) {
	var broken []*entry
	for _, e := range declared {
		if e.Type != layers.TypeHardlink {
			continue
		}
		var err error
		if e.source, err = r.linkSource(e); err != nil {
			r.problems.Errorf(e.at, "%v", err)
			broken = append(broken, e)
		}
	}
	for _, e := range broken {
		e.source = standIn(e.Path)
	}
}

func (r *renderer) linkSource(link *entry) (*entry, error) {
	step := link
	for range tree.MaxHops {
		target, err := tree.ResolveParent(r.view, step.Target)
		if err != nil {
			return nil, fmt.Errorf("the target of the hard link %s is out of reach (%w): fix the links", link.Path, err)
		}
		step = r.view.entries[target]
		if step != nil && step.Type == layers.TypeHardlink {
			continue
		}
		node, ok := r.view.Node(target)
		switch {
		case !ok && !r.hasBase:
			return standIn(target), nil
		case !ok:
			return nil, fmt.Errorf("the hard link %s leads to %s, which is neither in the base nor in a config: declare that file, or use a symlink", link.Path, target)
		case node.Type != layers.TypeFile && node.Type != layers.TypeSymlink:
			return nil, fmt.Errorf("the hard link %s leads to %s, which is not a file: use a symlink", link.Path, target)
		case step != nil:
			return step, nil
		}
		source := standIn(target)
		source.inherit(node)
		if source.Type, source.Target = node.Type, node.Target; node.Type == layers.TypeFile {
			source.keeps = target
		}
		return source, nil
	}
	return nil, fmt.Errorf("the hard link %s reaches no file in %d steps: point it at the file itself", link.Path, tree.MaxHops)
}

// standIn is a hard link's source that is in no rendered layer.
func standIn(name string) *entry {
	return &entry{Entry: layers.Entry{Path: name, Type: layers.TypeFile, Mode: 0o644}, rank: noLayer}
}

// settleLink gives a hard link its source's layer, bytes and metadata, so that
// an edit to the source still changes one layer. It stays a link only where a
// host can keep it one.
func (r *renderer) settleLink(link *entry) {
	source := link.source
	link.inherit(source.stat())
	link.data, link.User, link.Group = source.data, source.User, source.Group
	inConfigLayer := source.rank != noLayer && source.rank != r.lastLayer() && r.view.entries[source.Path] == source
	if inConfigLayer && source.rank != link.rank {
		link.DeclaredBy, link.rank = r.spec.Configs[link.rank], source.rank
	}
	if inConfigLayer && source.Type == layers.TypeFile && mountOf(source.Path) == mountOf(link.Path) {
		link.Target = source.Path
		return
	}
	link.Type, link.Target, link.source = source.Type, source.Target, nil
}
