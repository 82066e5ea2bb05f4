// Package safefs reads and changes nodes below a directory that other users
// may write to. Every step goes from one open directory to the next and follows
// no symlink, so no path leads elsewhere, whatever changes meanwhile.
package safefs

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Dir is a directory taken as the root of a tree. It is a tree.FS that shows
// the present moment, and its methods take clean absolute paths in that tree.
type Dir string

// ErrBlocked reports a parent that is a symlink or a file.
var ErrBlocked = errors.New("not a directory, and no symlink is followed")

const dirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

func (d Dir) openDir(name string) (int, error) {
	if !path.IsAbs(name) || path.Clean(name) != name {
		return -1, fmt.Errorf("%q is not a clean absolute path", name)
	}
	fd, err := unix.Open(string(d), dirFlags&^unix.O_NOFOLLOW, 0)
	done := ""
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		if err != nil {
			break
		}
		parent := fd
		done += "/" + part
		fd, err = unix.Openat(parent, part, dirFlags, 0)
		_ = unix.Close(parent)
	}
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		err = fmt.Errorf("%q is %w", done, ErrBlocked)
	}
	return fd, err
}

// at calls do with name's open parent and its last component.
func (d Dir) at(op, name string, do func(dir int, base string) error) error {
	parent, base := path.Dir(name), path.Base(name)
	switch {
	case name != path.Clean(name):
		parent = name // which openDir refuses
	case name == "/":
		base = "."
	}
	dir, err := d.openDir(parent)
	if err == nil {
		err = do(dir, base)
		_ = unix.Close(dir)
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: path.Join(string(d), name), Err: err}
	}
	return nil
}

// Stat is Lstat, but tells a blocked path from a missing one. It reads no extended attributes.
func (d Dir) Stat(name string) (tree.Node, error) {
	var node tree.Node
	err := d.at("stat", name, func(dir int, base string) error {
		var st unix.Stat_t
		if err := unix.Fstatat(dir, base, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
		node = tree.Node{Type: tree.TypeOther, Mode: st.Mode & 0o7777, UID: int(st.Uid), GID: int(st.Gid)}
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFREG:
			node.Type, node.Size = layers.TypeFile, st.Size
		case unix.S_IFDIR:
			node.Type = layers.TypeDir
		case unix.S_IFLNK:
			buffer := make([]byte, unix.PathMax)
			n, err := unix.Readlinkat(dir, base, buffer)
			if err != nil {
				return err
			}
			node.Type, node.Target = layers.TypeSymlink, string(buffer[:n])
		}
		return nil
	})
	return node, err
}

// Lstat implements tree.FS.
func (d Dir) Lstat(name string) (tree.Node, error) {
	node, err := d.Stat(name)
	if isMissing(err) {
		err = &fs.PathError{Op: "stat", Path: path.Join(string(d), name), Err: fs.ErrNotExist}
	}
	return node, err
}

func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrBlocked) || errors.Is(err, unix.ENAMETOOLONG)
}

// List implements tree.FS.
func (d Dir) List(dir string) ([]string, error) {
	fd, err := d.openDir(dir)
	if isMissing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, &fs.PathError{Op: "list", Path: path.Join(string(d), dir), Err: err}
	}
	file := os.NewFile(uintptr(fd), path.Join(string(d), dir))
	defer func() { _ = file.Close() }()
	names, err := file.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

// ReadFile implements tree.FS.
func (d Dir) ReadFile(name string) ([]byte, error) {
	file, err := d.open(name)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(file)
	return data, errors.Join(err, file.Close())
}

// open opens a regular file. It does not wait on a FIFO that took the file's place.
func (d Dir) open(name string) (*os.File, error) {
	var file *os.File
	err := d.at("open", name, func(dir int, base string) error {
		fd, err := openAs(dir, base, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, unix.S_IFREG)
		if err == nil {
			file = os.NewFile(uintptr(fd), path.Join(string(d), name))
		}
		return err
	})
	return file, err
}

// openAs opens a node of one type. Any other counts as missing.
func openAs(dir int, base string, flags int, kind uint32) (int, error) {
	fd, err := unix.Openat(dir, base, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ELOOP) {
		err = fs.ErrNotExist
	}
	if err != nil {
		return -1, err
	}
	var st unix.Stat_t
	if err = unix.Fstat(fd, &st); err == nil && st.Mode&unix.S_IFMT != kind {
		err = fs.ErrNotExist
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, err
}

// grants are the xattrs that give access or privilege beyond a file's mode.
var grants = []string{"security.capability", "system.posix_acl_access"}

// Grants returns the ACL and the capabilities of a regular file, by xattr. A Dir's nodes lack them.
func (d Dir) Grants(name string) (map[string]string, error) {
	file, err := d.open(name)
	if err != nil {
		return nil, err
	}
	found, buffer := map[string]string{}, make([]byte, 4<<10)
	for _, xattr := range grants {
		if n, _ := unix.Fgetxattr(int(file.Fd()), xattr, buffer); n > 0 {
			found[xattr] = string(buffer[:n])
		}
	}
	return found, file.Close()
}

// SameFile reports whether two paths are hard links to one file.
func (d Dir) SameFile(a, b string) bool {
	var st [2]unix.Stat_t
	for i, name := range []string{a, b} {
		if d.at("stat", name, func(dir int, base string) error {
			return unix.Fstatat(dir, base, &st[i], unix.AT_SYMLINK_NOFOLLOW)
		}) != nil {
			return false
		}
	}
	return st[0].Dev == st[1].Dev && st[0].Ino == st[1].Ino
}

// stream opens a regular file of a Dir, or of a tree that can tell where the
// file is kept. From other trees it reads the file whole.
func stream(fsys tree.FS, name string) (io.ReadCloser, error) {
	switch fsys := fsys.(type) {
	case Dir:
		return fsys.open(name)
	case interface{ Locate(string) (string, error) }:
		if kept, err := fsys.Locate(name); err == nil {
			// Only the part that the tree named is in users' hands.
			if top, ok := strings.CutSuffix(kept, name); ok && top != "" {
				return Dir(top).open(name)
			}
		}
	}
	data, err := fsys.ReadFile(name)
	return io.NopCloser(bytes.NewReader(data)), err
}

var sumBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// Sum returns the SHA-256 of a regular file, as the image's records spell it.
func Sum(fsys tree.FS, name string) (string, error) {
	file, err := stream(fsys, name)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	buffer, _ := sumBuffers.Get().(*[32 << 10]byte)
	defer sumBuffers.Put(buffer)
	// The wrapper hides the file's WriteTo, which makes a buffer for each file.
	_, err = io.CopyBuffer(hash, struct{ io.Reader }{file}, buffer[:])
	return hex.EncodeToString(hash.Sum(nil)), errors.Join(err, file.Close())
}
