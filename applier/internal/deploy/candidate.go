package deploy

import (
	"context"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/sysroot"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/layers"
)

// Candidate is an image that another tool is to pull on a running host. It has
// passed the checks of a native update that need no layer.
type Candidate struct {
	*registry.Image
	// Needs is nil for a foreign image, whose sizes in Unpacked are estimates.
	Needs *layers.Needs
	// Unpacked is keyed by diff ID.
	Unpacked map[digest.Digest]layers.LayerNeeds
}

// OpenCandidate checks digest, signature policy, platform and declared sizes. The caller closes the image.
func OpenCandidate(ctx context.Context, request Request, log *notice.Log) (*Candidate, error) {
	h := &Host{Root: &sysroot.Root{Live: true}, Log: log}
	src, err := h.open(ctx, &state{root: h.Root}, request)
	if err != nil {
		return nil, err
	}
	c := &Candidate{Image: src.Image, Needs: src.needs, Unpacked: map[digest.Digest]layers.LayerNeeds{}}
	for _, layer := range src.layers {
		c.Unpacked[layer.DiffID] = layer.Needs
	}
	return c, nil
}
