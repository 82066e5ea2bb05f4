package activate

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// ErrIncomplete marks a mount that failed for a missing directory.
var ErrIncomplete = errors.New("the deployment is incomplete")

// errReadOnlyEtc reports that the overlay could not write to its work directory.
var errReadOnlyEtc = fmt.Errorf("/etc came up read-only, so the root filesystem is full or cannot be written: %w", unix.ENOSPC)

// mounts is a root filesystem on its way up.
type mounts struct {
	root   *sysroot.Root
	d      *sysroot.Deployment
	target string
	done   []string
}

// mountHost mounts the deployment with the host's /etc.
func (m *mounts) mountHost() error {
	return m.mountAll(filepath.Base(layerfs.Upper(m.root, m.d)), workDir, layerfs.Derived(m.root, m.d))
}

// mountAll must run in the deployment's directory, to which upper and work are
// relative. middle, if it exists, lies between upper and the image's /etc. It
// returns errReadOnlyEtc only when all else is mounted.
func (m *mounts) mountAll(upper, work, middle string) error {
	image := layerfs.Image(m.root, m.d)
	etcSources, errEtc := image.Sources("/etc")
	state, err := layerfs.StateDirs(image)
	if err = cmp.Or(errEtc, err); err != nil {
		return err
	}
	rootLowers, etcLowers := m.lowers(etcSources)
	if there, err := host.Exists(middle); err != nil {
		return err
	} else if there {
		etcLowers = strings.TrimPrefix(middle, m.root.DeploymentPath(m.d.Number)+"/") + ":" + etcLowers
	}
	options := OverlayOptions() + ","
	if err := m.mount("hostlayer", "/", "overlay", unix.MS_RDONLY, options+"lowerdir="+rootLowers); err != nil {
		return err
	}
	err = m.mount("hostlayer", "/etc", "overlay", 0, options+"lowerdir="+etcLowers+",upperdir="+upper+",workdir="+work)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		// On a full disk the kernel either fails, or does this without a word.
		err = m.mount("hostlayer", "/etc", "overlay", unix.MS_RDONLY, options+"lowerdir="+upper+":"+etcLowers)
	}
	if err != nil {
		return err
	}
	for _, dir := range state {
		if err := m.mount(m.root.StatePath(dir), dir, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	if err := m.mount(m.root.Dir, "/sysroot", "", unix.MS_BIND, ""); err != nil {
		return err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(m.target+"/etc", &stat); err != nil {
		return os.NewSyscallError("statfs /etc", err)
	}
	if stat.Flags&unix.ST_RDONLY != 0 {
		return errReadOnlyEtc
	}
	return nil
}

// lowers returns the lowerdir options of / and /etc. The latter stacks the
// layers itself: on top of the former, it would leave no room for a further
// overlay, since the kernel nests only two.
func (m *mounts) lowers(etcSources []string) (root, etc string) {
	rootLowers, etcLowers := []string{skeletonDir}, []string(nil)
	seen := map[string]bool{}
	for i, dir := range slices.Backward(m.root.LayerDirs(m.d)) {
		// The kernel refuses a layer twice, and its lower place adds nothing.
		if seen[dir] {
			continue
		}
		seen[dir] = true
		rootLowers = append(rootLowers, sysroot.LayerLink(i))
		if slices.Contains(etcSources, dir+"/etc") {
			etcLowers = append(etcLowers, sysroot.LayerLink(i)+"/etc")
		}
	}
	return strings.Join(rootLowers, ":"), strings.Join(etcLowers, ":")
}

func (m *mounts) mount(source, dir, fstype string, flags uintptr, options string) error {
	if len(options) >= os.Getpagesize() {
		return fmt.Errorf("mount %s: %d layers are more than the kernel takes: squash the base image", dir, len(m.d.Layers))
	}
	place := m.target + dir
	err := unix.Mount(source, place, fstype, flags, options)
	if err == nil {
		m.done = append(m.done, place)
		// A bind starts as a peer of its source, where it would repeat our mounts and unmounts.
		err = unix.Mount("", place, "", unix.MS_PRIVATE, "")
	}
	if err != nil {
		return fmt.Errorf("mount %s of deployment %d: %w", dir, m.d.Number, explain(err))
	}
	return nil
}

func (m *mounts) unmountAll() error {
	var errs []error
	for _, place := range slices.Backward(m.done) {
		if err := unix.Unmount(place, unix.MNT_DETACH); err != nil {
			errs = append(errs, fmt.Errorf("unmount %s: %w", place, err))
		}
	}
	m.done = nil
	return errors.Join(errs...)
}

// explain adds the usual cause to an error of mount(2).
func explain(err error) error {
	switch {
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w (run as root, or inside `unshare -rm`)", err)
	case errors.Is(err, unix.ENODEV):
		return fmt.Errorf("%w (the kernel has no overlay filesystem: load the module `overlay`)", err)
	case errors.Is(err, unix.EINVAL):
		return fmt.Errorf("%w (the sysroot must be on a filesystem that can hold an overlay, such as ext4, XFS or tmpfs; dmesg has the kernel's reason)", err)
	case errors.Is(err, unix.ENOENT):
		return errdefs.Mark(ErrIncomplete, fmt.Errorf("%w (a layer or a directory of the deployment is gone)", err))
	}
	return err
}

// OverlayOptions returns the mount options of every overlay of a host, but for its directories.
func OverlayOptions() string {
	// Without these three, files in the upper directory would not be whole,
	// and package layerfs could not read it.
	const options = "redirect_dir=nofollow,metacopy=off,index=off"
	if InUserNamespace() {
		return options + ",userxattr"
	}
	return options
}

// InUserNamespace reports whether trusted.* xattrs are out of our reach.
func InUserNamespace() bool {
	ids, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !slices.Equal(strings.Fields(string(ids)), []string{"0", "0", "4294967295"})
}
