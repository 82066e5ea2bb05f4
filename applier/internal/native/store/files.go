package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"
)

// Files opens the regular files of stored layers, one at a time, and nothing outside them.
type Files struct {
	store *Store
	file  *os.File
	// dir is kept open, since the next file is mostly in it too.
	dir     *os.Root
	diffID  digest.Digest
	dirName string
}

// Files returns a reader of the store's files. The caller closes it.
func (s *Store) Files() *Files { return &Files{store: s} }

// Open is a delta.Opener.
func (f *Files) Open(diffID digest.Digest, name string) (*io.SectionReader, error) {
	contents, err := f.open(diffID, name)
	if err != nil {
		return nil, fmt.Errorf("read %q of the layer %.12s: %w", "/"+name, diffID.Encoded(), err)
	}
	return contents, nil
}

func (f *Files) open(diffID digest.Digest, name string) (*io.SectionReader, error) {
	f.closeFile()
	dirName, base := path.Dir(name), path.Base(name)
	if f.dir == nil || diffID != f.diffID || dirName != f.dirName {
		f.Close()
		layer, err := os.OpenRoot(f.store.root.Path(Locate(diffID).Dir))
		if err != nil {
			return nil, err
		}
		defer layer.Close() //nolint:errcheck // only read
		// With the dot, the name is opened as a directory, whatever it is.
		if f.dir, err = layer.OpenRoot(dirName + "/."); err != nil {
			return nil, bare(err)
		}
		f.diffID, f.dirName = diffID, dirName
	}
	// Merely opening a device or a pipe has its effects.
	info, err := f.dir.Lstat(base)
	if err != nil {
		return nil, bare(err)
	} else if !info.Mode().IsRegular() {
		return nil, errNotRegular
	}
	if f.file, err = f.dir.OpenFile(base, os.O_RDONLY|unix.O_NOATIME, 0); err != nil {
		return nil, bare(err)
	}
	return io.NewSectionReader(f.file, 0, info.Size()), nil
}

var errNotRegular = errors.New("it is no regular file")

// bare leaves out the path, which is a delta's text.
func bare(err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		return inner.Err
	}
	return err
}

func (f *Files) closeFile() {
	if f.file != nil {
		_ = f.file.Close()
	}
	f.file = nil
}

// Close closes what is open.
func (f *Files) Close() {
	if f.closeFile(); f.dir != nil {
		_ = f.dir.Close()
	}
	f.dir = nil
}
