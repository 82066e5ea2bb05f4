// Package longpath reaches files whose paths are longer than the kernel takes. A
// path that is legal in a host's /etc is longer by the place where that is kept.
package longpath

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Shorten returns a name for the same file that works until done is called. It
// returns name itself if that is short enough, or if its directory cannot be opened.
func Shorten(name string) (short string, done func()) {
	if len(name) < unix.PathMax {
		return name, func() {}
	}
	split := strings.LastIndexByte(name[:unix.PathMax], '/')
	fd, err := unix.Open(name[:max(split, 0)], unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return name, func() {}
	}
	short, rest := Shorten("/proc/self/fd/" + strconv.Itoa(fd) + name[split:])
	return short, func() {
		rest()
		_ = unix.Close(fd)
	}
}

// Call returns what do, such as os.ReadDir, does for name.
func Call[T any](do func(string) (T, error), name string) (T, error) {
	short, done := Shorten(name)
	defer done()
	return do(short)
}

// Walk visits name and all below it, parents first. It passes over what has vanished.
func Walk(name string, visit func(name string, info fs.FileInfo)) error {
	info, err := Call(os.Lstat, name)
	var entries []fs.DirEntry
	if err == nil {
		if visit(name, info); info.IsDir() {
			entries, err = Call(os.ReadDir, name)
		}
	}
	if os.IsNotExist(err) {
		return nil
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		err = Walk(path.Join(name, entries[i].Name()), visit)
	}
	return err
}
