package review

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/delta"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// FindDeltas notes the deltas that are published beside to, which is stored at ref. It reads none of them.
func FindDeltas(ctx context.Context, from, to []*Image, ref registry.Ref, opts registry.Options) {
	for _, img := range to {
		// A host looks for deltas only where it lacks a layer that may have one.
		if !slices.ContainsFunc(img.layers, func(l Layer) bool {
			return l.Size >= delta.MinLayer && !slices.ContainsFunc(from, func(former *Image) bool { return former.has(l.diffID) })
		}) {
			continue
		}
		list, err := delta.Find(ctx, ref, img.Digest, opts)
		if err != nil {
			opts.Log.Warnf("the deltas of %s cannot be read, so the download is that of whole layers: %v", ref, err)
			continue
		}
		img.deltas = list.Deltas
		list.Close()
	}
}

func (img *Image) has(diffID digest.Digest) bool {
	return slices.ContainsFunc(img.layers, func(l Layer) bool { return l.diffID == diffID })
}

// download goes by diff ID, and chooses deltas, as a host does.
func download(from, to *Image) (d Download) {
	counted := map[digest.Digest]bool{}
	for _, layer := range to.layers {
		if from.has(layer.diffID) || counted[layer.diffID] {
			continue
		}
		size := layer.Size
		if best, found := delta.Best(to.deltas, layer.diffID, size, from.has); found {
			size = best.Size
		}
		counted[layer.diffID] = true
		d.Bytes, d.Saved, d.Layers = d.Bytes+size, d.Saved+layer.Size-size, d.Layers+1
	}
	return d
}
