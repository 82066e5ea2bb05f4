package testkit

import (
	"slices"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Scratch returns a temporary directory, and unmounts all that is below it
// before it is removed.
func Scratch(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	t.Cleanup(func() { Unmount(t, dir) })
	return dir
}

// Mount puts a filesystem that has no device, such as tmpfs, on a new Scratch.
func Mount(t testing.TB, fstype, options string) string {
	t.Helper()
	NeedRoot(t)
	dir := Scratch(t)
	Must(t, unix.Mount(fstype, dir, fstype, 0, options))
	return dir
}

// Unmount undoes every mount at or below dir, as `umount -R` does.
func Unmount(t testing.TB, dir string) {
	t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	Must(t, err)
	for _, mount := range slices.Backward(mounts) {
		// Detached, since a child that a parallel test forks holds our descriptors for a moment.
		if err := unix.Unmount(mount.Mountpoint, unix.MNT_DETACH); err != nil {
			t.Errorf("unmount %s: %v", mount.Mountpoint, err)
		}
	}
}
