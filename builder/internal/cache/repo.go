package cache

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containers/image/v5/docker"
	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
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

// These mark the errors for which the command line has advice.
var (
	ErrRepoName        = errors.New("the cache repository's name is wrong")
	ErrRepo            = errors.New("the cache repository cannot be used")
	ErrDamagedPackages = errors.New("the cached packages layer is damaged")
)

// Repo is a cache in a registry. Each entry is an ordinary image of one
// layer, which every registry takes and every retention rule understands. It must
// be as trusted and as private as the base.
type Repo struct {
	ref  registry.Ref
	opts registry.Options
	// unreadable is set by the first failure, so that a base of many layers meets it once.
	unreadable atomic.Bool
}

// NewRepo checks the name, and makes no request. It returns nil for an empty name.
func NewRepo(name string, opts registry.Options) (*Repo, error) {
	if name == "" {
		return nil, nil
	}
	ref, err := registry.Parse(name)
	if err != nil || !ref.Remote() || ref.Digest != "" || strings.HasSuffix(name, ":"+ref.Tag) {
		return nil, errdefs.Mark(ErrRepoName, errdefs.Errorf(errdefs.BadInput, "%q: give a repository of a registry with no tag, like registry.example.com/os/cache", name))
	}
	// A build does without its cache sooner than it waits for it.
	opts.Platform, opts.Attempts, opts.Backoff, opts.Stall = "", 2, time.Second/4, 15*time.Second
	opts.Impatient = true
	if _, err := opts.System(ref); err != nil {
		return nil, errdefs.Mark(ErrRepo, err)
	}
	return &Repo{ref: ref, opts: opts}, nil
}

func (r *Repo) entry(kind Kind, name string) registry.Ref {
	ref, tag := r.ref, string(kind)+"-"+name
	ref.Tag = tag[:min(len(tag), maxTag)]
	return ref
}

// open returns an image of one layer, or fs.ErrNotExist.
func (r *Repo) open(ctx context.Context, ref registry.Ref) (*registry.Image, error) {
	if r.unreadable.Load() {
		return nil, fs.ErrNotExist
	}
	entry, err := registry.Open(ctx, ref, r.opts)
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

// Has implements Store.
func (r *Repo) Has(ctx context.Context, kind Kind, name string) bool {
	ref := r.entry(kind, name)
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

// GetIndex implements Store.
func (r *Repo) GetIndex(ctx context.Context, name string, most int64) (data []byte, err error) {
	entry, err := r.open(ctx, r.entry(Index, name))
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

// PutIndex implements Store.
func (r *Repo) PutIndex(ctx context.Context, name string, index []byte) error {
	packed, err := image.Pack([]image.Tree{{Role: string(Index), Files: []tarball.File{tarball.Regular("/index", 0o600, index)}}})
	if err != nil {
		return err
	}
	return r.PutLayer(ctx, Index, name, packed[0])
}

// GetLayer implements Store. The entry's Load is valid for as long as ctx.
func (r *Repo) GetLayer(ctx context.Context, kind Kind, name string) (Entry, error) {
	stored, err := r.open(ctx, r.entry(kind, name))
	if err != nil {
		return Entry{}, err
	}
	defer stored.Close() //nolint:errcheck // only read
	layer, ref := stored.Manifest.Layers[0], stored.Ref
	ref.Digest = stored.Digest
	return Entry{
		Blob: image.Blob{Digest: layer.Digest, DiffID: stored.Config.RootFS.DiffIDs[0], Size: layer.Size},
		Sum:  digest.Digest(stored.Manifest.Annotations[annotationSum]),
		Load: func() ([]byte, error) { return r.loadLayer(ctx, ref) },
	}, nil
}

func (r *Repo) loadLayer(ctx context.Context, ref registry.Ref) (data []byte, err error) {
	stored, err := r.open(ctx, ref)
	if err != nil {
		return nil, err
	}
	defer stored.Close() //nolint:errcheck // only read
	err = stored.ReadBlob(ctx, 0, func(blob io.Reader) (err error) {
		data, err = io.ReadAll(blob)
		return err
	})
	return data, err
}

// PutLayer implements Store. It replaces any entry of that name.
func (r *Repo) PutLayer(ctx context.Context, kind Kind, name string, layer image.Layer) error {
	holder, err := image.Holder(layer, map[string]string{annotationSum: checksum(layer.Blob).String()})
	if err != nil {
		return err
	}
	return publish.Push(ctx, holder, r.entry(kind, name), r.opts)
}
