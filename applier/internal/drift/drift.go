// Package drift finds, shows and undoes local changes to what an image manages.
package drift

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/beneath"
	"github.com/hostlayer/hostlayer/applier/internal/overlay"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/applier/internal/sysroot"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// Kind is a way in which a path differs from the image.
type Kind string

// The kinds of Change.
const (
	Missing Kind = "missing"
	// Present is a path that the image removes or does not have.
	Present  Kind = "present"
	Type     Kind = "type"
	Contents Kind = "contents"
	Mode     Kind = "mode"
	Owner    Kind = "owner"
	Target   Kind = "target"
	// Enabled, Disabled, Masked and Unmasked say what became of Finding.Unit.
	Enabled  Kind = "enabled"
	Disabled Kind = "disabled"
	Masked   Kind = "masked"
	Unmasked Kind = "unmasked"
)

// Change is one difference. Image and Host hold the two values, where it has them.
type Change struct {
	Kind  Kind   `json:"kind"`
	Image string `json:"image,omitempty"`
	Host  string `json:"host,omitempty"`
}

// Finding is a path that differs from the booted image.
type Finding struct {
	Path string `json:"path"`
	// Config is the MachineConfig that owns the path, or empty for what spans configs.
	Config string `json:"config,omitempty"`
	// Unit is set where the path changes a unit's state.
	Unit    string   `json:"unit,omitempty"`
	Changes []Change `json:"changes"`
	// Diff leads from the image's contents to the host's. Withheld says why there is none.
	Diff     string `json:"diff,omitempty"`
	Withheld string `json:"withheld,omitempty"`

	// local tells one edit of the file from another. It may be the hash of a secret.
	local string
}

// Host is a booted system, however it is laid out.
type Host struct {
	// State has the image, its records, the tree that the host sees, and the state directories.
	State *statefiles.Job
	// Etc is where changes to /etc are written.
	Etc beneath.Dir
	// View returns the tree that the host sees at this moment.
	View func() tree.FS
}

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

func native(root *sysroot.Root, d *sysroot.Deployment) (*Host, error) {
	top, err := mountedAt(root, d)
	if err != nil {
		return nil, err
	}
	etc, state := overlay.Upper(root, d), root.StatePath("/")
	if top != "" {
		etc, state = filepath.Join(top, "etc"), top
	}
	job, err := statefiles.NewJob(root, d, state)
	if err != nil {
		return nil, err
	}
	return &Host{State: job, Etc: beneath.Dir(etc), View: func() tree.FS { return overlay.Host(root, d) }}, nil
}

// mountedAt returns where d is mounted, or "".
func mountedAt(root *sysroot.Root, d *sysroot.Deployment) (string, error) {
	if root.Live {
		return "/", nil
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("overlay"))
	if err != nil {
		return "", err
	}
	sysrootDir, errRoot := statx(root.Dir)
	upper, errUpper := statx(overlay.Upper(root, d))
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
