// Package tree reads a root filesystem that is not this process's own: a base's
// index, a rendered image or a stack of layers. No path leads out of it.
package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/hostlayer/hostlayer/layers"
)

// TypeOther is a device, FIFO or socket.
const TypeOther layers.Type = "other"

// Node is what stands at a path. A hard link appears as what it links to.
type Node struct {
	Type layers.Type
	// Mode holds the twelve permission bits, as chmod(2) takes them.
	Mode     uint32
	UID, GID int
	Size     int64
	// Target is a symlink's text.
	Target string
	Xattrs map[string]string
}

// Exists is false for the zero Node, which Lookup and Follow return for a missing path.
func (n Node) Exists() bool { return n.Type != "" }

// FS is a tree. Its methods take clean absolute paths and follow no symlink, in
// any component; Resolve does that. Only an error that wraps fs.ErrNotExist means
// that a path is missing: after any other, nothing is known about it.
type FS interface {
	Lstat(path string) (Node, error)
	// List returns the sorted names in a directory, or nil for anything else.
	List(dir string) ([]string, error)
	// ReadFile returns a regular file's bytes, or an error that wraps fs.ErrNotExist.
	ReadFile(path string) ([]byte, error)
}

// MaxHops is the number of symlinks that one path may pass, as in Linux.
const MaxHops = 40

// ErrLoop reports a path that passes more than MaxHops symlinks.
var ErrLoop = fmt.Errorf("more than %d symlinks on the way, probably a loop", MaxHops)

// Lookup is Lstat, but a missing path is the zero Node and no error.
func Lookup(fsys FS, name string) (Node, error) {
	node, err := fsys.Lstat(name)
	if err != nil {
		return Node{}, IgnoreMissing(err)
	}
	return node, nil
}

// IgnoreMissing returns err, or nil where it says that a path leads nowhere.
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrLoop) {
		return nil
	}
	return err
}

// Resolve follows every symlink in name, as if the tree were the root: absolute
// targets start at its top, and ".." stops there. The result need not exist.
func Resolve(fsys FS, name string) (string, error) {
	done, todo, hops := "/", name, 0
	for todo != "" {
		var part string
		part, todo, _ = strings.Cut(todo, "/")
		if part == "" {
			continue
		}
		next := path.Join(done, part)
		node, err := Lookup(fsys, next)
		if err != nil {
			return "", err
		}
		if node.Type != layers.TypeSymlink {
			done = next
			continue
		}
		if hops++; hops > MaxHops {
			return "", fmt.Errorf("%s: %w", name, ErrLoop)
		}
		if path.IsAbs(node.Target) {
			done = "/"
		}
		todo = node.Target + "/" + todo
	}
	return done, nil
}

// ResolveParent is Resolve for all but the last component.
func ResolveParent(fsys FS, name string) (string, error) {
	dir, last := path.Split(path.Clean("/" + name))
	dir, err := Resolve(fsys, dir)
	if err != nil {
		return "", err
	}
	return path.Join(dir, last), nil
}

// Stat follows name to its end, and returns the resolved path and its node. Where
// nothing is there, or the links loop, it returns the zero Node and no error.
func Stat(fsys FS, name string) (string, Node, error) {
	resolved, err := Resolve(fsys, name)
	if err != nil {
		return "", Node{}, IgnoreMissing(err)
	}
	node, err := Lookup(fsys, resolved)
	return resolved, node, err
}

// Read follows name to its end and returns that file's bytes.
func Read(fsys FS, name string) ([]byte, error) {
	resolved, node, err := Stat(fsys, name)
	if err != nil {
		return nil, err
	}
	if node.Type != layers.TypeFile {
		return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
	}
	return fsys.ReadFile(resolved)
}

// ReadContents reads what an image says about itself, through any symlink on the way.
func ReadContents(image FS) (*layers.Contents, error) {
	return layers.ReadContents(func(name string) ([]byte, error) { return Read(image, name) })
}

// Walk calls visit for everything below dir, parents first, in name order. It
// stops at the first error.
func Walk(fsys FS, dir string, visit func(path string, node Node) error) error {
	names, err := fsys.List(dir)
	for i := 0; i < len(names) && err == nil; i++ {
		child := path.Join(dir, names[i])
		var node Node
		if node, err = Lookup(fsys, child); node.Exists() {
			err = visit(child, node)
		}
		if err == nil && node.Type == layers.TypeDir {
			err = Walk(fsys, child, visit)
		}
	}
	return err
}

// Within reports whether name is dir or lies below it.
func Within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}
