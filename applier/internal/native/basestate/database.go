package basestate

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// databases describe an image's packages, and so are no state of a host.
var databases = []string{"/var/lib/dpkg", "/var/lib/rpm", "/var/lib/pacman/local"}

// BindDatabases shows the package database of the image that is mounted at top,
// read-only, in its usual place. It is safe to repeat.
func BindDatabases(image tree.FS, contents *layers.Contents, top string) error {
	var failures []error
	for _, dir := range databases {
		// An image may link to a database in /usr, where an older one left the host a directory.
		source, shipped, errImage := tree.Stat(image, dir)
		place, err := tree.Lookup(safefs.Dir(top), dir)
		err = cmp.Or(tree.IgnoreMissing(errImage), err)
		// The mount would hide a config's file, which would then be drift for ever.
		if err == nil && shipped.Type == layers.TypeDir && place.Type == layers.TypeDir &&
			!slices.ContainsFunc(contents.Managed(), func(m layers.Managed) bool { return tree.Within(m.Path, dir) }) {
			err = bindCovered(top, source, top+dir)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", dir, err))
		}
	}
	return errors.Join(failures...)
}

// bindCovered binds a directory of the read-only filesystem at top, which other mounts may cover.
func bindCovered(top, source, place string) error {
	var root, shown unix.Stat_t
	if err := errors.Join(unix.Stat(top+"/", &root), unix.Stat(place, &shown)); err != nil || root.Dev == shown.Dev {
		return err
	}
	// A bind has none of the mounts below its source.
	if err := unix.Mount(top+"/", place, "", unix.MS_BIND, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	bind, err := unix.OpenTree(unix.AT_FDCWD, place+source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		defer func() { _ = unix.Close(bind) }()
	}
	if err = cmp.Or(err, unix.Unmount(place, unix.MNT_DETACH)); err == nil {
		err = unix.MoveMount(bind, "", unix.AT_FDCWD, place, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	return os.NewSyscallError("mount", err)
}
