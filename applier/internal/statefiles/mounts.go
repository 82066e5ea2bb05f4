package statefiles

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// mount is the filesystem that holds a path. The zero value is the host's own state directories.
type mount struct {
	point string
	// birth tells a new filesystem, such as this boot's tmpfs, from the last one at point.
	birth string
}

// Mounts returns a function that tells which mount holds a directory, and its birth.
// Both are empty for the host's own state directories.
func (j *Job) Mounts() func(dir string) (point, birth string, err error) {
	known := map[string]mount{}
	return func(dir string) (string, string, error) {
		on, err := j.mountOf(dir, known)
		return on.point, on.birth, err
	}
}

// mountOf finds the mount that holds name, or that would once name is made.
func (j *Job) mountOf(name string, known map[string]mount) (mount, error) {
	// The ledger is on /var, so it always speaks of the /var that is there.
	if found, ok := known[name]; ok || name == "/" || name == "/var" {
		return found, nil
	}
	found, errParent := j.mountOf(path.Dir(name), known)
	node, err := tree.Lookup(j.Dest, name)
	if node.Type == layers.TypeDir {
		if here, isMount := statMount(string(j.Dest), name); isMount && !j.isEarly(name, &here) {
			found = mount{name, fmt.Sprintf(" on %d.%09d", here.Btime.Sec, here.Btime.Nsec)}
		}
	}
	if err = cmp.Or(errParent, err); err == nil {
		known[name] = found
	}
	return found, err
}

// isEarly reports whether the mount at name only shows the same directory of Early.
func (j *Job) isEarly(name string, here *unix.Statx_t) bool {
	if j.Early == "" {
		return false
	}
	early, isMount := statMount(j.Early, name)
	return !isMount && early.Ino == here.Ino && early.Dev_major == here.Dev_major && early.Dev_minor == here.Dev_minor
}

func statMount(top, name string) (st unix.Statx_t, isMount bool) {
	err := unix.Statx(unix.AT_FDCWD, filepath.Join(top, name), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &st)
	return st, err == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
