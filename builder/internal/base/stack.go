package base

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// node is a path of the stacked layers. Hard links share their entry.
type node struct {
	*entry
	children map[string]*node
	// layer and index say where entry stands.
	layer, index int32
}

// impliedDir stands for a parent that no layer has an entry for.
var impliedDir = &entry{kind: kindDir, mode: 0o755}

func newDir() *node { return &node{entry: impliedDir, children: map[string]*node{}} }

func (n *node) find(name string) *node {
	for rest := strings.TrimPrefix(name, "/"); rest != "" && n != nil; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		n = n.children[part]
	}
	return n
}

// stacker puts one layer on the tree, as overlayfs would.
type stacker struct {
	*Index
	layer int32
	// Most entries have the parent of the one before.
	lastName string
	lastDir  *node
}

func (ix *Index) stack(number int, l *layer) error {
	s := stacker{Index: ix, layer: int32(number)}
	nodes := make([]node, len(l.entries))
	// Whiteouts hide only what is below, wherever they stand in the stream.
	for _, whiteouts := range []bool{true, false} {
		for i := range l.entries {
			e := &l.entries[i]
			if (e.kind == kindWhiteout || e.kind == kindOpaque) != whiteouts {
				continue
			}
			nodes[i] = node{entry: e, layer: s.layer, index: int32(i)}
			if err := s.put(&nodes[i]); err != nil {
				return err
			}
			if ix.paths++; ix.paths > maxImagePaths {
				return refuse("the layers have more than %d paths", maxImagePaths)
			}
		}
	}
	return nil
}

func (s *stacker) put(n *node) error {
	name := n.path
	if n.kind == kindOpaque {
		s.lastDir = nil
		clear(s.makeDir(name).children)
		return nil
	}
	if name == "/" {
		s.root.entry = n.entry
		return nil
	}
	if n.kind == kindHardLink {
		source := s.root.find(n.target)
		if source == nil {
			source = s.root.find(path.Join(s.throughOwnLinks(path.Dir(n.target)), path.Base(n.target)))
		}
		if source == nil || source.kind == kindDir {
			return refuse("%q is a hard link to %q, which is no earlier file", name, n.target)
		}
		if source.layer != s.layer {
			s.faults.LowerHardLinks = append(s.faults.LowerHardLinks, Link{name, n.target, int(s.layer) + 1})
		}
		*n = *source
	}
	dirName, file := path.Split(name)
	if s.lastDir == nil || dirName != s.lastName {
		s.lastName, s.lastDir = dirName, s.makeDir(s.throughOwnLinks(dirName))
	}
	siblings := s.lastDir.children
	switch n.kind {
	case kindWhiteout:
		delete(siblings, file)
		return nil
	case kindDir:
		if old := siblings[file]; old != nil && old.kind == kindDir {
			n.children = old.children
		} else {
			s.noteHidden(name, old)
			n.children = map[string]*node{}
		}
	}
	siblings[file] = n
	return nil
}

// throughOwnLinks follows a symlink of the same layer, as unpacking does. A lower
// layer's symlink is not followed: the directory replaces it.
func (s *stacker) throughOwnLinks(dir string) string {
	n := s.root
	for part := range strings.SplitSeq(strings.Trim(dir, "/"), "/") {
		if n = n.children[part]; n == nil {
			break
		}
		if n.kind == kindSymlink && n.layer == s.layer {
			if resolved, err := tree.Resolve(s, dir); err == nil && strings.Count(resolved, "/") <= maxDepth {
				return resolved
			}
		}
	}
	return dir
}

// makeDir leaves an existing directory its metadata, so that a layer that omits
// its parents, as ostree's do, cannot loosen them.
func (s *stacker) makeDir(name string) *node {
	dir, end := s.root, -1
	for part := range strings.SplitSeq(name, "/") {
		if end += 1 + len(part); part == "" {
			continue
		}
		next := dir.children[part]
		if next == nil || next.kind != kindDir {
			s.noteHidden(name[:end], next)
			next = newDir()
			dir.children[part] = next
			s.paths++
		}
		dir = next
	}
	return dir
}

// Node implements tree.Memory.
func (ix *Index) Node(name string) (tree.Node, bool) {
	n := ix.root.find(name)
	if n == nil {
		return tree.Node{}, false
	}
	out := tree.Node{Type: tree.TypeOther, Mode: uint32(n.mode), UID: int(n.uid), GID: int(n.gid)}
	switch n.kind {
	case kindFile:
		out.Type, out.Size = layers.TypeFile, n.size
	case kindDir:
		out.Type = layers.TypeDir
	case kindSymlink:
		out.Type, out.Target = layers.TypeSymlink, n.target
	}
	if len(n.xattrs) > 0 {
		out.Xattrs = map[string]string{}
		for pair := range slices.Chunk(n.xattrs, 2) {
			out.Xattrs[pair[0]] = pair[1]
		}
	}
	return out, true
}

// Names implements tree.Memory.
func (ix *Index) Names(dir string) []string {
	n := ix.root.find(dir)
	if n == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(n.children))
}

// Lstat implements tree.FS.
func (ix *Index) Lstat(name string) (tree.Node, error) { return tree.Found(ix.Node(name)) }

// List implements tree.FS.
func (ix *Index) List(dir string) ([]string, error) { return ix.Names(dir), nil }
