package render

import (
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// noLayer is the rank of a directory that is only there to hold something else.
const noLayer = -1

// entry is one path that the rendered layers set.
type entry struct {
	layers.Entry
	data   []byte
	xattrs map[string]string
	// rank is the position of the config that owns the entry, or lastLayer, or noLayer.
	rank int
	at   problem.Place
	// node is the declaration, and nil for what is generated.
	node *spec.Node
	// source is the file whose bytes, mode and owner a hard link shares.
	source *entry
	// keeps is the base's file whose bytes come first.
	keeps string
	// empties is true for a directory that hides what the base has in it.
	empties bool
	// unlisted entries are in a layer, and recorded as account files.
	unlisted bool
	// unrecorded entries are in a layer and in no record.
	unrecorded bool
	// kept is how many of the first bytes of data are the base's.
	kept int
}

func entryOf(file tarball.File, rank int) *entry {
	return &entry{
		Entry: layers.Entry{Path: file.Path, Type: file.Type, Mode: file.Mode, UID: file.UID, GID: file.GID, Target: file.Target},
		data:  file.Data, xattrs: file.Xattrs, rank: rank,
	}
}

func absent(path string, rank int) *entry {
	return &entry{Entry: layers.Entry{Path: path, Type: layers.TypeAbsent}, rank: rank}
}

// inherit takes over the metadata of what the entry stands in for.
func (e *entry) inherit(node tree.Node) {
	e.Mode, e.UID, e.GID, e.xattrs = node.Mode, node.UID, node.GID, node.Xattrs
}

// inode returns the entry that has the bytes and the metadata.
func (e *entry) inode() *entry {
	if e.source != nil {
		return e.source
	}
	return e
}

func (e *entry) stat() tree.Node {
	e = e.inode()
	node := tree.Node{Type: e.Type, Mode: e.Mode, UID: e.UID, GID: e.GID, Size: int64(len(e.data)), Xattrs: e.xattrs}
	if e.Type == layers.TypeSymlink {
		node.Target = e.Target
	}
	return node
}
