package publish

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containers/image/v5/docker"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

const (
	// annotationSum is the checksum of the Blob that an entry holds.
	annotationSum = "io.hostlayer.cache.sum"
	// maxTag is what registries allow. It cuts only names with a SHA-512.
	maxTag = 128
)

// CacheRepo is a cache in a registry. Each entry is an ordinary image of one
// layer, which every registry takes and every retention rule understands.
type CacheRepo struct {
	ref  registry.Ref
	opts registry.Options
	// unreadable is set by the first failure, so that a base of many layers meets it once.
	unreadable atomic.Bool
}

// NewCacheRepo checks the name, and makes no request. It returns nil for an empty name.
func NewCacheRepo(name string, opts registry.Options) (*CacheRepo, error) {
	if name == "" {
		return nil, nil
	}
	ref, err := registry.Parse(name)
	if err != nil || !ref.Remote() || ref.Digest != "" || strings.HasSuffix(name, ":"+ref.Tag) {
		return nil, errdefs.Errorf(errdefs.BadInput, "--cache-repo is %q: give a repository of a registry with no tag, like registry.example.com/os/cache", name)
	}
	// A build does without its cache sooner than it waits for it.
	opts.Platform, opts.Attempts, opts.Backoff, opts.Stall = "", 2, time.Second/4, 15*time.Second
	if _, err := opts.System(ref); err != nil {
		return nil, fmt.Errorf("--cache-repo: %w", err)
	}
	return &CacheRepo{ref: ref, opts: opts}, nil
}

func (r *CacheRepo) entry(tag string) registry.Ref {
	ref := r.ref
	ref.Tag = tag[:min(len(tag), maxTag)]
	return ref
}

// open returns an image of one layer, or fs.ErrNotExist.
func (r *CacheRepo) open(ctx context.Context, tag string) (*registry.Image, error) {
	if r.unreadable.Load() {
		return nil, fs.ErrNotExist
	}
	entry, err := registry.Open(ctx, r.entry(tag), r.opts)
	switch {
	case registry.IsAbsent(err), registry.IsUnreachable(err) && r.unreadable.Swap(true):
		return nil, fs.ErrNotExist
	case err != nil:
		return nil, err
	case len(entry.Manifest.Layers) != 1:
		_ = entry.Close()
		return nil, fmt.Errorf("%s is no cache entry", entry.Ref)
	}
	return entry, nil
}

func (r *CacheRepo) has(ctx context.Context, tag string) bool {
	ref := r.entry(tag)
	return !r.unreadable.Load() && r.opts.Retry(ctx, ref, func(ctx context.Context, _ *registry.Watch) error {
		sys, err := r.opts.System(ref)
		if err != nil {
			return err
		}
		reference, err := ref.Reference()
		if err == nil {
			_, err = docker.GetDigest(ctx, sys, reference)
		}
		return err
	}) == nil
}

func (r *CacheRepo) put(ctx context.Context, tag string, layer Layer) error {
	// Some registries refuse an image with no platform.
	config := v1.Image{Platform: v1.Platform{OS: "unknown", Architecture: "unknown"}, RootFS: v1.RootFS{Type: "layers"}}
	img := &Image{Added: []Layer{layer}, base: Base{Image: &registry.Image{}}}
	annotations := map[string]string{annotationSum: layer.checksum().String()}
	if err := img.seal(extendConfig(config, img.Added, nil), []v1.Descriptor{layer.descriptor()}, annotations); err != nil {
		return err
	}
	return img.Push(ctx, r.entry(tag), r.opts)
}

func indexTag(name string) string { return string(cache.Index) + "-" + name }

// Get returns a base layer's index, of at most most bytes, or fs.ErrNotExist.
func (r *CacheRepo) Get(ctx context.Context, name string, most int64) (data []byte, err error) {
	entry, err := r.open(ctx, indexTag(name))
	if err != nil {
		return nil, err
	}
	defer entry.Close() //nolint:errcheck // only read
	err = entry.ReadLayer(ctx, 0, func(stream io.Reader) error {
		archive := tar.NewReader(stream)
		head, err := archive.Next()
		if err != nil {
			return fmt.Errorf("it holds no index: %w", err)
		}
		if head.Size > most {
			return fmt.Errorf("it holds %d bytes, more than any index", head.Size)
		}
		data = make([]byte, head.Size)
		_, err = io.ReadFull(archive, data)
		return err
	})
	return data, err
}

// Has reports whether an index is published, and false where that cannot be learnt.
func (r *CacheRepo) Has(ctx context.Context, name string) bool { return r.has(ctx, indexTag(name)) }

// Put publishes an index, in place of any other of that name.
func (r *CacheRepo) Put(ctx context.Context, name string, index []byte) error {
	packed, err := Pack([]Tree{{Role: string(cache.Index), Files: []tarball.File{tarball.Regular("/index", 0o600, index)}}})
	if err != nil {
		return err
	}
	return r.put(ctx, indexTag(name), packed[0])
}
