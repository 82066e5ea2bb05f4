package publish

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	storagetypes "github.com/containers/storage/types"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// What a layout holds besides blobs, while it is written: its folders and their
// staged twins, and its index and version files.
const (
	layoutDirs  = 6
	layoutFiles = 2
)

func fileUsage(size int64) layers.Usage { return layers.Usage{Bytes: tarball.Blocks(size), Inodes: 1} }

func dirUsage(count int64) layers.Usage {
	return layers.Usage{Bytes: count * tarball.Blocks(1), Inodes: count}
}

// Needs returns what pushing r to that place will write on this machine.
func (r *Release) Needs(to registry.Ref, opts registry.Options) []space.Need {
	if to.Remote() {
		return nil
	}
	temp := cmp.Or(opts.TempDir, os.TempDir())
	files := fileUsage(int64(len(r.top))).Plus(dirUsage(layoutDirs + layoutFiles + int64(len(r.signatures))))
	for _, img := range r.images {
		if img.Digest != r.Digest {
			files = files.Plus(fileUsage(int64(len(img.manifestJSON))))
		}
	}
	for _, blob := range r.blobs() {
		if !holds(to, blob.Descriptor) {
			files = files.Plus(fileUsage(blob.Size))
		}
	}
	switch to.Transport {
	case registry.Archive:
		// Each file has a tar header, which is smaller than a block.
		archive := layers.Usage{Bytes: files.Bytes + tarball.Blocks(files.Inodes*512), Inodes: 2}
		return []space.Need{{Dir: temp, Usage: files}, {Dir: filepath.Dir(to.Name), Usage: archive}}
	case registry.Storage:
		var unpacked layers.Usage
		for _, layer := range r.images[0].needs.Layers {
			unpacked = unpacked.Plus(layer.Usage).Plus(dirUsage(layoutDirs))
		}
		return []space.Need{{Dir: temp, Usage: files}, {Dir: storeRoot(to.Name), Usage: unpacked}}
	}
	if index, err := os.Stat(filepath.Join(to.Name, "index.json")); err == nil {
		files = files.Plus(fileUsage(index.Size()))
	}
	return []space.Need{{Dir: to.Name, Usage: files}}
}

// storeRoot finds a store's folder without opening it, which would write there.
// A name may start with [DRIVER@ROOT+RUNROOT:OPTIONS].
func storeRoot(name string) string {
	if spec, ok := strings.CutPrefix(name, "["); ok {
		spec = spec[strings.IndexAny(spec+"/", "/"):]
		return spec[:strings.IndexAny(spec+"]", "+:]")]
	}
	// Settings that cannot be read are reported when the store is opened.
	defaults, _ := storagetypes.DefaultStoreOptions()
	return defaults.GraphRoot
}
