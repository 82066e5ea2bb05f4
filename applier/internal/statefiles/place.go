package statefiles

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

var errReserved = errors.New("the path is hostlayer's own")

func isReserved(name string) bool { return name == LedgerPath || tree.Within(name, backup.Dir) }

func wantedVersion(e layers.Entry) version { return versionOf(Node(e), e.SHA256) }

func (j *Job) varDir() string { return filepath.Join(string(j.Dest), "var") }

// isOneOf reports whether node, which stands at name, is one of versions.
func (j *Job) isOneOf(name string, node tree.Node, versions ...version) bool {
	return slices.ContainsFunc(versions, func(v version) bool {
		if v != versionOf(node, v.SHA256) {
			return false
		}
		if node.Type != layers.TypeFile {
			return true
		}
		sum, err := safefs.Sum(j.Dest, name)
		grants, _ := j.Dest.Grants(name)
		return err == nil && sum == v.SHA256 && len(grants) == 0
	})
}

// put places one entry. What stands there is saved, unless it is one of ours.
func (j *Job) put(e layers.Entry, ours []version, overSymlink bool) error {
	if isReserved(e.Path) {
		return errReserved
	}
	j.Dest.Tidy(e.Path)
	node, err := j.Dest.Stat(e.Path)
	right := err == nil && j.isOneOf(e.Path, node, wantedVersion(e))
	switch {
	case errors.Is(err, fs.ErrNotExist), right:
		err = nil
	case err != nil:
	case node.Type == layers.TypeDir && e.Type == layers.TypeDir:
		right = e.Implied
	case node.Type == layers.TypeDir:
		err = j.clearDir(e.Path)
	case j.isOneOf(e.Path, node, ours...):
	case e.Implied && node.Type == layers.TypeSymlink && !overSymlink:
		err = fmt.Errorf("%q is %w", e.Path, safefs.ErrBlocked)
	default:
		err = j.save(e.Path)
	}
	if err != nil || j.link(e) || right {
		return err
	}
	return j.Dest.Copy(e.Path, Node(e), j.Image, e.ShipPath())
}

// link makes a hard link. Where it cannot, as across mounts or to a changed file, a copy serves.
func (j *Job) link(e layers.Entry) bool {
	if e.Type != layers.TypeHardlink || !layers.IsState(e.Target) {
		return false
	}
	target, err := j.Dest.Lstat(e.Target)
	return err == nil && j.isOneOf(e.Target, target, wantedVersion(e)) &&
		(j.Dest.SameFile(e.Path, e.Target) || j.Dest.Link(e.Path, e.Target) == nil)
}

// clearDir takes a directory out of the way, and deletes nothing that it holds.
func (j *Job) clearDir(name string) error {
	if err := j.Dest.Remove(name); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	kept, err := backup.Move(j.varDir(), name, j.Dest)
	if err != nil {
		return fmt.Errorf("%w, and it cannot be moved aside: %w", unix.ENOTEMPTY, err)
	}
	j.Log.Infof("moved the local directory %s to %s", name, kept)
	return nil
}

// remove takes away a path that the image no longer has.
func (j *Job) remove(r *record) error {
	j.Dest.Tidy(r.Path)
	node, err := j.Dest.Stat(r.Path)
	wasFile := slices.ContainsFunc(r.Versions, func(v version) bool { return v.Type != layers.TypeDir })
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, safefs.ErrBlocked):
		return nil
	case err != nil:
		return err
	case node.Type == layers.TypeDir && !r.Made, node.Type != layers.TypeDir && !wasFile:
		return nil
	case isReserved(r.Path):
		return nil
	case node.Type != layers.TypeDir && !j.isOneOf(r.Path, node, r.Versions...):
		if err := j.save(r.Path); err != nil {
			return err
		}
	}
	if err := j.Dest.Remove(r.Path); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return nil
}

func (j *Job) save(name string) error {
	kept, err := backup.Keep(j.varDir(), name, j.Dest)
	if kept != "" {
		j.Log.Infof("saved the local %s as %s", name, kept)
	}
	return err
}

// IsObstacle reports whether a user of the host can cause err, which then may not stop a boot.
func IsObstacle(err error) bool {
	return slices.ContainsFunc([]error{
		safefs.ErrBlocked, errReserved, fs.ErrExist, unix.ENOENT,
		unix.ENOTDIR, unix.EISDIR, unix.ELOOP, unix.EBUSY, unix.EPERM, unix.EROFS, unix.EDQUOT,
	}, func(obstacle error) bool { return errors.Is(err, obstacle) })
}

// excuse turns an obstacle into a warning.
func (j *Job) excuse(name, verb string, err error) error {
	if IsObstacle(err) {
		j.Log.Warnf("the state file %s was not %s: %v; clear the way, and the next boot tries again", name, verb, err)
		return nil
	}
	return fmt.Errorf("the state file %s was not %s: %w", name, verb, err)
}
