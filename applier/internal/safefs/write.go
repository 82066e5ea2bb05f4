package safefs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// temp is the name of an unfinished node. The next write in its directory
// clears one that a crash left behind, so the caller keeps other writers of ours away.
const temp = durable.TempSuffix

// Own returns a node that belongs to the user of this process.
func Own(kind layers.Type, mode uint32) tree.Node {
	return tree.Node{Type: kind, Mode: mode, UID: os.Geteuid(), GID: os.Getegid()}
}

// Put makes name the given file, symlink or directory; only a file reads
// contents. The node appears whole, with its owner and mode, and lasts. It
// replaces anything but a directory that holds something. A directory that is
// to stay one keeps what it holds.
func (d Dir) Put(name string, node tree.Node, contents io.Reader) error {
	return d.at("write", name, func(dir int, base string) error {
		if node.Type == layers.TypeDir {
			switch fd, err := unix.Openat(dir, base, dirFlags, 0); {
			case err == nil:
				return finish(fd, node, nil)
			case !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.ELOOP):
				return err
			}
		}
		return replace(dir, base, func() error {
			if err := create(dir, node, contents); err != nil || node.Type != layers.TypeFile {
				return err
			}
			return outdate(dir, base)
		})
	})
}

// outdate dates the temporary file a second after the one at base, if that was
// written a moment ago. A cache that compares whole seconds would miss the change.
func outdate(dir int, base string) error {
	var old, next unix.Stat_t
	if err := cmp.Or(unix.Fstatat(dir, base, &old, unix.AT_SYMLINK_NOFOLLOW), unix.Fstatat(dir, temp, &next, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
		return tree.IgnoreMissing(err)
	}
	if ahead := old.Mtim.Sec - next.Mtim.Sec; ahead < 0 || ahead > 60 {
		return nil
	}
	next.Mtim.Sec = old.Mtim.Sec + 1
	return unix.UtimesNanoAt(dir, temp, []unix.Timespec{next.Atim, next.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

// Copy is Put with the contents of a file in another tree.
func (d Dir) Copy(name string, node tree.Node, from tree.FS, source string) error {
	if node.Type != layers.TypeFile {
		return d.Put(name, node, nil)
	}
	contents, err := stream(from, source)
	if err != nil {
		return err
	}
	return errors.Join(d.Put(name, node, contents), contents.Close())
}

// Link makes name a hard link to target, and replaces what Put would.
func (d Dir) Link(name, target string) error {
	return d.at("link to", target, func(from int, source string) error {
		return d.at("write", name, func(dir int, base string) error {
			return replace(dir, base, func() error { return unix.Linkat(from, source, dir, temp, 0) })
		})
	})
}

// Remove deletes name, if it is there. It refuses a directory that holds something.
func (d Dir) Remove(name string) error {
	err := d.at("remove", name, func(dir int, base string) error {
		if err := unlink(dir, base); err != nil {
			return err
		}
		return unix.Fsync(dir)
	})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, ErrBlocked) {
		return nil
	}
	return err
}

// RemoveAll is Remove for a directory with all that it holds.
func (d Dir) RemoveAll(name string) error {
	children, err := d.List(name)
	if err != nil {
		return err
	}
	for _, child := range children {
		if err := d.RemoveAll(path.Join(name, child)); err != nil {
			return err
		}
	}
	return d.Remove(name)
}

// Tidy clears what a cut-off write of name left beside it.
func (d Dir) Tidy(name string) {
	_ = d.at("tidy", name, func(dir int, _ string) error { return unlink(dir, temp) })
}

// Move renames name to a free place on the same mount.
func (d Dir) Move(name string, to Dir, toName string) error {
	return d.at("move", name, func(from int, source string) error {
		return to.at("to", toName, func(dir int, base string) error {
			if err := unix.Renameat2(from, source, dir, base, unix.RENAME_NOREPLACE); err != nil {
				return err
			}
			return errors.Join(unix.Fsync(dir), unix.Fsync(from))
		})
	})
}

// replace has build make the temporary node, and puts that at base.
func replace(dir int, base string, build func() error) error {
	_ = unlink(dir, temp)
	// Also after a success: renaming one link to a file over another leaves both.
	defer func() { _ = unlink(dir, temp) }()
	if err := build(); err != nil {
		return err
	}
	err := unix.Renameat(dir, temp, dir, base)
	if errors.Is(err, unix.EISDIR) || errors.Is(err, unix.ENOTDIR) {
		if err = unlink(dir, base); err == nil {
			err = unix.Renameat(dir, temp, dir, base)
		}
	}
	if err != nil {
		return err
	}
	return unix.Fsync(dir)
}

func unlink(dir int, base string) error {
	err := unix.Unlinkat(dir, base, 0)
	if errors.Is(err, unix.EISDIR) {
		return unix.Unlinkat(dir, base, unix.AT_REMOVEDIR)
	}
	return err
}

// create makes the temporary node. Owner and mode are set through a descriptor,
// since the name may be someone else's by then.
func create(dir int, node tree.Node, contents io.Reader) error {
	switch node.Type {
	case layers.TypeFile:
		fd, err := unix.Openat(dir, temp, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		return finish(fd, node, contents)
	case layers.TypeDir:
		if err := unix.Mkdirat(dir, temp, 0o700); err != nil {
			return err
		}
		fd, err := unix.Openat(dir, temp, dirFlags, 0)
		if err != nil {
			return err
		}
		return finish(fd, node, nil)
	case layers.TypeSymlink:
		if err := unix.Symlinkat(node.Target, dir, temp); err != nil {
			return err
		}
		fd, err := openAs(dir, temp, unix.O_PATH, unix.S_IFLNK)
		if err != nil {
			return err
		}
		return errors.Join(chown(fd, node), unix.Close(fd))
	}
	return fmt.Errorf("a node of type %q cannot be made", node.Type)
}

func chown(fd int, node tree.Node) error {
	if err := unix.Fchownat(fd, "", node.UID, node.GID, unix.AT_EMPTY_PATH); err != nil {
		return fmt.Errorf("set the owner %d:%d: %w", node.UID, node.GID, err)
	}
	return nil
}

// finish fills, syncs and closes fd.
func finish(fd int, node tree.Node, contents io.Reader) (err error) {
	file := os.NewFile(uintptr(fd), temp)
	defer func() { err = errors.Join(err, file.Close()) }()
	if contents != nil {
		if err := Fill(file, contents); err != nil {
			return err
		}
		// The directory's default ACL is none of the node's.
		_ = unix.Fremovexattr(fd, "system.posix_acl_access")
	}
	// The owner comes first, since setting it clears setuid bits and capabilities.
	if err := chown(fd, node); err != nil {
		return err
	}
	for key, value := range node.Xattrs {
		if strings.Contains(key, ".overlay.") {
			continue
		}
		if err := unix.Fsetxattr(fd, key, []byte(value), 0); err != nil && !errors.Is(err, unix.ENOTSUP) && !errors.Is(err, unix.EPERM) {
			return fmt.Errorf("set the attribute %s: %w", key, err)
		}
	}
	if err := unix.Fchmod(fd, node.Mode); err != nil {
		return err
	}
	return file.Sync()
}

// Fill copies contents to a new file. The holes of a sparse file stay holes.
func Fill(to *os.File, contents io.Reader) error {
	var stat unix.Stat_t
	from, isFile := contents.(*os.File)
	if !isFile || unix.Fstat(int(from.Fd()), &stat) != nil || stat.Blocks*512 >= stat.Size {
		_, err := io.Copy(to, contents)
		return err
	}
	for end := int64(0); ; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return to.Truncate(max(end, stat.Size))
		}
		if err == nil {
			end, err = from.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = io.Copy(io.NewOffsetWriter(to, start), io.NewSectionReader(from, start, end-start))
		}
		if err != nil {
			return err
		}
	}
}
