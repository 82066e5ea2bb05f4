package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/containers/image/v5/manifest"
	"github.com/containers/image/v5/types"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// Instance is one Linux image of an index.
type Instance struct {
	Digest   digest.Digest
	Platform v1.Platform
}

// PlatformName has the form OS/ARCH[/VARIANT].
func PlatformName(p v1.Platform) string { return path.Join(p.OS, p.Architecture, p.Variant) }

// choose returns the instance that sys asks for.
func (img *Image) choose(sys *types.SystemContext) (digest.Digest, error) {
	index, err := manifest.ListFromBlob(img.index, img.indexType)
	if err != nil {
		return "", fmt.Errorf("the index is damaged: %w", err)
	}
	instance, err := index.ChooseInstance(sys)
	if err == nil {
		return instance, nil
	}
	all := img.Instances()
	if img.opts.AnyPlatform && img.opts.Platform == "" && len(all) > 0 {
		return all[0].Digest, nil
	}
	var names []string
	for _, other := range all {
		names = append(names, PlatformName(other.Platform))
	}
	return "", errdefs.Errorf(errdefs.BadInput, "%w: choose another platform, of %q", err, names)
}

// Instances lists the index's images in its order, one for each platform. That
// leaves out attestations, and copies in another compression.
func (img *Image) Instances() []Instance {
	var index v1.Index
	// Docker's list has the same fields. With no index there is nothing to list.
	_ = json.Unmarshal(img.index, &index)
	var all []Instance
	for _, listed := range index.Manifests {
		if listed.Platform != nil && listed.Platform.OS == "linux" &&
			!slices.ContainsFunc(all, func(seen Instance) bool { return PlatformName(seen.Platform) == PlatformName(*listed.Platform) }) {
			all = append(all, Instance{listed.Digest, *listed.Platform})
		}
	}
	return all
}

// Wanted returns the instances that Options.Platform lists, or all if it is
// empty, in the index's order. It returns none where img is the only one wanted.
func (img *Image) Wanted() ([]Instance, error) {
	all, names := img.Instances(), strings.Split(img.opts.Platform, ",")
	if len(names) == 1 {
		// A container store holds one platform, whatever its index lists.
		if names[0] != "" || img.Ref.Transport == Storage {
			return nil, nil
		}
		return all, nil
	}
	picked := map[digest.Digest]bool{}
	for _, name := range names {
		i := slices.IndexFunc(all, func(instance Instance) bool {
			p := instance.Platform
			return name == PlatformName(p) || name == p.OS+"/"+p.Architecture
		})
		if i < 0 {
			return nil, errdefs.Mark(ErrPlatformNotListed, errdefs.Errorf(errdefs.BadInput, "%s has no index that lists %q", img.Ref, name))
		}
		picked[all[i].Digest] = true
	}
	return slices.DeleteFunc(all, func(instance Instance) bool { return !picked[instance.Digest] }), nil
}

// Sibling opens another image of the same index, even if the tag has moved since.
// It shares img's connection, so only img is closed.
func (img *Image) Sibling(ctx context.Context, instance Instance) (*Image, error) {
	other := *img
	err := img.fetch(ctx, func(ctx context.Context, from *connection, _ *Watch) error {
		return other.readInstance(ctx, from, instance.Digest)
	})
	if err != nil {
		return nil, fmt.Errorf("open %s for %s: %w", img.Ref, PlatformName(instance.Platform), err)
	}
	return &other, nil
}

// Stored is a manifest or an index, byte for byte.
type Stored struct {
	Digest digest.Digest
	Data   []byte
	// Blobs are the config and then the layers. An index has none.
	Blobs []v1.Descriptor
}

// Manifests returns what Ref names and, if that is an index, then all that it
// lists: attestations and other systems' images too.
func (img *Image) Manifests(ctx context.Context) ([]Stored, error) {
	read := func(sum digest.Digest) (Stored, error) {
		stored := Stored{Digest: sum}
		err := img.fetch(ctx, func(ctx context.Context, from *connection, _ *Watch) (err error) {
			stored.Data, _, err = from.readManifest(ctx, sum)
			return err
		})
		return stored, err
	}
	top, err := read(img.signed[0])
	if err != nil {
		return nil, err
	}
	if img.IndexDigest == "" {
		top.Blobs, err = blobsOf(top.Data)
		return []Stored{top}, err
	}
	var index v1.Index
	if err := json.Unmarshal(top.Data, &index); err != nil {
		return nil, fmt.Errorf("the index of %s is damaged: %w", img.Ref, err)
	}
	all := []Stored{top}
	for _, listed := range index.Manifests {
		if slices.ContainsFunc(all, func(known Stored) bool { return known.Digest == listed.Digest }) {
			continue
		}
		instance, err := read(listed.Digest)
		if err == nil {
			instance.Blobs, err = blobsOf(instance.Data)
		}
		if err != nil {
			return nil, fmt.Errorf("the manifest %s of %s: %w", listed.Digest, img.Ref, err)
		}
		all = append(all, instance)
	}
	return all, nil
}

func blobsOf(data []byte) ([]v1.Descriptor, error) {
	var m v1.Manifest
	if err := json.Unmarshal(data, &m); err != nil {
		return nil, err
	}
	if m.Config.Digest == "" {
		return nil, errdefs.Errorf(errdefs.BadInput, "it has no config, as an index within an index: name one of the images by its digest")
	}
	blobs := append([]v1.Descriptor{m.Config}, m.Layers...)
	for i := range blobs {
		if err := normalize(&blobs[i]); err != nil {
			return nil, err
		}
	}
	return blobs, nil
}
