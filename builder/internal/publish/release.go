package publish

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/sign"
)

// Release is what a tag will name: one image, or an index of one for each platform.
type Release struct {
	Digest digest.Digest

	images []*Image
	// top is the manifest that has Digest.
	top []byte
	// signatures has one for each manifest, or none.
	signatures []sign.Signature
}

// alone returns the release of one platform.
func (img *Image) alone() *Release {
	return &Release{Digest: img.Digest, images: []*Image{img}, top: img.manifestJSON}
}

// Join returns the release of images. Each keeps the digest that it has alone.
func Join(images []*Image) (*Release, error) {
	if len(images) == 1 {
		return images[0].alone(), nil
	}
	index := v1.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageIndex, Annotations: map[string]string{}}
	for _, img := range images {
		index.Manifests = append(index.Manifests, v1.Descriptor{
			MediaType: v1.MediaTypeImageManifest, Digest: img.Digest, Size: int64(len(img.manifestJSON)), Platform: &img.Platform,
		})
	}
	for _, key := range []string{v1.AnnotationBaseImageName, v1.AnnotationSource, v1.AnnotationRevision, v1.AnnotationCreated} {
		if value := images[0].manifest.Annotations[key]; value != "" {
			index.Annotations[key] = value
		}
	}
	top, err := json.Marshal(index)
	if err != nil {
		return nil, fmt.Errorf("write the index: %w", err)
	}
	return &Release{Digest: digest.FromBytes(top), images: images, top: top}, nil
}

// Sign signs every manifest, since some tools check the index and some the
// platform's image. It writes nothing.
func (r *Release) Sign(key *sign.Key, identity string) error {
	manifests := []digest.Digest{r.Digest}
	for _, img := range r.images {
		manifests = append(manifests, img.Digest)
	}
	for _, manifest := range slices.Compact(manifests) {
		signature, err := key.Sign(identity, manifest)
		if err != nil {
			return err
		}
		r.signatures = append(r.signatures, signature)
	}
	return nil
}

// blobs lists each blob once. Platforms share most layers that come from configs.
func (r *Release) blobs() []blob {
	var all []blob
	for _, img := range r.images {
		all = append(all, img.blobs()...)
	}
	seen := map[digest.Digest]bool{}
	return slices.DeleteFunc(all, func(b blob) bool {
		repeated := seen[b.Digest]
		seen[b.Digest] = true
		return repeated
	})
}
