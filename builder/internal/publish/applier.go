package publish

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// Applier is the applier layer. Packing it costs more than all else in a warm
// build, so the result is kept in the cache folder.
type Applier struct {
	Layer Layer
	files []tarball.File
	// entry is the cache entry's path, less its extension. It is empty with no cache.
	entry string
	// unsaved is the blob, where the cache lacks it.
	unsaved []byte
}

// PackApplier returns the layer of files, from the cache if it is there. It writes nothing.
func PackApplier(files []tarball.File, cacheDir string) (*Applier, error) {
	a := &Applier{files: files, Layer: Layer{Role: layers.RoleApplier}}
	if cacheDir != "" {
		key, err := cacheKey(files)
		if err != nil {
			return nil, fmt.Errorf("applier layer: %w", err)
		}
		a.entry = filepath.Join(cacheDir, "applier", key)
		if blob, ok := readEntry(a.entry + ".json"); ok {
			a.Layer.Blob, a.Layer.load = blob, a.loadCached
			return a, nil
		}
	}
	packed, err := tarball.Pack(files)
	if err != nil {
		return nil, fmt.Errorf("applier layer: %w", err)
	}
	a.Layer.Blob, a.Layer.load, a.unsaved = describe(packed), ready(packed.Blob), packed.Blob
	return a, nil
}

// cacheKey stands for the packed bytes. Each file counts by its length and two
// CRCs, which the processor computes many times faster than SHA-256 and which,
// unlike a file's times, survive a fresh install on a CI runner.
func cacheKey(files []tarball.File) (string, error) {
	outline := slices.Clone(files)
	castagnoli := crc32.MakeTable(crc32.Castagnoli)
	for i, file := range outline {
		outline[i].Data = fmt.Appendf(nil, "%d %x %x", len(file.Data), crc32.ChecksumIEEE(file.Data), crc32.Checksum(file.Data, castagnoli))
	}
	key := digest.Canonical.Digester()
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
	return key.Digest().Encoded(), nil
}

// cacheEntry carries a checksum, since its figures go into an image unchecked.
type cacheEntry struct {
	Blob Blob          `json:"blob"`
	Sum  digest.Digest `json:"sum"`
}

func (b Blob) checksum() digest.Digest { return digest.FromString(fmt.Sprintf("%+v", b)) }

func readEntry(file string) (Blob, bool) {
	var entry cacheEntry
	data, err := os.ReadFile(file)
	ok := err == nil && json.Unmarshal(data, &entry) == nil && entry.Sum == entry.Blob.checksum()
	return entry.Blob, ok
}

// loadCached packs again where the cached blob is gone or damaged.
func (a *Applier) loadCached() ([]byte, error) {
	if data, err := os.ReadFile(a.entry + ".tar.gz"); err == nil && digest.FromBytes(data) == a.Layer.Digest {
		return data, nil
	}
	// The next build then writes the entry anew.
	_ = os.Remove(a.entry + ".json")
	packed, err := tarball.Pack(a.files)
	if err == nil && packed.Digest != a.Layer.Digest {
		err = fmt.Errorf("the cache entry %s.json was wrong: run the build again", a.entry)
	}
	return packed.Blob, err
}

// CacheNeed is what Save will write.
func (a *Applier) CacheNeed() space.Need {
	if a.entry == "" || a.unsaved == nil {
		return space.Need{}
	}
	usage := fileUsage(int64(len(a.unsaved))).Plus(fileUsage(1)).Plus(dirUsage(2))
	return space.Need{Dir: filepath.Dir(a.entry), Usage: usage}
}

// Save adds the layer to the cache. Parallel jobs may do so at once.
func (a *Applier) Save() error {
	if a.entry == "" || a.unsaved == nil {
		return nil
	}
	entry, err := json.Marshal(cacheEntry{a.Layer.Blob, a.Layer.checksum()})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(a.entry), 0o700); err != nil {
		return err
	}
	if err := replaceFile(a.entry+".tar.gz", a.unsaved); err != nil {
		return err
	}
	return replaceFile(a.entry+".json", entry)
}

// replaceFile does not sync: whoever reads the cache checks what it reads.
func replaceFile(name string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(name), ".part-")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), name)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}
