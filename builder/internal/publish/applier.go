package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// An applier has two entries on disk. Most builds read only the first.
const (
	factsSuffix = ".json"
	blobSuffix  = ".tar.gz"
	maxFacts    = 4096
)

// Applier is the applier layer. Packing it costs more than all else in a warm
// build, so the result is cached.
type Applier struct {
	Layer Layer
	files []tarball.File
	key   string
	disk  cache.Dir
	// repo is nil where there is none.
	repo *CacheRepo
	// unsaved holds, by suffix, what the disk lacks.
	unsaved map[string][]byte
	// fromDisk and fromRepo say where Layer was found, if it was not packed.
	fromDisk, fromRepo bool
}

// PackApplier returns the layer of files, from a cache if it is there. It writes
// nothing. repo may be nil.
func PackApplier(ctx context.Context, files []tarball.File, disk cache.Dir, repo *CacheRepo) (*Applier, error) {
	a := &Applier{files: files, disk: disk, repo: repo, unsaved: map[string][]byte{}}
	a.Layer = Layer{Role: layers.RoleApplier, load: a.loadCached}
	if err := a.find(ctx); err != nil {
		return nil, fmt.Errorf("applier layer: %w", err)
	}
	if repo != nil {
		a.Layer.alsoIn = repo.ref
	}
	return a, nil
}

func (a *Applier) find(ctx context.Context) (err error) {
	if a.key, err = cacheKey(a.files); err != nil {
		return err
	}
	var entry cacheEntry
	if json.Unmarshal(a.disk.Read(cache.Applier, a.key+factsSuffix, maxFacts), &entry) == nil && entry.Sum == entry.Blob.checksum() {
		a.Layer.Blob, a.fromDisk = entry.Blob, true
		return nil
	}
	if a.Layer.Blob, a.fromRepo = a.published(ctx); !a.fromRepo {
		packed, err := tarball.Pack(a.files)
		if err != nil {
			return err
		}
		a.Layer.Blob, a.Layer.load = describe(packed), ready(packed.Blob)
		a.keep(blobSuffix, packed.Blob)
	}
	facts, err := json.Marshal(cacheEntry{a.Layer.Blob, a.Layer.checksum()})
	a.keep(factsSuffix, facts)
	return err
}

func (a *Applier) keep(suffix string, data []byte) {
	if a.disk.Takes(data) {
		a.unsaved[suffix] = data
	}
}

func (a *Applier) tag() string { return string(cache.Applier) + "-" + a.key }

// published takes only the compressed blob's digest and size from the repository.
// The diff ID, by which a host checks the programs, is computed here.
func (a *Applier) published(ctx context.Context) (Blob, bool) {
	if a.repo == nil {
		return Blob{}, false
	}
	entry, err := a.repo.open(ctx, a.tag())
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil {
			a.repo.opts.Log.Warnf("cannot fetch the published applier layer, so it is packed: %v", err)
		}
		return Blob{}, false
	}
	defer entry.Close() //nolint:errcheck // only read
	diffID := digest.Canonical.Digester()
	needs, err := tarball.Write(diffID.Hash(), a.files)
	blob := Blob{entry.Manifest.Layers[0].Digest, diffID.Digest(), entry.Manifest.Layers[0].Size, needs}
	if err != nil || entry.Manifest.Annotations[annotationSum] != blob.checksum().String() {
		a.repo.opts.Log.Infof("ignoring the published applier layer %s: it describes another layer", entry.Ref)
		return Blob{}, false
	}
	return blob, true
}

// cacheKey stands for the packed bytes. Each file counts by its length and two
// CRCs, which the processor computes many times faster than SHA-256 and which,
// unlike a file's times, survive a fresh install on a CI runner.
func cacheKey(files []tarball.File) (string, error) {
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

// cacheEntry carries a checksum, since its figures go into an image unchecked.
type cacheEntry struct {
	Blob Blob          `json:"blob"`
	Sum  digest.Digest `json:"sum"`
}

func (b Blob) checksum() digest.Digest { return digest.FromString(fmt.Sprintf("%+v", b)) }

// loadCached packs again where the cached blob is gone or damaged.
func (a *Applier) loadCached() ([]byte, error) {
	if data := a.disk.Read(cache.Applier, a.key+blobSuffix, a.Layer.Size); digest.FromBytes(data) == a.Layer.Digest {
		return data, nil
	}
	if a.disk.Path != "" {
		// The next build then writes the entry anew.
		_ = os.Remove(a.disk.File(cache.Applier, a.key+factsSuffix))
	}
	packed, err := tarball.Pack(a.files)
	switch {
	case err != nil || packed.Digest == a.Layer.Digest:
		return packed.Blob, err
	case a.fromRepo:
		return nil, fmt.Errorf("the cache entry %s is wrong: delete that tag, and run the build again", a.repo.entry(a.tag()))
	}
	return nil, errors.New("the cached applier layer was wrong: run the build again")
}

// CacheNeed is what Save will write.
func (a *Applier) CacheNeed() space.Need {
	if len(a.unsaved) == 0 {
		return space.Need{}
	}
	usage := dirUsage(2)
	for _, data := range a.unsaved {
		usage = usage.Plus(fileUsage(int64(len(data))))
	}
	return space.Need{Dir: a.disk.File(cache.Applier, ""), Usage: usage}
}

// Save adds the layer to the cache on disk. Parallel jobs may do so at once.
func (a *Applier) Save() error {
	for _, suffix := range []string{blobSuffix, factsSuffix} {
		if data, ok := a.unsaved[suffix]; !ok {
			a.disk.Touch(cache.Applier, a.key+suffix)
		} else if err := a.disk.Write(cache.Applier, a.key+suffix, data); err != nil {
			return err
		}
	}
	return nil
}

// Publish adds the layer to the cache repository, if that lacks it.
func (a *Applier) Publish(ctx context.Context) error {
	if a.repo == nil || a.fromRepo || a.fromDisk && a.repo.has(ctx, a.tag()) {
		return nil
	}
	if err := a.repo.put(ctx, a.tag(), a.Layer); err != nil {
		return fmt.Errorf("the applier layer: %w", err)
	}
	return nil
}
