package image

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/layers"
)

// Release is all that a tag will name: one image, or an index with its images.
type Release struct {
	Manifest
	// Instances are the manifests that an index lists, each after those that it lists itself.
	Instances []Manifest
	// Contents has each layer and config once.
	Contents []Content
	// Deltas has those of each platform's manifest. They are written beside the release, and are no part of it.
	Deltas map[digest.Digest][]Content
	// Unpacked is the room that each layer of the first image takes in a container store.
	Unpacked []layers.LayerNeeds
}

// Manifest is the exact bytes of a manifest or an index.
type Manifest struct {
	Digest digest.Digest
	Data   []byte
}

// Content is a layer or a config, with a way to its bytes.
type Content struct {
	v1.Descriptor
	IsConfig bool
	// Read is called only for a destination that lacks the bytes.
	Read func(ctx context.Context, use func(io.Reader) error) error
	// From, if set, is where the blob is stored already, and may be mounted from.
	From registry.Ref
}

// InMemory returns the content whose bytes load gives.
func InMemory(descriptor v1.Descriptor, load func() ([]byte, error)) Content {
	return Content{Descriptor: descriptor, Read: func(_ context.Context, use func(io.Reader) error) error {
		data, err := load()
		if err != nil {
			return err
		}
		return use(bytes.NewReader(data))
	}}
}

// Add adds the contents that r lacks. Platforms share most layers that come from configs.
func (r *Release) Add(contents ...Content) {
	for _, content := range contents {
		if !slices.ContainsFunc(r.Contents, func(known Content) bool { return known.Digest == content.Digest }) {
			r.Contents = append(r.Contents, content)
		}
	}
}

// Release returns the release of img alone.
func (img *Image) Release() *Release {
	r := &Release{Manifest: Manifest{img.Digest, img.manifestJSON}, Unpacked: img.needs.Layers}
	if base := img.base.Image; base != nil {
		for i, layer := range base.Manifest.Layers {
			r.Add(Content{Descriptor: layer, From: base.Ref, Read: func(ctx context.Context, use func(io.Reader) error) error {
				return base.ReadBlob(ctx, i, use)
			}})
		}
	}
	for _, layer := range img.Added {
		added := InMemory(layer.Descriptor(), layer.Load)
		added.From = layer.AlsoIn
		r.Add(added)
	}
	config := InMemory(img.manifest.Config, Loaded(img.configJSON))
	config.IsConfig = true
	r.Add(config)
	return r
}

// Join returns the release of one image for each platform. Each keeps the digest that it has alone.
func Join(images []*Image) (*Release, error) {
	if len(images) == 1 {
		return images[0].Release(), nil
	}
	r := &Release{Unpacked: images[0].needs.Layers}
	index := v1.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageIndex, Annotations: map[string]string{}}
	for _, img := range images {
		alone := img.Release()
		r.Add(alone.Contents...)
		r.Instances = append(r.Instances, alone.Manifest)
		index.Manifests = append(index.Manifests, v1.Descriptor{
			MediaType: v1.MediaTypeImageManifest, Digest: img.Digest, Size: int64(len(img.manifestJSON)), Platform: &img.Platform,
		})
	}
	for _, key := range []string{v1.AnnotationBaseImageName, v1.AnnotationSource, v1.AnnotationRevision, v1.AnnotationCreated} {
		if value := images[0].manifest.Annotations[key]; value != "" {
			index.Annotations[key] = value
		}
	}
	data, err := json.Marshal(index)
	if err != nil {
		return nil, fmt.Errorf("write the index: %w", err)
	}
	r.Manifest = Manifest{digest.FromBytes(data), data}
	return r, nil
}

// Holder returns an image that only carries one layer through a registry.
func Holder(layer Layer, annotations map[string]string) (*Release, error) {
	// Some registries refuse an image with no platform.
	config := v1.Image{Platform: v1.Platform{OS: "unknown", Architecture: "unknown"}, RootFS: v1.RootFS{Type: "layers"}}
	img := &Image{Added: []Layer{layer}}
	if err := img.seal(extendConfig(config, img.Added, nil), []v1.Descriptor{layer.Descriptor()}, annotations); err != nil {
		return nil, err
	}
	return img.Release(), nil
}

// Attachment returns an image that has a signature or a delta in each layer, in
// cosign's form. The layers' bytes are the caller's to add.
func Attachment(attached []v1.Descriptor) (*Release, error) {
	config := v1.Image{RootFS: v1.RootFS{Type: "layers"}}
	for _, layer := range attached {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.Digest)
	}
	img := &Image{}
	if err := img.seal(config, attached, nil); err != nil {
		return nil, err
	}
	return img.Release(), nil
}
