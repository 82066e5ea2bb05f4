package cache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/klauspost/compress/gzip"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// PackagesLayer is a layer that buildah made. Making it again may give other
// bytes, so the caches decide the image's digest. Its Layer is set by Find or Set,
// and the Needs of that are left to whoever indexes it.
type PackagesLayer struct {
	cachedLayer
	role string
	data []byte
	// replace makes Publish replace what the repository has.
	replace bool
}

// NewPackages makes no request. repo may be nil.
func NewPackages(role, name string, disk Dir, repo *Repo) *PackagesLayer {
	return &PackagesLayer{role: role, cachedLayer: cachedLayer{kind: Packages, name: name, disk: disk, repo: repo}}
}

// Set takes a new layer. With replace, Publish replaces the repository's.
func (p *PackagesLayer) Set(packed tarball.Layer, replace bool) {
	p.take(image.Describe(packed), packed.Blob)
	p.replace = replace
}

func (p *PackagesLayer) take(blob image.Blob, data []byte) {
	blob.Needs, p.data, p.onDisk = layers.LayerNeeds{}, data, false
	if p.set(p.role, blob, image.Loaded(data)); p.disk.Takes(blob.Size) {
		p.unsaved = &p.Layer
	}
}

// Find reports whether a cache has the layer. The repository's wins over the
// folder's, so that all runners build the same image.
func (p *PackagesLayer) Find(ctx context.Context) bool {
	if p.fetch(ctx, p.disk) == nil {
		p.onDisk, p.unsaved = true, nil
	}
	if p.repo != nil {
		err := p.fetch(ctx, p.repo)
		if p.inRepo = err == nil; !p.inRepo && !errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil {
			p.repo.opts.Log.Warnf("cannot fetch the published packages layer, so this image may differ from other runners': %v", err)
		}
	}
	return p.onDisk || p.inRepo
}

// fetch takes the store's layer, and reads no bytes that p has already.
func (p *PackagesLayer) fetch(ctx context.Context, store Store) error {
	entry, err := store.GetLayer(ctx, p.kind, p.name)
	switch {
	case err != nil:
		return err
	case !entry.valid():
		return fmt.Errorf("%s-%s is no cache entry", p.kind, p.name)
	case entry.Blob == p.Layer.Blob:
		return nil
	}
	data, err := entry.Load()
	if err == nil {
		p.take(entry.Blob, data)
	}
	return err
}

// Read calls use with the layer's plain tar, and then checks its diff ID.
func (p *PackagesLayer) Read(_ context.Context, use func(io.Reader) error) error {
	plain, err := gzip.NewReader(bytes.NewReader(p.data))
	if err != nil {
		return fmt.Errorf("packages layer: %w", err)
	}
	verifier := p.Layer.DiffID.Verifier()
	stream := io.TeeReader(plain, verifier)
	if err := use(stream); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, stream); err != nil || !verifier.Verified() {
		return ErrDamagedPackages
	}
	return nil
}

// Kept reports whether a later build can find the layer, once it is saved and published.
func (p *PackagesLayer) Kept() bool { return p.repo != nil || p.disk.Takes(p.Layer.Size) }

// Publish adds the layer to the cache repository, unless that has a valid one:
// replacing it would change every runner's image.
func (p *PackagesLayer) Publish(ctx context.Context) error {
	if p.repo == nil || p.inRepo {
		return nil
	}
	if !p.replace {
		// Asked anew, since the entry or the registry may have come since Find.
		err := NewPackages(p.role, p.name, Dir{}, nil).fetch(ctx, &Repo{ref: p.repo.ref, opts: p.repo.opts})
		if err == nil {
			return nil
		}
		// A refusal is no outage: some registries answer so for a new repository.
		if registry.IsUnreachable(err) && errors.As(err, new(*registry.TryLaterError)) {
			return fmt.Errorf("the packages layer: %w", err)
		}
	}
	if err := p.repo.PutLayer(ctx, p.kind, p.name, p.Layer); err != nil {
		return fmt.Errorf("the packages layer: %w", err)
	}
	return nil
}
