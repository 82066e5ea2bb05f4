package activate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/layers"
)

// Trial mounts a prepared deployment as a boot would, with an /etc that has no
// local changes, and unmounts it. It leaves nothing changed.
func Trial(root *sysroot.Root, d *sysroot.Deployment) error {
	scratch := root.DeploymentPath(d.Number, trialDir)
	if err := os.RemoveAll(scratch); err != nil {
		return err
	}
	err := inDirectory(root.DeploymentPath(d.Number), func() error {
		upper, work := trialDir+"/etc", trialDir+"/work"
		if err := errors.Join(makeDir(upper, 0o755), makeDir(work, 0o700)); err != nil {
			return err
		}
		return inOwnNamespace(func() error {
			m := &mounts{root: root, d: d, target: Stage(root, d)}
			return errors.Join(m.mountAll(upper, work, ""), m.unmountAll())
		})
	})
	return errors.Join(err, os.RemoveAll(scratch))
}

// Activate mounts a prepared deployment at the directory target, with the
// host's /etc and state files, and records it as booted. After an error
// nothing stays mounted; after that or a crash, the next call finishes the work.
func Activate(root *sysroot.Root, d *sysroot.Deployment, target string, log *notice.Log) error {
	target, err := mountPoint(target)
	if err != nil {
		return err
	}
	m := &mounts{root: root, d: d, target: target}
	// The reserve goes only where the disk is too full to do without it.
	err = m.activate(log, root.HasReserve())
	if errdefs.KindOf(err) == errdefs.NoSpace && root.HasReserve() && m.unmountAll() == nil {
		log.Warnf("the root filesystem is full, so hostlayer's reserve is freed: run `hostlayer-applier gc`, or remove files")
		if err = root.FreeReserve(); err == nil {
			// Ext4 hands freed blocks out again only after a commit.
			_ = durable.SyncFS(root.Path())
			err = m.activate(log, false)
		}
	}
	if err != nil {
		return errors.Join(err, m.unmountAll())
	}
	return nil
}

// activate makes no allowance for a full disk while there is a reserve to free.
func (m *mounts) activate(log *notice.Log, hasReserve bool) error {
	if err := etcmerge.Merge(m.root, m.d, log); err != nil {
		return fmt.Errorf("carry /etc over to deployment %d: %w", m.d.Number, err)
	}
	// A new deployment must be whole, or the host falls back. For one that has
	// proved itself there may be no fallback, and a host that runs can be repaired.
	proven, err := m.root.Healthy(m.d.Number)
	proven = proven || err != nil
	booted, _ := m.root.Booted()
	current := booted != nil && booted.Number == m.d.Number

	err = derive(m.root, m.d)
	if !current {
		err = errors.Join(err, touchUsr(m.root, m.d))
	}
	// A tool that fails on a local file would fail in every later image too, and so may not stop a boot.
	if errdefs.KindOf(err) == errdefs.NoSpace && (hasReserve || !proven && !current) {
		return fmt.Errorf("make the derived files of deployment %d: %w", m.d.Number, err)
	} else if err != nil {
		log.Warnf("deployment %d starts with derived files as its image has them, and the next boot tries again: %v", m.d.Number, err)
	}

	saveBundles(m.root, m.d, log)

	err = inDirectory(m.root.DeploymentPath(m.d.Number), m.mountHost)
	if errors.Is(err, errReadOnlyEtc) && (proven || current) && !hasReserve {
		log.Warnf("%v; free some space and boot again", err)
	} else if err != nil {
		return err
	}
	if err := SyncStateFiles(m.root, m.d, m.root.StatePath("/"), log); err != nil {
		if !proven && !current || hasReserve && errdefs.KindOf(err) == errdefs.NoSpace {
			return fmt.Errorf("place the state files of deployment %d: %w", m.d.Number, err)
		}
		log.Warnf("the state files of deployment %d are not all in place: %v; `hostlayer-applier verify` lists them", m.d.Number, err)
	}
	ShowDatabases(m.root, m.d, m.target, log)
	return setBooted(m.root, m.d)
}

// setBooted gives up the spare inode if it must. Replacing the old record frees one again.
func setBooted(root *sysroot.Root, d *sysroot.Deployment) error {
	err := root.SetBooted(d.Number)
	if spare := root.DeploymentPath(d.Number, spareFile); errors.Is(err, unix.ENOSPC) && os.Remove(spare) == nil {
		err = root.SetBooted(d.Number)
		_ = os.WriteFile(spare, nil, 0o600)
	}
	return err
}

func mountPoint(target string) (string, error) {
	dir, err := filepath.Abs(target)
	if err == nil {
		err = os.MkdirAll(dir, 0o755)
	}
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", errdefs.Errorf(errdefs.BadInput, "cannot mount at %s: %w: name an empty directory", target, err)
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		return "", errdefs.Errorf(errdefs.BadInput, "cannot mount at %s: name an empty directory, or undo an earlier mount with `umount -R %[1]s`", target)
	}
	return dir, nil
}

// StateFiles returns the job of placing d's state files in the state directories
// below dir. d's /etc must be merged by then, since owners are looked up there.
func StateFiles(root *sysroot.Root, d *sysroot.Deployment, dir string, log *notice.Log) (*statefiles.Job, error) {
	image := layerfs.Image(root, d)
	contents, err := layers.ReadContents(image.ReadFile)
	return &statefiles.Job{
		Image: image, Contents: contents, Deployment: fmt.Sprintf("%d %s", d.Number, d.Digest),
		Host: layerfs.Host(root, d), Dest: safefs.Dir(dir), Early: root.StatePath("/"), Log: log,
		InBase: func(dir string) bool {
			node, _ := image.Lstat(dir)
			return node.Type == layers.TypeDir
		},
	}, err
}

// SyncStateFiles runs that job, and adds what is new in d's base. With the root at which d is
// mounted for dir, it serves the filesystems that were mounted on the state directories since the activation.
func SyncStateFiles(root *sysroot.Root, d *sysroot.Deployment, dir string, log *notice.Log) error {
	job, err := StateFiles(root, d, dir, log)
	if err != nil {
		return err
	}
	errSync := job.Sync()
	base, err := baseState(root, d, job)
	if err == nil {
		err = base.Follow()
	}
	return errors.Join(errSync, err)
}
