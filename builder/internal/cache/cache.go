// Package cache is the builder's folder of results that are costly to make again.
//
// Parallel jobs need no lock: a file appears by rename, and one that vanishes is a
// miss. Nothing is synced, so whoever reads an entry checks it.
package cache

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// defaultLimit holds the indexes of some hundreds of bases.
const defaultLimit = 512 << 20

// abandonedAfter is the age at which a temporary file is no running job's.
const abandonedAfter = time.Hour

// Kind is a subfolder of the cache.
type Kind string

// The kinds of entries.
const (
	Index    Kind = "index"
	Applier  Kind = "applier"
	Packages Kind = "packages"
)

var kinds = []Kind{Index, Applier, Packages}

// ownFile matches entries of any version, and their temporary files. Nothing
// else is ever removed.
var ownFile = regexp.MustCompile(`^v[0-9]+-sha[0-9]+-[0-9a-f]+(\.json|\.tar\.gz)?(\.[0-9]+\.tmp)?$`)

// Dir is a cache. Its zero value holds nothing and takes nothing.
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

// Read returns nil for an entry that is absent, cannot be read, or has more than most bytes.
func (d Dir) Read(kind Kind, name string, most int64) []byte {
	if d.Path == "" {
		return nil
	}
	if info, err := os.Stat(d.File(kind, name)); err != nil || !info.Mode().IsRegular() || info.Size() > most {
		return nil
	}
	data, _ := os.ReadFile(d.File(kind, name))
	return data
}

// Takes reports whether data is worth writing.
func (d Dir) Takes(data []byte) bool { return d.Path != "" && int64(len(data)) <= d.limit() }

// Write keeps the file private, since an index holds the base's /etc/shadow.
func (d Dir) Write(kind Kind, name string, data []byte) error {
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

type entry struct {
	fs.FileInfo
	kind Kind
}

func (d Dir) entries() []entry {
	if d.Path == "" {
		return nil
	}
	var entries []entry
	for _, kind := range kinds {
		// A cache that is not there has nothing to remove.
		names, _ := os.ReadDir(d.File(kind, ""))
		for _, name := range names {
			if !name.Type().IsRegular() || !ownFile.MatchString(name.Name()) {
				continue
			}
			if info, err := name.Info(); err == nil {
				entries = append(entries, entry{info, kind})
			}
		}
	}
	return entries
}

// Trim keeps the most recently used entries that fit the limit, and removes the rest.
func (d Dir) Trim() error {
	entries := d.entries()
	slices.SortFunc(entries, func(a, b entry) int {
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
