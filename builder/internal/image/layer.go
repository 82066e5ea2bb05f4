package image

import (
	"fmt"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/internal/parallel"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// Tree is a layer before it is packed.
type Tree struct {
	// Role is one of the Role constants of package layers.
	Role    string
	Configs []string
	Files   []tarball.File
}

// Layer is a packed layer that a build appends.
type Layer struct {
	Role    string
	Configs []string
	Blob
	// Load gives the compressed bytes. It is called only for a destination that lacks them.
	Load func() ([]byte, error)
	// AlsoIn, if set, is a repository from which the blob may be mounted.
	AlsoIn registry.Ref
}

// Blob is all that a manifest and a config say of a layer's bytes.
type Blob struct {
	Digest digest.Digest     `json:"digest"`
	DiffID digest.Digest     `json:"diffID"`
	Size   int64             `json:"size"`
	Needs  layers.LayerNeeds `json:"needs"`
}

// Describe returns the Blob of a packed layer.
func Describe(packed tarball.Layer) Blob {
	return Blob{packed.Digest, packed.DiffID, int64(len(packed.Blob)), packed.Needs}
}

// Loaded is a Layer.Load for bytes that are in memory.
func Loaded(data []byte) func() ([]byte, error) { return func() ([]byte, error) { return data, nil } }

// Pack compresses the trees in parallel, and keeps their order.
func Pack(trees []Tree) ([]Layer, error) {
	packed := make([]Layer, len(trees))
	var group errgroup.Group
	group.SetLimit(parallel.Workers())
	for i, tree := range trees {
		group.Go(func() error {
			layer, err := tarball.Pack(tree.Files)
			packed[i] = Layer{Role: tree.Role, Configs: tree.Configs, Blob: Describe(layer), Load: Loaded(layer.Blob)}
			if err != nil {
				return fmt.Errorf("%s: %w", packed[i].title(), err)
			}
			return nil
		})
	}
	return packed, group.Wait()
}

// Config is the value of the layer's layers.AnnotationConfig, or empty.
func (l Layer) Config() string { return strings.Join(l.Configs, ",") }

func (l Layer) title() string { return strings.TrimSpace(l.Role + " " + l.Config()) }

// Descriptor is how a manifest lists the layer.
func (l Layer) Descriptor() v1.Descriptor {
	annotations := map[string]string{layers.AnnotationRole: l.Role}
	if len(l.Configs) > 0 {
		annotations[layers.AnnotationConfig] = l.Config()
	}
	return v1.Descriptor{MediaType: v1.MediaTypeImageLayerGzip, Digest: l.Digest, Size: l.Size, Annotations: annotations}
}
