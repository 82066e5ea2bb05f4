package cache

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// ApplierLayer is the applier layer. Packing it costs more than all else in a warm
// build, so the result is cached.
type ApplierLayer struct {
	cachedLayer
	files []tarball.File
}

// NewApplier reads files to name their layer, and asks no cache. repo may be nil.
func NewApplier(files []tarball.File, disk Dir, repo *Repo) (_ *ApplierLayer, err error) {
	a := &ApplierLayer{cachedLayer{kind: Applier, disk: disk, repo: repo}, files}
	if a.name, err = applierKey(files); err != nil {
		return nil, fmt.Errorf("applier layer: %w", err)
	}
	return a, nil
}

// Pack sets Layer, from a cache if it is there. It writes nothing.
func (a *ApplierLayer) Pack(ctx context.Context) error {
	if a.onDisk = a.find(ctx, a.disk); a.onDisk {
		return nil
	}
	if a.inRepo = a.repo != nil && a.find(ctx, a.repo); a.inRepo {
		a.unsaved = &image.Layer{Blob: a.Layer.Blob}
		return nil
	}
	packed, err := tarball.Pack(a.files)
	if err != nil {
		return fmt.Errorf("applier layer: %w", err)
	}
	a.set(layers.RoleApplier, image.Describe(packed), image.Loaded(packed.Blob))
	a.unsaved = &a.Layer
	return nil
}

// find takes only the compressed blob's digest and size from a repository. The
// diff ID, by which a host checks the programs, is computed here.
func (a *ApplierLayer) find(ctx context.Context, store Store) bool {
	entry, err := store.GetLayer(ctx, a.kind, a.name)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil {
			a.repo.opts.Log.Warnf("cannot fetch the published applier layer, so it is packed: %v", err)
		}
		return false
	}
	if entry.Blob.Needs == (layers.LayerNeeds{}) {
		diffID := digest.Canonical.Digester()
		entry.Blob.Needs, err = tarball.Write(diffID.Hash(), a.files)
		if entry.Blob.DiffID = diffID.Digest(); err != nil || !entry.valid() {
			if a.repo != nil {
				a.repo.opts.Log.Infof("ignoring the published applier layer %s: it describes another layer", a.repo.entry(a.kind, a.name))
			}
			return false
		}
	}
	a.set(layers.RoleApplier, entry.Blob, a.load)
	return true
}

// load packs again where the folder lacks the bytes, which is quicker than a download.
func (a *ApplierLayer) load() ([]byte, error) {
	if data, err := a.disk.loadLayer(a.kind, a.name, a.Layer.Blob); err == nil {
		return data, nil
	}
	if a.disk.Path != "" {
		// The next build then writes the entry anew.
		_ = os.Remove(a.disk.File(a.kind, a.name+factsSuffix))
	}
	packed, err := tarball.Pack(a.files)
	switch {
	case err != nil || packed.Digest == a.Layer.Digest:
		return packed.Blob, err
	case a.inRepo:
		return nil, fmt.Errorf("the cache entry %s is wrong: delete that tag, and run the build again", a.repo.entry(a.kind, a.name))
	}
	return nil, errors.New("the cached applier layer was wrong: run the build again")
}

// Publish adds the layer to the cache repository, if that lacks it.
func (a *ApplierLayer) Publish(ctx context.Context) error {
	if a.repo == nil || a.inRepo || a.onDisk && a.repo.Has(ctx, a.kind, a.name) {
		return nil
	}
	if err := a.repo.PutLayer(ctx, a.kind, a.name, a.Layer); err != nil {
		return fmt.Errorf("the applier layer: %w", err)
	}
	return nil
}

// applierKey stands for the packed bytes. Each file counts by its length and two
// CRCs, which the processor computes many times faster than SHA-256 and which,
// unlike a file's times, survive a fresh install on a CI runner.
func applierKey(files []tarball.File) (string, error) {
	outline := slices.Clone(files)
	castagnoli := crc32.MakeTable(crc32.Castagnoli)
	for i, file := range outline {
		var first, second uint32
		// In pieces, so that the second pass finds its bytes in the processor's cache.
		for piece := range slices.Chunk(file.Data, 64<<10) {
			first, second = crc32.Update(first, crc32.IEEETable, piece), crc32.Update(second, castagnoli, piece)
		}
		outline[i].Data = fmt.Appendf(nil, "%d %x %x", len(file.Data), first, second)
	}
	key := digest.SHA256.Digester()
	if _, err := tarball.Write(key.Hash(), outline); err != nil {
		return "", err
	}
	// Another compressor gives other bytes.
	fmt.Fprintln(key.Hash(), runtime.Version())
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			fmt.Fprintln(key.Hash(), module.Path, module.Version)
		}
	}
	return tarball.PackVersion + "-sha256-" + key.Digest().Encoded(), nil
}
