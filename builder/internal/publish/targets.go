package publish

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/containers/image/v5/docker"
	"github.com/containers/image/v5/pkg/blobinfocache/memory"
	"github.com/containers/image/v5/pkg/blobinfocache/none"
	"github.com/containers/image/v5/types"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/sign"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// Signing says how to sign. Its zero value leaves an image unsigned.
type Signing struct {
	Key *sign.Key
	// Identity is the name that the signatures claim, by default each destination's own.
	Identity string
}

// Targets are the places to which one image will be written.
type Targets struct {
	all []*destination
	key *sign.Key
}

type destination struct {
	to   registry.Ref
	opts registry.Options
	// identity and signatures are empty for an unsigned image.
	identity   string
	signatures []sign.Signature
	// verified has the files of a local place that were found to match their digests.
	verified map[digest.Digest]fs.FileInfo
	ready    sync.WaitGroup
	// conn and previous are nil where they could not be had.
	conn     types.ImageDestination
	previous map[digest.Digest]bool
}

// NewTargets refuses, before any work, a place that cannot take the image or its
// signature. It makes no request. A place that is named twice counts once.
func NewTargets(names []string, signing Signing, opts registry.Options) (*Targets, error) {
	if len(names) == 0 {
		return nil, errdefs.Errorf(errdefs.BadInput, "there is no destination")
	}
	t := &Targets{key: signing.Key}
	var errs []error
	for _, name := range names {
		to, err := registry.Parse(name)
		if err != nil || slices.Contains(t.Refs(), to) {
			errs = append(errs, err)
			continue
		}
		d := &destination{to: to, opts: opts}
		if signing.Key != nil {
			d.identity, err = identityFor(to, signing.Identity)
		}
		t.all, errs = append(t.all, d), append(errs, checkDestination(to, opts), err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return t, nil
}

// Refs lists the places in the order in which they were named.
func (t *Targets) Refs() (refs []registry.Ref) {
	for _, d := range t.all {
		refs = append(refs, d.to)
	}
	return refs
}

// Pinned lists the references by digest. Tags of one repository share theirs.
func (t *Targets) Pinned(sum digest.Digest) (names []string) {
	for _, to := range t.Refs() {
		if name := to.Pinned(sum); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// HasStore reports whether a place is a container store, which takes one platform.
func (t *Targets) HasStore() bool {
	return slices.ContainsFunc(t.Refs(), func(to registry.Ref) bool { return to.Transport == registry.Storage })
}

// Preconnect connects to the registries and reads their tags while the image is
// still being made. It writes nothing, and leaves any failure for the push to meet.
// stop drops the connections that no push has taken.
func (t *Targets) Preconnect(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	for _, d := range t.all {
		if opts := d.opts; d.to.Remote() {
			opts.Attempts = 1
			d.ready.Go(func() { d.conn, _ = connect(ctx, d.to, opts) })
			d.ready.Go(func() { d.previous = previousBlobs(ctx, d.to, opts) })
		}
	}
	return func() {
		cancel()
		for _, d := range t.all {
			if conn := d.take(); conn != nil {
				_ = conn.Close()
			}
		}
	}
}

func (d *destination) take() (conn types.ImageDestination) {
	d.ready.Wait()
	conn, d.conn = d.conn, nil
	return conn
}

// connect makes the first request, since a destination remembers for good how
// that one failed and must then be made anew.
func connect(ctx context.Context, to registry.Ref, opts registry.Options) (types.ImageDestination, error) {
	sys, err := opts.System(to)
	if err != nil {
		return nil, err
	}
	reference, err := to.Reference()
	if err != nil {
		return nil, err
	}
	var conn types.ImageDestination
	err = opts.Retry(ctx, to, func(ctx context.Context, _ *registry.Watch) (err error) {
		if conn, err = reference.NewImageDestination(ctx, sys); err != nil || !to.Remote() {
			return err
		}
		if _, _, err = conn.TryReusingBlob(ctx, blobInfo(v1.DescriptorEmptyJSON), none.NoCache, false); err != nil {
			_ = conn.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// ownManifest reads a manifest from the registry that a push would write to.
func ownManifest(ctx context.Context, ref registry.Ref, opts registry.Options) (manifest v1.Manifest, err error) {
	sys, err := opts.Unmirrored(ref)
	if err != nil {
		return manifest, err
	}
	reference, err := ref.Reference()
	if err != nil {
		return manifest, err
	}
	err = opts.Retry(ctx, ref, func(ctx context.Context, _ *registry.Watch) error {
		source, err := reference.NewImageSource(ctx, sys)
		if err != nil {
			return err
		}
		defer source.Close() //nolint:errcheck // only read
		data, _, err := source.GetManifest(ctx, nil)
		if err != nil {
			return err
		}
		return json.Unmarshal(data, &manifest)
	})
	return manifest, err
}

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
func mountHints(r *image.Release) types.BlobInfoCache {
	cache := memory.New()
	for _, blob := range slices.Concat(append(slices.Collect(maps.Values(r.Deltas)), r.Contents)...) {
		recordCompressor(cache, blob.Descriptor)
		if from := blob.From; from.Remote() {
			host, _, _ := strings.Cut(from.Name, "/")
			cache.RecordKnownLocation(docker.Transport, types.BICTransportScope{Opaque: host}, blob.Digest, types.BICLocationReference{Opaque: from.Name})
		}
	}
	return cache
}

// recordCompressor makes a blob a candidate for mounting: the library passes over
// one whose compression it does not know. The method takes an internal type,
// hence the reflection.
func recordCompressor(cache types.BlobInfoCache, layer v1.Descriptor) {
	compressor := "uncompressed"
	for _, known := range []string{"gzip", "zstd"} {
		if strings.HasSuffix(layer.MediaType, known) {
			compressor = known
		}
	}
	record := reflect.ValueOf(cache).MethodByName("RecordDigestCompressorData")
	data := reflect.New(record.Type().In(1)).Elem()
	data.FieldByName("BaseVariantCompressor").SetString(compressor)
	data.FieldByName("SpecificVariantCompressor").SetString("unknown")
	record.Call([]reflect.Value{reflect.ValueOf(layer.Digest), data})
}
