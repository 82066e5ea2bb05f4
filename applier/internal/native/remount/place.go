package remount

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/tree"
)

// replacement is one Replace in progress, on a thread of its own.
type replacement struct {
	*Swapper
	// The old tree is the directory dir of the filesystem major:minor.
	major, minor int
	dir          string
	// next is the new tree's path on the bench.
	next string
	main *namespace
}

// place is where a mount shows the old tree, or the part of it that is at inside.
type place struct {
	mount        *mountinfo.Info
	path, inside string
}

var flags = map[string]uint64{
	"ro": unix.MOUNT_ATTR_RDONLY, "nosuid": unix.MOUNT_ATTR_NOSUID, "nodev": unix.MOUNT_ATTR_NODEV,
	"noexec": unix.MOUNT_ATTR_NOEXEC, "nosymfollow": unix.MOUNT_ATTR_NOSYMFOLLOW,
}

// reach opens a path through no symlink, since a container decides where its own lead.
func reach(name string) (int, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return fd, nil
}

// holder returns the mount that shows a path to the calling thread.
func holder(mounts []*mountinfo.Info, name string) *mountinfo.Info {
	fd, err := reach(name)
	if err != nil {
		return nil
	}
	defer closeAll(fd)
	id := int(stat(fd).Mnt_id)
	if i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return m.ID == id }); i >= 0 {
		return mounts[i]
	}
	return nil
}

// Holder returns the mount that shows a path to this process, or nil where the
// path is missing, leads through a symlink, or the kernel is too old to swap.
func Holder(name string) *mountinfo.Info {
	mounts, _ := mountinfo.GetMounts(nil)
	// A kernel that has this call, which came last, objects to the arguments.
	if errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS) {
		return nil
	}
	return holder(mounts, name)
}

func (r *replacement) identify(old string) error {
	if err := r.bench.enter(); err != nil {
		return err
	}
	mounts, err := table(r.proc)
	if err != nil {
		return err
	}
	m := holder(mounts, old)
	if m == nil {
		return fmt.Errorf("no mount holds %s", old)
	}
	r.major, r.minor, r.dir = m.Major, m.Minor, path.Join(m.Root, strings.TrimPrefix(old, m.Mountpoint))
	return nil
}

// in covers every place in one namespace. Each changes the table, which is then read again.
func (r *replacement) in(n *namespace) error {
	var errs []error
	tried := map[string]bool{}
	for {
		if err := n.enter(); err != nil {
			return err
		}
		mounts, err := table(r.proc)
		if err != nil {
			return err
		}
		p := r.outermost(mounts, tried)
		if p == nil {
			return errors.Join(errs...)
		}
		tried[p.path] = true
		errs = append(errs, r.cover(n, p, mounts))
	}
}

func (r *replacement) outermost(mounts []*mountinfo.Info, tried map[string]bool) (found *place) {
	for _, m := range mounts {
		var p place
		switch {
		case m.Major != r.major || m.Minor != r.minor:
			continue
		case tree.Within(m.Root, r.dir):
			p = place{m, m.Mountpoint, strings.TrimPrefix(m.Root, r.dir)}
		case tree.Within(r.dir, m.Root):
			p = place{m, path.Join(m.Mountpoint, strings.TrimPrefix(r.dir, m.Root)), ""}
		default:
			continue
		}
		// A process never notices a mount on its root.
		if p.path != "/" && !tried[p.path] && (found == nil || len(p.path) < len(found.path)) && holder(mounts, p.path) == m {
			found = &p
		}
	}
	return found
}

// cover mounts the new tree on a place. All is prepared first, so that the
// mounts below it are out of sight for a few system calls only.
func (r *replacement) cover(n *namespace, p *place, mounts []*mountinfo.Info) error {
	if err := r.bench.enter(); err != nil {
		return err
	}
	cover, err := detached(path.Join(r.next, p.inside), 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) {
		// The new tree has nothing for this bind, which keeps what it has.
		if p.inside != "" {
			return nil
		}
	}
	if err != nil {
		return err
	}
	defer closeAll(cover)
	var attr unix.MountAttr
	for option, flag := range flags {
		if slices.Contains(strings.Split(p.mount.Options, ","), option) {
			attr.Attr_set |= flag
		} else {
			attr.Attr_clr |= flag
		}
	}
	if err := errors.Join(unix.MountSetattr(cover, "", unix.AT_EMPTY_PATH, &attr), n.enter()); err != nil {
		return fmt.Errorf("prepare a mount for %s: %w", p.path, err)
	}

	type submount struct{ original, clone int }
	below := map[string]submount{}
	for _, m := range mounts {
		if _, known := below[m.Mountpoint]; known || m.Parent != p.mount.ID || m.Mountpoint == p.path || !tree.Within(m.Mountpoint, p.path) {
			continue
		}
		// One that cannot be reached is hidden by another.
		original, errOriginal := reach(m.Mountpoint)
		clone, errClone := detached(m.Mountpoint, unix.AT_RECURSIVE)
		defer closeAll(original, clone)
		if errOriginal == nil && errClone == nil {
			below[m.Mountpoint] = submount{original, clone}
		}
	}
	if p.path == p.mount.Mountpoint {
		// Its peers have flags of their own, and get a cover of their own.
		_ = propagate(p.path, unix.MS_PRIVATE)
	}
	if err := attach(cover, p.path); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(below)) {
		if err := attach(below[name].clone, name); err != nil {
			r.Log.Warnf("the mount at %s has no place in the new tree: %v", name, err)
		} else if n == r.main {
			dropHidden(below[name].original)
		}
	}
	if strings.Contains(p.mount.Optional, "shared:") {
		return propagate(p.path, unix.MS_SHARED)
	}
	return nil
}

// dropHidden unmounts what a cover hides, if it can. systemd would find that in the mount
// table at shutdown, and fail to reach it. Files that are open in it stay usable.
func dropHidden(mount int) {
	// Its clone is a peer, and would lose the mounts below it too.
	if unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Propagation: unix.MS_PRIVATE}) == nil && unix.Fchdir(mount) == nil {
		_ = unix.Unmount(".", unix.MNT_DETACH)
	}
}

// detached returns a bind of name that is mounted nowhere yet.
func detached(name string, recursive uint) (int, error) {
	source, err := reach(name)
	if err != nil {
		return -1, err
	}
	defer closeAll(source)
	fd, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|recursive)
	return fd, os.NewSyscallError("bind "+name, err)
}

func attach(mount int, name string) error {
	target, err := reach(name)
	if err != nil {
		return err
	}
	defer closeAll(target)
	return os.NewSyscallError("mount on "+name, unix.MoveMount(mount, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH))
}

func propagate(name string, kind uint64) error {
	fd, err := reach(name)
	if err != nil {
		return err
	}
	defer closeAll(fd)
	return os.NewSyscallError("set the propagation of "+name, unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Propagation: kind}))
}
