// Package tarball writes reproducible layers. Every tar header is decided here.
package tarball

import (
	"path"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// File is one entry of a layer.
type File struct {
	// Path is clean and absolute.
	Path     string
	Type     layers.Type
	Mode     uint32
	UID, GID int
	Data     []byte
	// Target is a symlink's text, or the Path of a hard link's file in the same layer.
	Target string
	Xattrs map[string]string
	// forOstree is set by ForOstree.
	forOstree bool
}

// ForOstree marks files, in place, for an ostree host. Its importer renames etc to usr/etc, and
// many releases let a name in a PAX record undo that, so such a name is written in GNU's form.
func ForOstree(files []File) {
	for i := range files {
		files[i].forOstree = true
	}
}

// Regular returns a file that root owns.
func Regular(path string, mode uint32, data []byte) File {
	return File{Path: path, Type: layers.TypeFile, Mode: mode, Data: data}
}

// Dir returns a directory that root owns.
func Dir(path string, mode uint32) File { return File{Path: path, Type: layers.TypeDir, Mode: mode} }

// Symlink returns a link that root owns.
func Symlink(path, target string) File {
	return File{Path: path, Type: layers.TypeSymlink, Mode: 0o777, Target: target}
}

// WithParents adds the directories above files. On overlayfs the topmost
// layer's directory decides mode and owner, so each is copied from below, which
// may be nil. One that is not there is 0755 and root's.
func WithParents(files []File, below tree.Memory) []File {
	all, _ := ReadParents(files, below)
	return all
}

// ReadParents is WithParents for a tree that may fail to be read.
func ReadParents(files []File, below tree.FS) ([]File, error) {
	have := make(map[string]bool, len(files))
	for _, file := range files {
		have[file.Path] = true
	}
	all := append([]File(nil), files...)
	for _, file := range files {
		for dir := path.Dir(file.Path); dir != "/" && dir != "." && !have[dir]; dir = path.Dir(dir) {
			have[dir] = true
			parent := Dir(dir, 0o755)
			if below != nil {
				node, err := tree.Lookup(below, dir)
				if err != nil {
					return nil, err
				}
				if node.Type == layers.TypeDir {
					parent.Mode, parent.UID, parent.GID, parent.Xattrs = node.Mode, node.UID, node.GID, node.Xattrs
				}
			}
			all = append(all, parent)
		}
	}
	return all, nil
}
