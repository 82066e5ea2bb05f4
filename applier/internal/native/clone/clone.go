// Package clone copies files of any type with their owners, modes, times, xattrs
// and hard links. It follows no symlink at either end, and syncs nothing.
package clone

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/longpath"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
)

type inode struct{ device, number uint64 }

// pair is a copy to be made. owners, if set, has its owner and xattrs.
type pair struct {
	from, to string
	owners   *tree.Node
}

// Copier copies one tree, entry by entry. The zero value is ready.
type Copier struct {
	// IDs translates the owners of the copies, and the IDs in their ACLs.
	IDs passwd.IDMap

	copies map[inode]string
	dirs   []pair
}

// Copy makes `to` a copy of `from`, replacing anything but a directory. A
// directory is copied without its contents, and gets its metadata from Finish.
func (c *Copier) Copy(from, to string) error { return c.copy(pair{from: from, to: to}) }

// CopyAs is Copy with the owner and the xattrs of node.
func (c *Copier) CopyAs(from, to string, node tree.Node) error { return c.copy(pair{from, to, &node}) }

func (c *Copier) copy(p pair) error {
	from, doneFrom := longpath.Shorten(p.from)
	defer doneFrom()
	to, doneTo := longpath.Shorten(p.to)
	defer doneTo()
	stat, err := lstat(from)
	if err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		c.dirs = append(c.dirs, p)
		if info, err := os.Lstat(to); err == nil && info.IsDir() {
			return nil
		}
		_ = os.Remove(to)
		return os.Mkdir(to, 0o700)
	}
	_ = os.Remove(to)
	id := inode{stat.Dev, stat.Ino}
	if first, ok := c.copies[id]; ok {
		first, done := longpath.Shorten(first)
		defer done()
		return os.Link(first, to)
	}
	if err := create(from, to, stat); err != nil {
		return err
	}
	if stat.Nlink > 1 {
		if c.copies == nil {
			c.copies = map[inode]string{}
		}
		c.copies[id] = p.to
	}
	return c.setMetadata(p, stat)
}

// Copied reports whether another name of the file `from` was copied.
func (c *Copier) Copied(from string) bool {
	stat, err := lstat(from)
	return err == nil && c.copies[inode{stat.Dev, stat.Ino}] != ""
}

// Finish gives the directories their metadata. That comes last, since new
// entries would inherit a default ACL and change the times.
func (c *Copier) Finish() error {
	for _, dir := range slices.Backward(c.dirs) {
		if err := c.metadata(dir); err != nil {
			return err
		}
	}
	c.dirs = nil
	return nil
}

func create(from, to string, stat *unix.Stat_t) error {
	switch kind := stat.Mode & unix.S_IFMT; kind {
	case unix.S_IFLNK:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case unix.S_IFREG:
		return copyBytes(from, to)
	default:
		return pathError("mknod", to, unix.Mknod(to, kind|0o600, int(stat.Rdev)))
	}
}

func copyBytes(from, to string) error {
	source, err := os.OpenFile(from, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(safefs.Fill(file, source), file.Close())
}

// Metadata gives `to` the owner, mode, xattrs and times of `from`.
func Metadata(from, to string) error { return new(Copier).Metadata(from, to) }

// Metadata is the function of that name, with the IDs translated.
func (c *Copier) Metadata(from, to string) error { return c.metadata(pair{from: from, to: to}) }

// MetadataAs is Metadata with the owner and the xattrs of node.
func MetadataAs(from, to string, node tree.Node) error {
	return new(Copier).metadata(pair{from, to, &node})
}

func (c *Copier) metadata(p pair) error {
	stat, err := lstat(p.from)
	if err != nil {
		return err
	}
	return c.setMetadata(p, stat)
}

func (c *Copier) setMetadata(p pair, stat *unix.Stat_t) error {
	to, done := longpath.Shorten(p.to)
	defer done()
	node := p.owners
	if node == nil {
		xattrs, err := layerfs.Xattrs(p.from)
		if err != nil {
			return err
		}
		node = new(c.IDs.Node(tree.Node{UID: int(stat.Uid), GID: int(stat.Gid), Xattrs: xattrs}))
	}
	// The owner comes first: changing it clears setuid bits and capabilities.
	if err := os.Lchown(to, node.UID, node.GID); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		if err := unix.Chmod(to, stat.Mode&0o7777); err != nil {
			return pathError("chmod", to, err)
		}
	}
	for name, value := range node.Xattrs {
		if err := unix.Lsetxattr(to, name, []byte(value), 0); err != nil && !IsLabel(name) {
			return fmt.Errorf("set the xattr %s on %s: %w", name, to, err)
		}
	}
	if err := copyFlags(p.from, to); err != nil {
		return err
	}
	times := []unix.Timespec{stat.Atim, stat.Mtim}
	return pathError("utimes", to, unix.UtimesNanoAt(unix.AT_FDCWD, to, times, unix.AT_SYMLINK_NOFOLLOW))
}

// IsLabel reports whether the kernel sets this xattr by itself, and may refuse it to others.
func IsLabel(xattr string) bool {
	return xattr == "security.selinux" || xattr == "security.ima" || xattr == "security.evm"
}

func lstat(file string) (*unix.Stat_t, error) {
	var stat unix.Stat_t
	short, done := longpath.Shorten(file)
	defer done()
	return &stat, pathError("lstat", file, unix.Lstat(short, &stat))
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
