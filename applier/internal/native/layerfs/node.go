package layerfs

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/longpath"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// The overlay keeps its marks under the second prefix in a user namespace.
const (
	trustedPrefix = "trusted.overlay."
	userPrefix    = "user.overlay."
)

func lstat(file string, stat *unix.Stat_t) error {
	short, done := longpath.Shorten(file)
	defer done()
	err := unix.Lstat(short, stat)
	if errors.Is(err, unix.ENAMETOOLONG) {
		// A link's text may hold a name that no file can have.
		err = fs.ErrNotExist
	}
	if err != nil {
		return &fs.PathError{Op: "lstat", Path: file, Err: err}
	}
	return nil
}

func isWhiteout(stat *unix.Stat_t) bool {
	return stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == 0
}

func isOpaque(dir string) (bool, error) {
	dir, done := longpath.Shorten(dir)
	defer done()
	for _, prefix := range []string{trustedPrefix, userPrefix} {
		var value [1]byte
		switch n, err := unix.Lgetxattr(dir, prefix+"opaque", value[:]); {
		case err == nil && n == 1 && value[0] == 'y':
			return true, nil
		case err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP) && !errors.Is(err, unix.ERANGE):
			return false, &fs.PathError{Op: "getxattr", Path: dir, Err: err}
		}
	}
	return false, nil
}

// NodeAt describes a real file.
func NodeAt(file string) (tree.Node, error) {
	var stat unix.Stat_t
	if err := lstat(file, &stat); err != nil {
		return tree.Node{}, err
	}
	return nodeOf(file, &stat)
}

func nodeOf(file string, stat *unix.Stat_t) (tree.Node, error) {
	node := tree.Node{Type: tree.TypeOther, Mode: stat.Mode & 0o7777, UID: int(stat.Uid), GID: int(stat.Gid)}
	var err error
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		node.Type = layers.TypeDir
	case unix.S_IFREG:
		node.Type, node.Size = layers.TypeFile, stat.Size
	case unix.S_IFLNK:
		node.Type = layers.TypeSymlink
		if node.Target, err = longpath.Call(os.Readlink, file); err != nil {
			return node, err
		}
	}
	node.Xattrs, err = Xattrs(file)
	return node, err
}

// Xattrs returns a real file's extended attributes, without the overlay's own.
func Xattrs(file string) (map[string]string, error) {
	file, done := longpath.Shorten(file)
	defer done()
	names, err := sized(func(into []byte) (int, error) { return unix.Llistxattr(file, into) })
	if err != nil && !errors.Is(err, unix.ENOTSUP) {
		return nil, &fs.PathError{Op: "listxattr", Path: file, Err: err}
	}
	var xattrs map[string]string
	for name := range strings.SplitSeq(names, "\x00") {
		if name == "" || strings.HasPrefix(name, trustedPrefix) || strings.HasPrefix(name, userPrefix) {
			continue
		}
		value, err := sized(func(into []byte) (int, error) { return unix.Lgetxattr(file, name, into) })
		if errors.Is(err, unix.ENODATA) {
			continue
		}
		if err != nil {
			return nil, &fs.PathError{Op: "getxattr " + name, Path: file, Err: err}
		}
		if xattrs == nil {
			xattrs = map[string]string{}
		}
		xattrs[name] = value
	}
	return xattrs, nil
}

// sized asks for the length of a value, and then for the value.
func sized(read func(into []byte) (int, error)) (string, error) {
	for {
		n, err := read(nil)
		if err != nil || n == 0 {
			return "", err
		}
		value := make([]byte, n)
		if n, err = read(value); err == nil {
			return string(value[:n]), nil
		} else if !errors.Is(err, unix.ERANGE) {
			return "", err
		}
	}
}
