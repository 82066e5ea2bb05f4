package publish

import (
	"context"
	"reflect"
	"strings"

	"github.com/containers/image/v5/docker"
	"github.com/containers/image/v5/pkg/blobinfocache/memory"
	"github.com/containers/image/v5/types"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/registry"
)

// previousBlobs returns the blobs of the image that the tag names now, which
// saves asking for each. Any failure only costs that saving.
func previousBlobs(ctx context.Context, to registry.Ref, opts registry.Options) map[digest.Digest]bool {
	previous, err := ownManifest(ctx, to, opts)
	if err != nil {
		return nil
	}
	blobs := map[digest.Digest]bool{}
	for _, blob := range append(previous.Layers, previous.Config) {
		blobs[blob.Digest] = true
	}
	return blobs
}

// mountHints tells the library which repositories have the image's layers, so
// that within one registry it mounts them and uploads none.
func (r *Release) mountHints() types.BlobInfoCache {
	cache := memory.New()
	hint := func(from registry.Ref, layer v1.Descriptor) {
		if from.Remote() {
			host, _, _ := strings.Cut(from.Name, "/")
			cache.RecordKnownLocation(docker.Transport, types.BICTransportScope{Opaque: host}, layer.Digest, types.BICLocationReference{Opaque: from.Name})
			recordCompressor(cache, layer)
		}
	}
	for _, img := range r.images {
		for _, layer := range img.base.Image.Manifest.Layers {
			hint(img.base.Image.Ref, layer)
		}
		for _, layer := range img.Added {
			hint(layer.alsoIn, layer.descriptor())
		}
	}
	return cache
}

// recordCompressor makes a blob a candidate for mounting: the library passes over
// one whose compression it does not know. The method takes an internal type,
// hence the reflection.
func recordCompressor(cache types.BlobInfoCache, layer v1.Descriptor) {
	compressor := "uncompressed"
	if _, suffix, ok := strings.Cut(layer.MediaType, "+"); ok {
		compressor = suffix
	}
	record := reflect.ValueOf(cache).MethodByName("RecordDigestCompressorData")
	data := reflect.New(record.Type().In(1)).Elem()
	data.FieldByName("BaseVariantCompressor").SetString(compressor)
	data.FieldByName("SpecificVariantCompressor").SetString("unknown")
	record.Call([]reflect.Value{reflect.ValueOf(layer.Digest), data})
}
