package store

import (
	"os"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	// Beside each layer the library keeps four directories, two links and its tar
	// headers, and we keep an empty marker.
	layerInodes = 8
	layerBytes  = 6 * host.Block
	// headerBytes is an entry's share of the kept tar headers, which are compressed.
	headerBytes = 128
	// An empty store has its directories, locks and probes of the kernel.
	emptyInodes = 48
	// indexBytes is a layer's line in the library's index.
	indexBytes = 512
	// nameBytes is a layer's name in a directory.
	nameBytes = 76
)

// Needs returns what the layers that are missing would take, and the further
// bytes that pulling them takes for a while.
func (s *Store) Needs(wanted []backend.Layer) (kept layers.Usage, scratch int64) {
	missing := s.Missing(wanted)
	if len(missing) == 0 {
		return kept, 0
	}
	for _, layer := range missing {
		kept.Inodes += layer.Needs.Inodes + layerInodes
		kept.Bytes += layer.Needs.Bytes + layerBytes + tarball.Blocks(layer.Needs.Entries*headerBytes)
	}
	if made, _ := host.Exists(s.path(driver)); !made {
		kept = kept.Plus(host.BlockNeeds(emptyInodes))
	}
	stored, _ := s.List()
	// Past one block, a directory has an index, and leaves as little as half full.
	if names := int64(len(stored)+len(missing)+4) * nameBytes; names > host.Block {
		for _, dir := range []string{s.path(driver), s.path(markerDir), s.path(driver, "l"), s.path(indexDir)} {
			kept.Bytes += max(0, tarball.Blocks(host.Block+2*names)-sizeOf(dir))
		}
	}
	// The index is written anew beside the old one.
	index := sizeOf(s.path(indexDir, "layers.json"))
	scratch = tarball.Blocks(index + int64(len(missing))*indexBytes)
	kept.Bytes += scratch - tarball.Blocks(index)
	return kept, scratch
}

func sizeOf(name string) int64 {
	info, err := os.Lstat(name)
	if err != nil {
		return 0
	}
	return info.Size()
}

// Missing returns the layers that a pull would fetch.
func (s *Store) Missing(wanted []backend.Layer) []backend.Layer {
	var missing []backend.Layer
	for _, layer := range wanted {
		if !s.Has(layer.DiffID) {
			missing = append(missing, layer)
		}
	}
	return missing
}
