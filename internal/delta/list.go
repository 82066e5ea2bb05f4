package delta

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/registry"
)

// MinLayer is the stored size below which a layer has no delta. Looking for one would cost about as much as it saves.
const MinLayer = 32 << 10

// Folder holds the deltas in a layout or a dir. Listed beside an only image, they would keep tools from finding it.
const Folder = "deltas"

// The annotations of a delta. Another format would have other names.
const (
	annotationLayer   = "io.hostlayer.delta.layer"
	annotationSources = "io.hostlayer.delta.sources"
)

// Delta is a blob that gives a layer to a host that has other layers.
type Delta struct {
	Digest digest.Digest
	Size   int64
	// Layer and Sources are diff IDs.
	Layer   digest.Digest
	Sources []digest.Digest
}

// Descriptor lists the delta in a manifest. It has a layer's media type, since some registries refuse unknown ones.
func (d Delta) Descriptor() v1.Descriptor {
	var sources []string
	for _, source := range d.Sources {
		sources = append(sources, source.String())
	}
	return v1.Descriptor{MediaType: v1.MediaTypeImageLayerZstd, Digest: d.Digest, Size: d.Size, Annotations: map[string]string{
		annotationLayer: d.Layer.String(), annotationSources: strings.Join(sources, ","),
	}}
}

// Listed returns the deltas of a manifest, but for those that it cannot read.
func Listed(manifest v1.Manifest) (all []Delta) {
	invalid := func(id digest.Digest) bool { return id.Validate() != nil || id.Algorithm() != digest.SHA256 }
	for _, blob := range manifest.Layers {
		d := Delta{Digest: blob.Digest, Size: blob.Size, Layer: digest.Digest(blob.Annotations[annotationLayer])}
		for source := range strings.SplitSeq(blob.Annotations[annotationSources], ",") {
			d.Sources = append(d.Sources, digest.Digest(source))
		}
		if !invalid(d.Layer) && !slices.ContainsFunc(d.Sources, invalid) {
			all = append(all, d)
		}
	}
	return all
}

// Best returns the smallest delta that gives a layer from those that a host has, if it is smaller than the stored layer.
func Best(all []Delta, layer digest.Digest, stored int64, has func(digest.Digest) bool) (best Delta, found bool) {
	for _, d := range all {
		if d.Layer == layer && d.Size < stored && !slices.ContainsFunc(d.Sources, func(id digest.Digest) bool { return !has(id) }) {
			best, found, stored = d, true, d.Size
		}
	}
	return best, found
}

// Place returns where the deltas are of the platform's manifest with that digest, for
// an image at ref. It returns false for a kind of place that holds none.
func Place(ref registry.Ref, manifest digest.Digest) (registry.Ref, bool) {
	name := manifest.Algorithm().String() + "-" + manifest.Encoded()
	switch ref.Transport {
	case registry.Docker:
		return registry.Ref{Transport: registry.Docker, Name: ref.Name, Tag: name + ".delta"}, true
	case registry.Layout, registry.Dir:
		return registry.Ref{Transport: registry.Dir, Name: filepath.Join(ref.Name, Folder, name)}, true
	}
	return registry.Ref{}, false
}

// List is the deltas that are published beside an image.
type List struct {
	Deltas []Delta
	// At is their place.
	At     registry.Ref
	holder *registry.Image
}

// Find returns an empty list where there are no deltas. The caller closes it.
func Find(ctx context.Context, ref registry.Ref, manifest digest.Digest, opts registry.Options) (*List, error) {
	at, ok := Place(ref, manifest)
	if !ok {
		return &List{}, nil
	}
	opts.Platform, opts.Unsigned = "", true
	holder, err := registry.Open(ctx, at, opts)
	if registry.IsAbsent(err) {
		return &List{}, nil
	} else if err != nil {
		return nil, err
	}
	return &List{Deltas: Listed(holder.Manifest), At: at, holder: holder}, nil
}

// KeepFor drops the deltas that no host would choose for that image, and reports whether there were any.
func (l *List) KeepFor(manifest v1.Manifest, config v1.Image) (dropped bool) {
	listed := len(l.Deltas)
	l.Deltas = slices.DeleteFunc(l.Deltas, func(d Delta) bool {
		i := slices.Index(config.RootFS.DiffIDs, d.Layer)
		return i < 0 || d.Size >= manifest.Layers[i].Size
	})
	return len(l.Deltas) < listed
}

// Read gives use the stored bytes of a delta, as registry.Image.ReadBlob does.
func (l *List) Read(ctx context.Context, d Delta, use func(io.Reader) error) error {
	return l.holder.ReadStored(ctx, d.Descriptor(), use)
}

// Close releases the connection.
func (l *List) Close() {
	if l.holder != nil {
		_ = l.holder.Close()
	}
}
