package render

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// assemble deals the entries out to layers, and adds the records.
func (r *renderer) assemble(maxLayers int) *Image {
	entries := r.view.sorted()
	for _, e := range entries {
		if e.Type == layers.TypeHardlink {
			r.settleLink(e)
			r.checkOstreeLink(e)
		}
	}
	shipped := newView(r.view.below)
	image := &Image{Tree: shipped}
	// Both have an element for each config, and one more for the last layer.
	files := make([][]tarball.File, r.lastLayer()+1)
	listed := make([][]layers.Entry, r.lastLayer()+1)
	for _, e := range entries {
		if layers.IsState(e.Path) {
			r.shipStateParents(shipped, e.Path)
			image.StateFiles = image.StateFiles.Plus(usage(e))
		}
		if file, ok := r.ship(e); ok {
			shipped.set(shippedEntry(e, file))
			e.Whiteout = e.Type == layers.TypeAbsent
			if e.rank != noLayer {
				files[e.rank] = append(files[e.rank], file)
			}
		}
		if e.rank != noLayer && !e.unlisted && !e.unrecorded {
			listed[e.rank] = append(listed[e.rank], describe(e))
		} else if e.unlisted {
			r.summary.AccountFiles = append(r.summary.AccountFiles, describe(e))
		}
	}

	addDocument := func(rank int, name string, data []byte) {
		file := tarball.Regular(name, 0o600, data)
		files[rank] = append(files[rank], file)
		if err := shipped.put(entryOf(file, rank)); err != nil {
			r.problems.Errorf(problem.Place{}, "the base leaves no place for hostlayer's records: %v", err)
		}
	}
	for rank, name := range r.spec.Configs {
		record := layers.Record{Format: layers.FormatVersion, Config: name, Paths: r.withStateParents(listed[rank])}
		addDocument(rank, layers.RecordPath(name), encode(record))
	}
	r.summary.Paths = r.withStateParents(listed[r.lastLayer()])
	addDocument(r.lastLayer(), layers.SummaryPath, encode(r.summary))

	start := 0
	for _, end := range layerEnds(r.spec.Configs, maxLayers) {
		own := slices.Concat(files[start:end]...)
		image.Configs = append(image.Configs, Layer{Configs: r.spec.Configs[start:end:end], Files: tarball.WithParents(own, shipped)})
		start = end
	}
	image.Summary = tarball.WithParents(files[r.lastLayer()], shipped)
	if r.ostree {
		for _, layer := range image.Configs {
			tarball.ForOstree(layer.Files)
		}
		tarball.ForOstree(image.Summary)
	}
	return image
}

// ship returns the entry as a layer holds it. An absence needs no whiteout
// where the base has nothing to remove.
func (r *renderer) ship(e *entry) (tarball.File, bool) {
	file := tarball.File{Path: e.ShipPath(), Type: e.Type, Mode: e.Mode, UID: e.UID, GID: e.GID, Data: e.data, Target: e.Target, Xattrs: e.xattrs}
	switch e.Type {
	case layers.TypeHardlink:
		file.Target, file.Data = e.source.ShipPath(), nil
	case layers.TypeAbsent:
		parent, ok := r.view.Node(path.Dir(e.Path))
		return file, ok && parent.Type == layers.TypeDir && exists(r.view.below, file.Path)
	}
	return file, true
}

func shippedEntry(e *entry, file tarball.File) *entry {
	shipped := entryOf(file, e.rank)
	shipped.source = e.source
	return shipped
}

// shipStateParents mirrors the directories above a state file below StateDir.
func (r *renderer) shipStateParents(shipped *view, name string) {
	if !exists(shipped, layers.StateDir) {
		// A base that has no place for it is reported with the records.
		_ = shipped.put(entryOf(tarball.Dir(layers.StateDir, 0o700), noLayer))
	}
	for dir := path.Dir(name); dir != "/" && shipped.entries[layers.StateDir+dir] == nil; dir = path.Dir(dir) {
		node, _ := r.view.Node(dir)
		parent := entryOf(tarball.Dir(layers.StateDir+dir, 0), noLayer)
		parent.inherit(node)
		shipped.set(parent)
	}
}

// withStateParents adds the undeclared directories above state files, which a
// host may have to make.
func (r *renderer) withStateParents(listed []layers.Entry) []layers.Entry {
	have := make(map[string]bool, len(listed))
	for _, e := range listed {
		have[e.Path] = true
	}
	all := append([]layers.Entry{}, listed...)
	for _, e := range listed {
		for dir := path.Dir(e.Path); layers.IsState(dir) && !have[dir]; dir = path.Dir(dir) {
			have[dir] = true
			if parent := r.view.entries[dir]; parent == nil {
				all = append(all, impliedDir(r.view, dir))
			} else if parent.Implied {
				all = append(all, parent.Entry)
			}
		}
	}
	slices.SortFunc(all, func(a, b layers.Entry) int { return strings.Compare(a.Path, b.Path) })
	return all
}

func impliedDir(fsys tree.Memory, dir string) layers.Entry {
	node, _ := fsys.Node(dir)
	return layers.Entry{Path: dir, Type: layers.TypeDir, Mode: node.Mode, UID: node.UID, GID: node.GID, Implied: true}
}

func describe(e *entry) layers.Entry {
	described := e.Entry
	if e.Type == layers.TypeFile || e.Type == layers.TypeHardlink {
		sum := sha256.Sum256(e.data)
		described.Size, described.SHA256 = int64(len(e.data)), hex.EncodeToString(sum[:])
	}
	return described
}

// usage counts a hard link as a copy, and a block for each directory and symlink.
func usage(e *entry) layers.Usage {
	size := int64(len(e.data))
	if e.Type == layers.TypeDir || e.Type == layers.TypeSymlink {
		size = 1
	}
	return layers.Usage{Bytes: tarball.Blocks(size), Inodes: 1}
}

func encode[T layers.Record | layers.Summary](document T) []byte {
	// Structs of strings and numbers always marshal.
	data, _ := json.Marshal(document)
	return append(data, '\n')
}

// layerEnds cuts the configs into at most limit runs, and returns where each
// ends. The cuts go before the names with the lowest hashes, so that adding or
// removing a config moves one cut at most, and the other layers stay.
func layerEnds(configs []string, limit int) []int {
	if len(configs) == 0 {
		return nil
	}
	var ends []int
	for i := 1; i < len(configs); i++ {
		ends = append(ends, i)
	}
	if limit > 0 && len(configs) > limit {
		hashes := make([][sha256.Size]byte, len(configs))
		for i, name := range configs {
			hashes[i] = sha256.Sum256([]byte(name))
		}
		slices.SortFunc(ends, func(a, b int) int { return bytes.Compare(hashes[a][:], hashes[b][:]) })
		ends = ends[:limit-1]
		slices.Sort(ends)
	}
	return append(ends, len(configs))
}
