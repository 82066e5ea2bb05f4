package butane

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// Limits on local files, beside those of a document.Budget.
const (
	// MaxEntries bounds the paths of all trees, and the keys of all key files, of one run.
	MaxEntries   = 100_000
	maxTreeDepth = 128
)

// ErrFilesDir is part of the message for a local path that another folder might hold.
var ErrFilesDir = errors.New("choose another folder for local files")

// Files reads the local files of one Butane file, and nothing outside Dir. Close it after use.
type Files struct {
	Dir string
	// Budget and Entries are shared by all Butane files of a run.
	Budget  *document.Budget
	Entries *atomic.Int64
	// Embedded gets each file and each tree's folder that was used.
	Embedded []fs.FileInfo
	// Names has the files among them as messages name them.
	Names []string

	root *os.Root
	// last is the folder lastName below root, from which the last file came, or nil.
	last     *os.Root
	lastName string
	// full is set once a limit on the whole input has been reported.
	full bool
}

// Close releases the folder.
func (f *Files) Close() {
	for _, root := range []*os.Root{f.root, f.last} {
		if root != nil {
			_ = root.Close() // It was only read.
		}
	}
}

var errOutside = errors.New("outside")

// resolve returns a path below the root, which it opens. As in Butane, a leading slash changes nothing.
func (f *Files) resolve(local string) (name string, err error) {
	if f.root == nil {
		if f.root, err = os.OpenRoot(f.Dir); err != nil {
			return "", err
		}
	}
	if name = filepath.Join(".", local); filepath.IsLocal(name) {
		return name, nil
	}
	// The path may come back in, as ../files/motd does.
	dir, err := filepath.Abs(f.Dir)
	if err == nil {
		name, err = filepath.Rel(dir, filepath.Join(dir, local))
	}
	if err == nil && !filepath.IsLocal(name) {
		err = errOutside
	}
	return name, err
}

// read returns the file that at names, and its path as messages give it.
func (f *Files) read(at document.Cursor) (shown string, data []byte, ok bool) {
	shown = filepath.Join(f.Dir, at.Value())
	name, err := f.resolve(at.Value())
	var info fs.FileInfo
	if err == nil {
		data, info, err = f.readBelow(name)
	}
	if info != nil {
		f.Embedded, f.Names = append(f.Embedded, info), append(f.Names, shown)
	}
	f.report(at, shown, err)
	return shown, data, err == nil
}

// readBelow keeps a file's folder open for the next one, since a Root opens each name of a path in turn.
func (f *Files) readBelow(name string) ([]byte, fs.FileInfo, error) {
	dir, base := filepath.Split(name)
	if dir != f.lastName && dir != "" {
		if f.last != nil {
			_ = f.last.Close() // It was only read.
		}
		f.last, _ = f.root.OpenRoot(dir) // Reading from the top gives that error again.
		f.lastName = dir
	}
	if f.last != nil && dir != "" {
		if data, info, err := f.readIn(f.last, base); info != nil {
			return data, info, err
		}
	}
	// A link may leave that folder, and yet stay in Dir.
	return f.readIn(f.root, name)
}

var errNotRegular = errors.New("it is not a regular file")

func (f *Files) readIn(root *os.Root, name string) ([]byte, fs.FileInfo, error) {
	if f.Budget.Spent() {
		return nil, nil, document.ErrInputSize
	}
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close() //nolint:errcheck // only read
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	} else if !info.Mode().IsRegular() {
		return nil, nil, errNotRegular
	}
	data, err := f.Budget.Read(file, info.Size())
	return data, info, err
}

func (f *Files) report(at document.Cursor, shown string, err error) {
	if err == nil {
		return
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
		// os.Root refuses a way out with an error of its own, which it does not export.
		if _, system := errors.AsType[syscall.Errno](err); !system {
			err = errOutside
		}
	}
	switch {
	case errors.Is(err, errOutside):
		at.Errorf("%s leads out of the folder %q, or through an absolute link; move the file there, or %v", at.Value(), f.Dir, ErrFilesDir)
	case errors.Is(err, fs.ErrNotExist):
		if !refusePlaceholder(at) {
			at.Errorf("%s does not exist; correct the path, which starts in the folder %q, or %v", shown, f.Dir, ErrFilesDir)
		}
	case errors.Is(err, document.ErrInputSize):
		if !f.full {
			at.Errorf("with %s the input is past the limit of %d MiB; put large files in the base image", shown, document.MaxInputBytes>>20)
		}
		f.full = true
	case errors.Is(err, document.ErrFileSize):
		at.Errorf("%s is larger than the limit of %d MiB; serve it over https, or put it in the base image", shown, document.MaxFileBytes>>20)
	default:
		at.Errorf("cannot read %s: %v; check the path and its permissions", shown, err)
	}
}

// count takes one of MaxEntries.
func (f *Files) count(at document.Cursor) bool {
	if f.Entries.Add(1) > MaxEntries && !f.full {
		at.Errorf("trees and key files have more entries than the limit of %d; put such files in the base image", MaxEntries)
		f.full = true
	}
	return !f.full
}
