package base

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
)

// DefaultCacheLimit holds the indexes of some hundreds of bases.
const DefaultCacheLimit = 512 << 20

// abandonedAfter is the age at which a temporary file is no running job's.
const abandonedAfter = time.Hour

// ownFile matches entries of any version, and their temporary files. Nothing
// else is ever removed.
var ownFile = regexp.MustCompile(`^v[0-9]+-sha[0-9]+-[0-9a-f]+(\.[0-9]+\.tmp)?$`)

// cache is a directory with one file a layer. Parallel jobs need no lock: a file
// appears by rename, and one that vanishes is a miss. Nothing is synced, since the
// checksum catches what a power cut leaves.
type cache struct {
	dir   string
	limit int64
}

// path takes a digest that was validated.
func (c cache) path(blob digest.Digest) string {
	return filepath.Join(c.dir, codecVersion+"-"+blob.Algorithm().String()+"-"+blob.Encoded())
}

// read returns nil for an entry that is absent or cannot be read.
func (c cache) read(blob digest.Digest) []byte {
	if c.dir == "" {
		return nil
	}
	if info, err := os.Stat(c.path(blob)); err != nil || !info.Mode().IsRegular() || info.Size() > MaxEncodedSize {
		return nil
	}
	data, _ := os.ReadFile(c.path(blob))
	return data
}

func (c cache) takes(data []byte) bool { return c.dir != "" && int64(len(data)) <= c.limit }

// write keeps the file private, since it holds the base's /etc/shadow.
func (c cache) write(blob digest.Digest, data []byte) error {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(c.dir, filepath.Base(c.path(blob))+".*.tmp")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), c.path(blob))
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// touch marks an entry as used. A read-only cache still serves.
func (c cache) touch(blob digest.Digest) {
	if c.dir != "" {
		_ = os.Chtimes(c.path(blob), time.Time{}, time.Now())
	}
}

// trim removes the least recently used entries until the rest fit the limit.
func (c cache) trim() error {
	// A cache that is not there has nothing to remove.
	names, _ := os.ReadDir(c.dir)
	var entries []fs.FileInfo
	for _, name := range names {
		if !name.Type().IsRegular() || !ownFile.MatchString(name.Name()) {
			continue
		}
		if info, err := name.Info(); err == nil {
			entries = append(entries, info)
		}
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int {
		return cmp.Or(b.ModTime().Compare(a.ModTime()), cmp.Compare(a.Name(), b.Name()))
	})
	var total int64
	for _, info := range entries {
		if filepath.Ext(info.Name()) == ".tmp" {
			if time.Since(info.ModTime()) < abandonedAfter {
				continue
			}
		} else if total += info.Size(); total <= c.limit {
			continue
		}
		if err := os.Remove(filepath.Join(c.dir, info.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
