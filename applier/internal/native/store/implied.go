package store

import (
	"archive/tar"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/host"
)

const impliedFile = "implied.json"

// parents holds each directory of a tar stream, and whether it has an entry of its own.
type parents map[string]bool

func (p parents) note(head *tar.Header) {
	name := path.Clean("/" + head.Name)
	if head.Typeflag == tar.TypeDir {
		p[name] = true
	}
	for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
		if _, known := p[dir]; known {
			return
		}
		p[dir] = false
	}
}

// implied returns the directories that have none, sorted and as they come back from JSON.
func (p parents) implied() (dirs []string) {
	for dir, declared := range p {
		if !declared {
			dirs = append(dirs, string([]rune(dir)))
		}
	}
	slices.Sort(dirs)
	return dirs
}

type impliedDocument struct {
	Format int      `json:"format"`
	Dirs   []string `json:"dirs"`
}

// keepImplied writes nothing for a layer that has all its parents, as most do.
func (s *Store) keepImplied(diffID digest.Digest, seen parents) error {
	document := impliedDocument{Format: host.FormatVersion, Dirs: seen.implied()}
	if document.Dirs == nil {
		return nil
	}
	return host.WriteDocument(filepath.Join(s.Dir(diffID), impliedFile), &document)
}

// Implied returns the directories that a layer has files in and no entry for.
// The unpacker has made them 0755 and root's.
func (s *Store) Implied(diffID digest.Digest) ([]string, error) {
	var document impliedDocument
	err := host.ReadDocument(filepath.Join(s.Dir(diffID), impliedFile), &document)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return document.Dirs, err
}
