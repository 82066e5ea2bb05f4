package clone

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/longpath"
)

// The flags of chattr, from linux/fs.h.
const (
	flagSync      = 0x08
	flagImmutable = 0x10
	flagAppend    = 0x20
	flagNoDump    = 0x40
	flagNoAtime   = 0x80
	plainFlags    = flagSync | flagNoDump | flagNoAtime
	protecting    = flagImmutable | flagAppend
)

// Since Linux 5.15, an overlay keeps the protecting flags in an xattr of its upper
// file, which so stays free to be renamed and removed. The second is for a user namespace.
var protectXattrs = []string{"trusted.overlay.protattr", "user.overlay.protattr"}

// Flags are what chattr has set on a file through an overlay.
type Flags struct {
	plain uint32
	// xattr has the value protect, such as "i" or "ia".
	xattr, protect string
}

// Protected reports whether the file is immutable, or may only be appended to.
func (f Flags) Protected() bool { return f.protect != "" }

func withFlags(name string, use func(fd int, flags uint32) error) error {
	name, done := longpath.Shorten(name)
	defer done()
	// Opening a device may act on it.
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() && !info.IsDir() {
		return err
	}
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return pathError("open", name, err)
	}
	// A filesystem may have no flags.
	flags, _ := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	return errors.Join(use(fd, flags), unix.Close(fd))
}

// FlagsOf returns the flags of a real file.
func FlagsOf(name string) (f Flags, err error) {
	err = withFlags(name, func(fd int, flags uint32) error {
		f.plain = flags & plainFlags
		// An older kernel has set them on the file itself.
		if flags&flagImmutable != 0 {
			f.xattr, f.protect = protectXattrs[0], "i"
		}
		if flags&flagAppend != 0 {
			f.xattr, f.protect = protectXattrs[0], f.protect+"a"
		}
		for _, xattr := range protectXattrs {
			var value [32]byte
			if n, err := unix.Fgetxattr(fd, xattr, value[:]); err == nil {
				f.xattr, f.protect = xattr, string(value[:n])
			}
		}
		return nil
	})
	return f, err
}

func copyFlags(from, to string) error {
	f, err := FlagsOf(from)
	if err != nil || f == (Flags{}) {
		return err
	}
	return withFlags(to, func(fd int, flags uint32) error {
		if f.Protected() {
			err = unix.Fsetxattr(fd, f.xattr, []byte(f.protect), 0)
		}
		if flags|f.plain != flags {
			err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|f.plain)))
		}
		return pathError("set the flags of", to, err)
	})
}

// RemoveAll is os.RemoveAll for a tree in which files may be protected.
func RemoveAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, unix.EPERM) {
		return err
	}
	_ = longpath.Walk(dir, func(name string, _ fs.FileInfo) {
		_ = withFlags(name, func(fd int, flags uint32) error {
			return unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags&^protecting))
		})
	})
	return os.RemoveAll(dir)
}
