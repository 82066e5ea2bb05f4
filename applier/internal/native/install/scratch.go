package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	scratchPrefix = "hostlayer-install-"
	// The folders in a scratch folder. Only the first two go on the disk.
	rootDir, bootDir, runDir = "root", "boot", "run"
	// inheritedFlags are the attributes of chattr(1) that a new file takes from its
	// directory: s, u, c, S, d, A, j, t, D and P.
	inheritedFlags = 0x1 | 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x4000 | 0x8000 | 0x10000 | 0x20000000
)

// scratchParent passes over an overlay, as a container or a live system has, since that cannot hold layers.
func scratchParent() (string, error) {
	given := os.Getenv("TMPDIR")
	if given == "" {
		for _, dir := range []string{"/var/tmp", "/tmp", "/dev/shm"} {
			var stat unix.Statfs_t
			if unix.Statfs(dir, &stat) == nil && stat.Type != unix.OVERLAYFS_SUPER_MAGIC {
				return dir, nil
			}
		}
		return "/var/tmp", nil
	}
	dir, err := filepath.Abs(given)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", errdefs.Errorf(errdefs.BadInput, "TMPDIR cannot be used (%w): set it to a directory", err)
	}
	if err := store.CheckPath(dir); err != nil {
		return "", fmt.Errorf("TMPDIR: %w", err)
	}
	return dir, nil
}

// makeScratch makes a folder whose files inherit nothing from the folders above it.
func makeScratch(dir string) (remove func(), err error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	remove = func() {
		_ = os.RemoveAll(dir)
		_ = folder.Close()
	}
	if err == nil {
		err = errors.Join(unix.Flock(int(folder.Fd()), unix.LOCK_EX), disinherit(folder))
	}
	if err != nil {
		remove()
		return nil, fmt.Errorf("prepare the scratch folder %s: %w", dir, err)
	}
	return remove, nil
}

func disinherit(folder *os.File) error {
	fd := int(folder.Fd())
	for _, acl := range []string{"system.posix_acl_default", "system.posix_acl_access"} {
		if err := unix.Fremovexattr(fd, acl); err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.EOPNOTSUPP) {
			return os.NewSyscallError("remove "+acl, err)
		}
	}
	if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err == nil && flags&inheritedFlags != 0 {
		// Where a filesystem insists on one, it changes no file's contents or access.
		_ = unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags&^inheritedFlags))
	}
	// New files get the group of the process, or else that of a setgid folder.
	return errors.Join(syscall.Setregid(0, 0), folder.Chown(0, 0), folder.Chmod(0o700))
}

// sweepScratch removes the folders of installs that were killed. A running one
// holds a lock, which it takes before it puts anything there.
func sweepScratch(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		// A person may well give a folder a name that starts like ours.
		if id, ours := strings.CutPrefix(entry.Name(), scratchPrefix); !ours || uuid.Validate(id) != nil {
			continue
		}
		folder, err := os.OpenFile(filepath.Join(parent, entry.Name()), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			continue
		}
		var stat unix.Stat_t
		if fd := int(folder.Fd()); unix.Fstat(fd, &stat) == nil && stat.Uid == 0 &&
			unix.Faccessat(fd, rootDir, unix.F_OK, 0) == nil && unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil {
			_ = os.RemoveAll(folder.Name())
		}
		_ = folder.Close()
	}
}

// labels returns the attributes that a security module or the filesystem gives
// every file on this machine. They show on the root, where no image sets any.
func labels(root string) ([]string, error) {
	names := make([]byte, 64<<10)
	size, err := unix.Listxattr(root, names)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil, nil
	} else if err != nil {
		return nil, os.NewSyscallError("listxattr", err)
	}
	return strings.FieldsFunc(string(names[:size]), func(r rune) bool { return r == 0 }), nil
}

// maxInlineLink is the longest symlink that ext4 keeps in its inode.
const maxInlineLink = 59

// diskUsage returns what a copy of dir takes, whatever filesystem it is on now.
func diskUsage(dir string) (total layers.Usage, err error) {
	seen := map[uint64]bool{}
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		size := info.Size()
		switch stat, _ := info.Sys().(*syscall.Stat_t); {
		case info.IsDir():
			size = 1
		case seen[stat.Ino]:
			return nil
		case stat.Nlink > 1:
			seen[stat.Ino] = true
		case info.Mode().Type() == fs.ModeSymlink && size <= maxInlineLink:
			size = 0
		}
		total = total.Plus(tarball.FileUsage(size))
		return nil
	})
	return total, err
}
