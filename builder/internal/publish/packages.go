package publish

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// Packages is the layer of installed packages, and its place in the caches.
// Installing again may give other bytes, so the caches decide the image's digest.
type Packages struct {
	// Layer is set by Find or Set. Its Needs are left to whoever indexes it.
	Layer Layer
	data  []byte
	key   string
	disk  cache.Dir
	// repo is nil where there is none.
	repo *CacheRepo
	// onDisk and inRepo say who has Layer; replace, that it ousts what the repository has.
	onDisk, inRepo, replace bool
}

// NewPackages makes no request. repo may be nil.
func NewPackages(key string, disk cache.Dir, repo *CacheRepo) *Packages {
	return &Packages{key: key, disk: disk, repo: repo}
}

func (p *Packages) tag() string { return string(cache.Packages) + "-" + p.key }

// Set takes a new layer. With replace, Publish ousts the repository's.
func (p *Packages) Set(packed tarball.Layer, replace bool) {
	p.take(describe(packed), packed.Blob)
	p.replace = replace
}

func (p *Packages) take(blob Blob, data []byte) {
	blob.Needs = layers.LayerNeeds{}
	p.Layer, p.data = Layer{Role: layers.RolePackages, Blob: blob, load: ready(data)}, data
	if p.repo != nil {
		p.Layer.alsoIn = p.repo.ref
	}
}

// Find reports whether a cache has the layer. The repository's goes before the
// disk's, so that all runners build the same image.
func (p *Packages) Find(ctx context.Context) bool {
	var entry cacheEntry
	if json.Unmarshal(p.disk.Read(cache.Packages, p.key+factsSuffix, maxFacts), &entry) == nil && entry.Sum == entry.Blob.checksum() {
		if data := p.disk.Read(cache.Packages, p.key+blobSuffix, entry.Blob.Size); digest.FromBytes(data) == entry.Blob.Digest {
			p.take(entry.Blob, data)
			p.onDisk = true
		}
	}
	if p.repo != nil {
		if err := p.fetch(ctx); err != nil && !errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil {
			p.repo.opts.Log.Warnf("cannot fetch the published packages layer, so this image may differ from other runners': %v", err)
		}
	}
	return p.onDisk || p.inRepo
}

func (p *Packages) fetch(ctx context.Context) error {
	entry, err := p.repo.open(ctx, p.tag())
	if err != nil {
		return err
	}
	defer entry.Close() //nolint:errcheck // only read
	blob := Blob{Digest: entry.Manifest.Layers[0].Digest, DiffID: entry.Config.RootFS.DiffIDs[0], Size: entry.Manifest.Layers[0].Size}
	if entry.Manifest.Annotations[annotationSum] != blob.checksum().String() {
		return fmt.Errorf("%s is no cache entry", entry.Ref)
	}
	if !p.onDisk || blob != p.Layer.Blob {
		var data []byte
		if err := entry.ReadBlob(ctx, 0, func(stored io.Reader) (err error) {
			data, err = io.ReadAll(stored)
			return err
		}); err != nil {
			return err
		}
		p.take(blob, data)
		p.onDisk = false
	}
	p.inRepo = true
	return nil
}

// Read calls use with the layer's plain tar, and then checks its diff ID.
func (p *Packages) Read(_ context.Context, use func(io.Reader) error) error {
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
		return errors.New("the cached packages layer is damaged: build with --refresh-packages")
	}
	return nil
}

// Kept reports whether a later build can find the layer, once it is saved and published.
func (p *Packages) Kept() bool { return p.repo != nil || p.disk.Takes(p.data) }

// CacheNeed is what Save will write.
func (p *Packages) CacheNeed() space.Need {
	if p.onDisk || !p.disk.Takes(p.data) {
		return space.Need{}
	}
	return space.Need{Dir: p.disk.File(cache.Packages, ""), Usage: dirUsage(2).Plus(fileUsage(p.Layer.Size)).Plus(fileUsage(maxFacts))}
}

// Save adds the layer to the cache on disk.
func (p *Packages) Save() error {
	if p.onDisk {
		p.disk.Touch(cache.Packages, p.key+blobSuffix)
		p.disk.Touch(cache.Packages, p.key+factsSuffix)
	}
	if p.onDisk || !p.disk.Takes(p.data) {
		return nil
	}
	facts, err := json.Marshal(cacheEntry{p.Layer.Blob, p.Layer.checksum()})
	if err != nil {
		return err
	}
	if err := p.disk.Write(cache.Packages, p.key+blobSuffix, p.data); err != nil {
		return err
	}
	return p.disk.Write(cache.Packages, p.key+factsSuffix, facts)
}

// Publish adds the layer to the cache repository, unless that has a sound one:
// replacing it would change every runner's image.
func (p *Packages) Publish(ctx context.Context) error {
	if p.repo == nil || p.inRepo {
		return nil
	}
	if !p.replace {
		// Asked anew, since the entry or the registry may have come since Find.
		err := NewPackages(p.key, cache.Dir{}, &CacheRepo{ref: p.repo.ref, opts: p.repo.opts}).fetch(ctx)
		if err == nil {
			return nil
		}
		// A refusal is no outage: some registries answer so for a new repository.
		if registry.IsUnreachable(err) && errors.As(err, new(*registry.TryLaterError)) {
			return fmt.Errorf("the packages layer: %w", err)
		}
	}
	if err := p.repo.put(ctx, p.tag(), p.Layer); err != nil {
		return fmt.Errorf("the packages layer: %w", err)
	}
	return nil
}
