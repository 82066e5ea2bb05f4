package store

import (
	"github.com/hostlayer/hostlayer/layers"
)

const (
	block = 4096
	// Beside each layer the library keeps four directories, two links, its tar
	// headers and a line in its index, and we keep a marker.
	layerInodes = 8
	layerBytes  = 8 * block
	// headerBytes is an entry's share of the kept tar headers, which are compressed.
	headerBytes = 128
	// inodeBytes is what an inode costs where it is allocated on demand, as on xfs.
	inodeBytes = 512
	// An empty store has its directories, locks and probes of the kernel.
	emptyInodes = 48
	// The index is written anew beside the old one. It lists the layers of up to
	// three images that are like the wanted one.
	indexBytes = 3 * 512
)

// Needs returns what pulling the layers that are missing would take.
func (s *Store) Needs(wanted []Layer) layers.Usage {
	var total layers.Usage
	missing := s.Missing(wanted)
	for _, layer := range missing {
		size := layer.Needs
		total.Inodes += size.Inodes + layerInodes
		total.Bytes += size.Bytes + layerBytes + size.Entries*headerBytes + size.Inodes*inodeBytes
	}
	if len(missing) == 0 {
		return total
	}
	if !exists(s.path(driver)) {
		total = total.Plus(layers.Usage{Bytes: emptyInodes * block, Inodes: emptyInodes})
	}
	return total.Plus(layers.Usage{Bytes: block + int64(len(wanted))*indexBytes, Inodes: 1})
}

// Missing returns the layers that a pull would fetch.
func (s *Store) Missing(wanted []Layer) []Layer {
	var missing []Layer
	for _, layer := range wanted {
		if !s.Has(layer.DiffID) {
			missing = append(missing, layer)
		}
	}
	return missing
}
