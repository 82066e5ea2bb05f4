package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/go-digest"
)

// Sweep deletes the scratch files that the library leaves when it is cut off,
// and that belong to no layer in List. It needs no free space.
func (s *Store) Sweep() error {
	const index = driver + "-layers"
	always := func(string) bool { return true }
	return errors.Join(
		s.sweep(index+"/tmp", always),
		s.sweep(driver+"/tempdirs", always),
		s.sweep(index, func(name string) bool {
			layer, headers := strings.CutSuffix(name, ".tar-split.gz")
			return strings.HasPrefix(name, ".tmp-") || headers && !exists(s.Dir(digest.NewDigestFromEncoded(digest.SHA256, layer)))
		}),
		s.sweep(driver+"/l", func(name string) bool {
			_, err := os.Stat(s.path(driver, "l", name))
			return errors.Is(err, fs.ErrNotExist)
		}),
	)
}

func (s *Store) sweep(dir string, stale func(name string) bool) error {
	entries, err := os.ReadDir(s.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if stale(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.path(dir), entry.Name())))
		}
	}
	return err
}
