package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/firstboot"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/native/writable"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// booted needs no boot partition, and neither does anything else in this file but Places.
func (h *Host) booted() (*sysroot.Deployment, error) {
	if _, err := h.settings(); err != nil && !host.IsDamaged(err) {
		return nil, err
	}
	booted, err := h.Root.Booted()
	if err == nil && booted == nil {
		err = backend.ErrNotBooted
	}
	return booted, err
}

// Boot implements backend.Backend.
func (h *Host) Boot(context.Context) (boot backend.Boot, err error) {
	// This does without the host's settings, as init does.
	booted, err := h.Root.Booted()
	if booted == nil {
		return boot, cmp.Or(err, backend.ErrNotBooted)
	}
	healthy, errHealthy := h.Root.Healthy(booted.Number)
	// Damage to the deployment before may not fail this one.
	number, _ := h.Root.LastHealthy(booted.Number)
	previous, _ := h.Root.Deployment(number)
	boot = backend.Boot{
		Check: health.Check{Running: booted.Digest, Programs: filepath.Join(h.Root.Top, health.ProgramDir), Log: h.Log}, Deployment: new(describe(booted)),
		SaveCause: func(cause string) error { return h.saveCause(booted.Number, cause) },
	}
	if !healthy && errHealthy == nil && previous != nil {
		boot.OnTrial, boot.ResetFallsBack, boot.CountsTries = boot.Deployment, true, bootloader.CountsTries(h.Root.Top)
	}
	args, err := host.CommandLine(h.Root.Top)
	if err != nil {
		return boot, err
	}
	boot.Check.ReadDeadline(args)
	if boot.Check.Wanted, err = h.wanted(args); err != nil {
		return boot, err
	}
	if image := layerfs.Image(h.Root, booted); previous != nil {
		boot.Check.Changes, err = health.Changed(layerfs.Image(h.Root, previous), image)
	} else if !healthy {
		boot.Check.Changes, err = health.Configured(image)
	}
	return boot, err
}

// wanted returns the digest that this boot, or the last switch since, was meant to start.
func (h *Host) wanted(args []string) (string, error) {
	if digest, err := os.ReadFile(h.Root.RunPath(sysroot.ExpectedFile)); !errors.Is(err, fs.ErrNotExist) {
		return strings.TrimSpace(string(digest)), err
	}
	first, _ := kargs.Lookup(args, "init")
	number, _ := strconv.Atoi(path.Base(path.Dir(first)))
	d, err := h.Root.Deployment(number)
	if err != nil {
		return "", fmt.Errorf("read the deployment of init=%s: %w", first, err)
	}
	return d.Digest, nil
}

// Drift implements backend.Backend.
func (h *Host) Drift() ([]drift.Finding, error) {
	system, err := h.system()
	if err != nil {
		return nil, err
	}
	return system.Check()
}

// LocalChanges implements backend.Backend.
func (h *Host) LocalChanges() (changes []backend.LocalChange, err error) {
	booted, err := h.booted()
	if err != nil {
		return nil, err
	}
	paths, err := etcmerge.LocalChanges(h.Root, booted)
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		changes = append(changes, backend.LocalChange{Path: name, Change: paths[name]})
	}
	return changes, err
}

// Restore implements backend.Backend.
func (h *Host) Restore(_ context.Context, findings []drift.Finding) error {
	system, err := h.system()
	if err != nil {
		return err
	}
	return system.Restore(findings)
}

// SyncStateFiles places state files on the filesystems that a running host mounted after the pivot,
// and mounts the writable directories.
func (h *Host) SyncStateFiles() error {
	booted, err := h.booted()
	if err != nil {
		return err
	}
	defer activate.ShowDatabases(h.Root, booted, h.Root.Top, h.Log)
	return errors.Join(activate.SyncStateFiles(h.Root, booted, h.Root.Top, h.Log), h.mountWritable(booted, h.Root.Top))
}

// mountWritable is no part of the activation, since the host may mount a /var of its own after that.
func (h *Host) mountWritable(d *sysroot.Deployment, top string) error {
	contents, err := layers.ReadContents(layerfs.Image(h.Root, d).ReadFile)
	if err != nil {
		return err
	}
	return writable.Mount(top, contents, h.Log)
}

func (h *Host) system() (*drift.Host, error) {
	booted, err := h.booted()
	if err != nil {
		return nil, err
	}
	return System(h.Root, booted, h.Log)
}

// System returns the booted deployment d. Writes go through the mount where d is
// mounted, since the kernel would not see a change made beneath it.
func System(root *sysroot.Root, d *sysroot.Deployment, log *notice.Log) (*drift.Host, error) {
	top, err := mountedAt(root, d)
	if err != nil {
		return nil, err
	}
	etc, state := layerfs.Upper(root, d), root.StatePath("/")
	if top != "" {
		etc, state = filepath.Join(top, "etc"), top
	}
	job, err := activate.StateFiles(root, d, state, log)
	// Staging has read the same records.
	err = errdefs.Mark(backend.ErrDamaged, err)
	return &drift.Host{State: job, Etc: safefs.Dir(etc), View: func() tree.FS { return layerfs.Host(root, d) }}, err
}

// Places implements backend.Backend. An offline host has the kernel arguments
// and the files of its booted or only deployment.
func (h *Host) Places(context.Context) (places firstboot.Places, err error) {
	s, err := h.load()
	if err != nil {
		return places, err
	}
	current := cmp.Or(s.booted, s.staged)
	if current == nil {
		return places, errors.New("every deployment of the host has failed to boot: apply a fixed image")
	}
	system, err := System(h.Root, current.Deployment, h.Log)
	if err != nil {
		return places, err
	}
	places = firstboot.Places{
		Files: system.View(), Managed: firstboot.Managed(system.State.Contents),
		KernelArguments: slices.Concat(s.settings.KernelArguments, current.KernelArguments),
		Credentials:     []string{firstboot.SystemCredentials(h.Root.Run)},
		Boot:            h.Root.Boot, Run: h.Root.Run, Var: h.Root.StatePath("/var"),
	}
	if s.booted != nil {
		places.Etc = system.Etc
	}
	if h.Root.Live {
		// A /var of its own covers the one on the physical root.
		places.Var = filepath.Join(h.Root.Top, "var")
		places.KernelArguments, err = host.CommandLine(h.Root.Top)
	} else if current.entry.Deployment != 0 {
		places.KernelArguments, err = s.partition.Arguments(current.entry)
	}
	return places, err
}

// mountedAt returns where d is mounted, or "".
func mountedAt(root *sysroot.Root, d *sysroot.Deployment) (string, error) {
	if root.Live {
		return root.Top, nil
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
