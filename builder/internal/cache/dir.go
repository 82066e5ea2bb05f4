package cache

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

// defaultLimit holds the indexes of some hundreds of bases.
const defaultLimit = 512 << 20

// abandonedAfter is the age at which a temporary file is no running job's.
const abandonedAfter = time.Hour

var kinds = []Kind{Index, Applier, Packages, Download}

// ownFile matches entries of any version, and their temporary files. Nothing
// else is ever removed.
var ownFile = regexp.MustCompile(`^v[0-9]+-sha[0-9]+-[0-9a-f]+(\.json|\.tar\.gz)?(\.[0-9]+\.tmp)?$`)

// A layer is two files. Most builds read only the description.
const (
	factsSuffix = ".json"
	blobSuffix  = ".tar.gz"
	maxFacts    = 4096
)

// Dir is a cache folder. Its zero value holds nothing and takes nothing. Parallel
// jobs need no lock: a file appears by rename, and one that vanishes is a miss.
type Dir struct {
	Path string
	// Limit is in bytes, for all kinds together. Nil means defaultLimit.
	Limit *int64
}

func (d Dir) limit() int64 {
	if d.Limit == nil {
		return defaultLimit
	}
	return *d.Limit
}

// File returns the place of an entry. Its name has the form v1-sha256-HEX.
func (d Dir) File(kind Kind, name string) string { return filepath.Join(d.Path, string(kind), name) }

// read returns nil for an entry that is absent, cannot be read, or has more than most bytes.
func (d Dir) read(kind Kind, name string, most int64) []byte {
	if d.Path == "" {
		return nil
	}
	if info, err := os.Stat(d.File(kind, name)); err != nil || !info.Mode().IsRegular() || info.Size() > most {
		return nil
	}
	data, _ := os.ReadFile(d.File(kind, name))
	return data
}

// Takes reports whether a file of that size is worth writing.
func (d Dir) Takes(size int64) bool { return d.Path != "" && size <= d.limit() }

// write keeps the file private, since an index holds the base's /etc/shadow.
func (d Dir) write(kind Kind, name string, data []byte) error {
	if !d.Takes(int64(len(data))) {
		return nil
	}
	dir := d.File(kind, "")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, name+".*.tmp")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), d.File(kind, name))
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// Touch marks an entry as used. A read-only cache still serves.
func (d Dir) Touch(kind Kind, name string) {
	if d.Path != "" {
		_ = os.Chtimes(d.File(kind, name), time.Time{}, time.Now())
	}
}

// Has implements Store.
func (d Dir) Has(_ context.Context, kind Kind, name string) bool {
	if kind != Index {
		name += factsSuffix
	}
	_, err := os.Stat(d.File(kind, name))
	return d.Path != "" && err == nil
}

// GetIndex implements Store.
func (d Dir) GetIndex(_ context.Context, name string, most int64) ([]byte, error) {
	if data := d.read(Index, name, most); data != nil {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

// PutIndex implements Store.
func (d Dir) PutIndex(_ context.Context, name string, index []byte) error {
	return d.write(Index, name, index)
}

// GetLayer implements Store. A damaged file counts as absent.
func (d Dir) GetLayer(_ context.Context, kind Kind, name string) (Entry, error) {
	var e Entry
	if json.Unmarshal(d.read(kind, name+factsSuffix, maxFacts), &e) != nil || !e.valid() {
		return Entry{}, fs.ErrNotExist
	}
	e.Load = func() ([]byte, error) { return d.loadLayer(kind, name, e.Blob) }
	return e, nil
}

func (d Dir) loadLayer(kind Kind, name string, blob image.Blob) ([]byte, error) {
	if data := d.read(kind, name+blobSuffix, blob.Size); digest.FromBytes(data) == blob.Digest {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

// PutLayer implements Store. It keeps only the description of a layer that has no
// Load, or is over the limit.
func (d Dir) PutLayer(_ context.Context, kind Kind, name string, layer image.Layer) error {
	if layer.Load != nil && d.Takes(layer.Size) {
		data, err := layer.Load()
		if err == nil {
			err = d.write(kind, name+blobSuffix, data)
		}
		if err != nil {
			return err
		}
	}
	facts, err := json.Marshal(Entry{Blob: layer.Blob, Sum: checksum(layer.Blob)})
	if err != nil {
		return err
	}
	return d.write(kind, name+factsSuffix, facts)
}

// layerNeed is the most that PutLayer writes.
func (d Dir) layerNeed(kind Kind, layer image.Layer) space.Need {
	if !d.Takes(1) {
		return space.Need{}
	}
	usage := tarball.DirUsage(2).Plus(tarball.FileUsage(maxFacts))
	if layer.Load != nil && d.Takes(layer.Size) {
		usage = usage.Plus(tarball.FileUsage(layer.Size))
	}
	return space.Need{Dir: d.File(kind, ""), Usage: usage}
}

type dirEntry struct {
	fs.FileInfo
	kind Kind
}

func (d Dir) entries() []dirEntry {
	if d.Path == "" {
		return nil
	}
	var entries []dirEntry
	for _, kind := range kinds {
		// A cache that is not there has nothing to remove.
		names, _ := os.ReadDir(d.File(kind, ""))
		for _, name := range names {
			if !name.Type().IsRegular() || !ownFile.MatchString(name.Name()) {
				continue
			}
			if info, err := name.Info(); err == nil {
				entries = append(entries, dirEntry{info, kind})
			}
		}
	}
	return entries
}

// Trim keeps the most recently used entries that fit the limit, and removes the rest.
func (d Dir) Trim() error {
	entries := d.entries()
	slices.SortFunc(entries, func(a, b dirEntry) int {
		return cmp.Or(b.ModTime().Compare(a.ModTime()), cmp.Compare(a.Name(), b.Name()))
	})
	room := d.limit()
	for _, e := range entries {
		if filepath.Ext(e.Name()) == ".tmp" {
			if time.Since(e.ModTime()) < abandonedAfter {
				continue
			}
		} else if e.Size() <= room {
			room -= e.Size()
			continue
		}
		if err := os.Remove(d.File(e.kind, e.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
