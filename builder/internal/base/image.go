package base

import (
	"context"
	"io"

	"github.com/hostlayer/hostlayer/internal/registry"
)

// Open indexes img.Manifest.Layers, and writes nothing. ctx and img must outlive
// the Index, which reads through them.
func Open(ctx context.Context, img *registry.Image, opts Options) (*Index, error) {
	all := make([]int, len(img.Manifest.Layers))
	for i := range all {
		all[i] = i
	}
	return OpenLayers(ctx, img, all, opts)
}

// OpenCached is Open for an image that may turn out unwanted or untrusted. It makes
// no request and says nothing, and returns nil where that is not enough.
func OpenCached(ctx context.Context, img *registry.Image, opts Options) *Index {
	ix, err := Open(ctx, img, Options{Cache: opts.Cache, Memory: opts.Memory, cachedOnly: true})
	if err != nil {
		return nil
	}
	ix.opts = opts
	ix.seed() // Every build asks for it.
	return ix
}

// OpenLayers is Open for the numbered layers alone.
func OpenLayers(ctx context.Context, img *registry.Image, layers []int, opts Options) (*Index, error) {
	diffIDs := img.Config.RootFS.DiffIDs
	if len(diffIDs) < len(img.Manifest.Layers) {
		return nil, refuse("the base has %d layers, and its config lists %d", len(img.Manifest.Layers), len(diffIDs))
	}
	blobs := make([]blob, len(layers))
	for place, i := range layers {
		blobs[place] = blob{img.Manifest.Layers[i].Digest, diffIDs[i], func(ctx context.Context, use func(io.Reader) error) error {
			return img.ReadLayer(ctx, i, use)
		}}
	}
	return open(ctx, blobs, opts)
}
