package basestate

import (
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// scratchDir, at the top of a mount, holds new paths until they are whole.
const scratchDir = "/.hostlayer-new"

// hold returns a name for our own directory that leads there even after a rename.
// The top of a mount may belong to a service, which can put something else in its place.
func hold(dir string) (name string, release func(), err error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	release = func() { _ = unix.Close(fd) }
	var stat unix.Stat_t
	if err = unix.Fstat(fd, &stat); err == nil && (int(stat.Uid) != os.Geteuid() || stat.Mode&0o077 != 0) {
		err = unix.EPERM
	}
	if err != nil {
		release()
		return "", nil, &fs.PathError{Op: "claim", Path: dir, Err: err}
	}
	return "/proc/self/fd/" + strconv.Itoa(fd), release, nil
}
