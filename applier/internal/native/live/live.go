// Package live puts another deployment's files under a running native host.
package live

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/remount"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Move is a backend.Switch. The entry of To keeps all its tries meanwhile, so a boot at any moment is a trial boot.
type Move struct {
	Root     *sysroot.Root
	From, To *sysroot.Deployment
	// Top is where From is mounted, or "" for an offline host that is not.
	Top string
	Log *notice.Log

	dirs    []string
	swapper *remount.Swapper
	stale   func() bool
	release func()
}

// Compare returns how the images differ, and what this host's mounts allow.
func (m *Move) Compare() (*backend.Difference, error) {
	var sides [2]disruption.Image
	for i, d := range []*sysroot.Deployment{m.From, m.To} {
		if len(d.DiffIDs) == 0 {
			return nil, fmt.Errorf("deployment %d does not record its image's layers", d.Number)
		}
		contents, err := tree.ReadContents(layerfs.Image(m.Root, d))
		if err != nil {
			return nil, err
		}
		sides[i] = disruption.Image{Contents: contents, Layers: d.DiffIDs}
	}
	difference := &backend.Difference{Changes: disruption.Compare(sides[0], sides[1]), Unmounted: m.Top == ""}
	// An older applier may have left the base's arguments out of the running entry.
	difference.KernelArguments = difference.KernelArguments || !slices.Equal(m.From.KernelArguments, m.To.KernelArguments)
	if difference.Base {
		name, err := disruption.ChangedKernelSetting(layerfs.Image(m.Root, m.From), layerfs.Image(m.Root, m.To))
		if err != nil {
			return nil, err
		} else if name != "" {
			difference.NoSoftReboot = name + " changes with the base, and is a setting that the kernel keeps through a soft reboot"
		}
	}
	inUse, err := m.Root.InUse()
	// Two overlays must not share an upper directory.
	if slices.Contains(inUse, m.To.Number) {
		difference.NoSoftReboot = fmt.Sprintf("deployment %d is still mounted from before a live switch", m.To.Number)
	}
	for _, dir := range changedDirs(difference.Changes) {
		node, _ := layerfs.Image(m.Root, m.To).Lstat(dir)
		if m.Top == "" {
			break
		}
		if mount := remount.Holder(filepath.Join(m.Top, dir)); mount == nil || mount.FSType != "overlay" || mount.Source != "hostlayer" || node.Type != layers.TypeDir {
			difference.NoSwitch = "this host cannot swap " + dir + ": that takes Linux 5.12, and a directory of both images that no other mount covers"
		}
	}
	return difference, err
}

// changedDirs returns the directories to replace. The records in /usr differ in any two images.
func changedDirs(changes *disruption.Changes) []string {
	return slices.DeleteFunc(disruption.LiveDirs(), func(dir string) bool {
		return dir != "/etc" && dir != "/usr" &&
			!slices.ContainsFunc(changes.Paths, func(c disruption.Change[layers.Managed]) bool { return tree.Within(c.Name, dir) })
	})
}

// Begin mounts To where no other process sees it, and marks the switch as under way.
func (m *Move) Begin(ctx context.Context, changes *disruption.Changes) (err error) {
	m.dirs = changedDirs(changes)
	m.stale, err = activate.MountPrivately(m.Root, m.From, m.To, m.Log, func() (err error) {
		m.swapper, err = remount.FromThisThread()
		return err
	})
	if err != nil {
		return err
	}
	if m.swapper.Log = m.Log; m.Root.Live {
		m.swapper.Main, m.swapper.Others = 1, remount.Processes
	}
	if err = context.Cause(ctx); err == nil {
		err = errors.Join(m.Root.MarkInUse(m.From.Number), m.Root.MarkInUse(m.To.Number))
	}
	if err == nil {
		m.release, err = m.Root.Hold(sysroot.SwitchingFile)
	}
	if err != nil {
		m.Close()
	}
	return err
}

// Forward implements backend.Switch.
func (m *Move) Forward() error {
	err := m.show(m.To, m.Top, activate.Stage(m.Root, m.To))
	if err == nil && m.stale() {
		m.Log.Warnf("/etc was written to during the switch, and that change stays behind in %s", layerfs.Upper(m.Root, m.From))
	}
	return err
}

// Back implements backend.Switch. It returns to the mounts, and so to the /etc, that From left.
func (m *Move) Back() error { return m.show(m.From, activate.Stage(m.Root, m.To), m.Top) }

// show puts d's files in the place of the other deployment's. old and next are their roots in the private namespace.
func (m *Move) show(d *sysroot.Deployment, old, next string) error {
	// /etc comes first and the record next, so that an edit there has the least time to go astray.
	for _, dir := range m.dirs {
		err := m.swapper.Replace(filepath.Join(old, dir), filepath.Join(next, dir))
		if err == nil && dir == "/etc" {
			err = errors.Join(m.Root.EvenIfFull(func() error { return m.Root.SetBooted(d.Number) }), m.Root.Expect(d))
		}
		if err != nil {
			return err
		}
	}
	return activate.SyncStateFiles(m.Root, d, m.Top, m.Log)
}

// End implements backend.Switch.
func (m *Move) End() error { return os.Remove(m.Root.RunPath(sysroot.SwitchingFile)) }

// Close implements backend.Switch.
func (m *Move) Close() {
	m.swapper.Close()
	if m.release != nil {
		m.release()
	}
}
