package drift

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// Check returns the drift of a native host, sorted by path. d is the booted deployment.
func Check(root *sysroot.Root, d *sysroot.Deployment) ([]Finding, error) {
	host, err := native(root, d)
	if err != nil {
		return nil, err
	}
	return host.Check()
}

// Restore undoes findings on a native host. It writes through the mount where d
// is mounted, since the kernel would not see a change made beneath it.
func Restore(root *sysroot.Root, d *sysroot.Deployment, findings []Finding, log *notice.Log) error {
	host, err := native(root, d)
	if err != nil {
		return err
	}
	host.State.Log = log
	return host.Restore(findings)
}

// EtcDir returns where to write to d's /etc: its mount, or else its upper directory.
func EtcDir(root *sysroot.Root, d *sysroot.Deployment) (safefs.Dir, error) {
	host, err := native(root, d)
	if err != nil {
		return "", err
	}
	return host.Etc, nil
}

func native(root *sysroot.Root, d *sysroot.Deployment) (*Host, error) {
	top, err := MountedAt(root, d)
	if err != nil {
		return nil, err
	}
	etc, state := layerfs.Upper(root, d), root.StatePath("/")
	if top != "" {
		etc, state = filepath.Join(top, "etc"), top
	}
	job, err := statefiles.NewJob(root, d, state)
	if err != nil {
		return nil, err
	}
	return &Host{State: job, Etc: safefs.Dir(etc), View: func() tree.FS { return layerfs.Host(root, d) }}, nil
}

// MountedAt returns where d is mounted, or "".
func MountedAt(root *sysroot.Root, d *sysroot.Deployment) (string, error) {
	if root.Live {
		return "/", nil
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("overlay"))
	if err != nil {
		return "", err
	}
	sysrootDir, errRoot := statx(root.Dir)
	upper, errUpper := statx(layerfs.Upper(root, d))
	for _, mount := range mounts {
		top, ok := strings.CutSuffix(mount.Mountpoint, "/etc")
		if !ok || top == "" {
			continue
		}
		// The mount's options are relative, and so name no directory. But the top
		// of an overlay has the times of its upper directory.
		shown, errShown := statx(top + "/sysroot")
		etc, errEtc := statx(mount.Mountpoint)
		if errors.Join(errRoot, errUpper, errShown, errEtc) == nil &&
			shown.Ino == sysrootDir.Ino && shown.Dev_major == sysrootDir.Dev_major && shown.Dev_minor == sysrootDir.Dev_minor &&
			etc.Btime == upper.Btime && etc.Ctime == upper.Ctime {
			return top, nil
		}
	}
	return "", nil
}

func statx(name string) (st unix.Statx_t, err error) {
	err = unix.Statx(unix.AT_FDCWD, name, 0, unix.STATX_INO|unix.STATX_BTIME|unix.STATX_CTIME, &st)
	return st, err
}
