package store

import (
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// stampFiles dates what a reproducible layer left at time 0. Otherwise a file
// that an update changed would look to a cache like the one that it replaced.
func stampFiles(dir string, stamp time.Time) error {
	at := unix.NsecToTimespec(stamp.UnixNano())
	return filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil || info.ModTime().Unix() != 0 {
			return err
		}
		return os.NewSyscallError("date "+name, unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW))
	})
}
