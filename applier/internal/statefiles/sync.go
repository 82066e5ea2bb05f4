// Package statefiles puts an image's state files in place, and removes those of
// earlier images, by a ledger in /var. It touches only the paths that an image
// lists, follows no symlink, and saves a local copy before it replaces it.
package statefiles

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Job is one image's state files and the place for them. The caller keeps other
// jobs on the same place away.
type Job struct {
	Image    tree.FS
	Contents *layers.Contents
	// Deployment is any text that changes whenever the host's deployment does.
	Deployment string
	// Host has the host's account files.
	Host tree.FS
	// Dest holds var, home and the other state directories.
	Dest safefs.Dir
	// Early, if set, holds the state directories that are bound into Dest, and
	// that may have been synced before that.
	Early string
	// InBase, if set, names the directories that the base gives a host. They are never removed.
	InBase func(dir string) bool
	// Disowned, if set, names paths that have passed to another owner. They are forgotten, never removed.
	Disowned func(path string) bool
	Log      *notice.Log
}

// step is a path that is not yet in place for this deployment.
type step struct {
	entry  layers.Entry
	record *record
	done   string
}

// Sync handles each path once for a deployment, so a later local edit stays, as
// drift. A path that something on the host blocks gets a warning, and another
// try next time. A Sync that is cut off leaves each path old or new, and the
// ledger knowing both, so a Sync for any deployment can follow.
func (j *Job) Sync() error {
	wanted, err := Wanted(j.Image, j.Contents, j.Host)
	if err != nil {
		return err
	}
	book, err := j.readLedger()
	if err != nil {
		return err
	}
	known := len(book)
	maps.DeleteFunc(book, func(at place, _ *record) bool { return j.Disowned != nil && j.Disowned(at.Path) })
	forgotten := known - len(book)
	steps, failures := j.plan(book, wanted)
	stale := j.stale(book, wanted)
	if len(steps)+len(stale)+forgotten == 0 {
		// Another deployment may have been cut off in its first write.
		_ = os.Remove(filepath.Join(string(j.Dest), LedgerPath+durable.TempSuffix))
		return errors.Join(failures...)
	}
	if err := j.writeLedger(book); err != nil {
		return err
	}
	for _, r := range stale {
		if err := j.remove(r); err != nil {
			failures = append(failures, j.excuse(r.Path, "removed", err))
		} else if len(failures) == 0 || !r.Made {
			// After a failure, a directory may be full only of what we still owe.
			delete(book, r.place)
		}
	}
	for _, s := range steps {
		if err := j.put(s.entry, s.record.Versions, false); err != nil {
			failures = append(failures, j.excuse(s.entry.Path, "placed", err))
		} else {
			s.record.Done, s.record.Versions = s.done, []version{wantedVersion(s.entry)}
			s.record.Made = s.record.Made && s.entry.Type == layers.TypeDir
		}
	}
	return errors.Join(append(failures, j.writeLedger(book))...)
}

// plan returns what is to be placed, and enters it in book. It leaves out the
// paths that cannot be read, and returns their errors.
func (j *Job) plan(book ledger, wanted []layers.Managed) (steps []step, failures []error) {
	mounts := map[string]mount{}
	for _, m := range wanted {
		on, errMount := j.mountOf(m.Path, mounts)
		node, err := tree.Lookup(j.Dest, m.Path)
		if err = cmp.Or(errMount, err); err != nil {
			failures = append(failures, j.excuse(m.Path, "placed", err))
			continue
		}
		at, done := place{m.Path, on.point}, j.Deployment+on.birth
		if book[at] == nil {
			book[at] = &record{place: at}
		}
		r := book[at]
		if r.Done != "" && r.Done == done {
			continue
		}
		r.Done = ""
		if v := wantedVersion(m.Entry); !slices.Contains(r.Versions, v) {
			r.Versions = append(r.Versions, v)
		}
		if m.Type == layers.TypeDir && node.Type != layers.TypeDir {
			r.Made = path.Dir(m.Path) != "/" && (j.InBase == nil || !j.InBase(m.Path))
		}
		steps = append(steps, step{m.Entry, r, done})
	}
	return steps, failures
}

// stale returns what is to be removed, children first, and marks it in book.
func (j *Job) stale(book ledger, wanted []layers.Managed) (stale []*record) {
	mounts, keep := map[string]mount{}, map[string]bool{}
	for _, m := range wanted {
		keep[m.Path] = true
	}
	for _, r := range slices.Backward(book.sorted()) {
		// What is on a filesystem that is out of sight, or unreadable, waits for its return.
		if on, err := j.mountOf(r.Path, mounts); err == nil && !keep[r.Path] && on.point == r.Mount {
			r.Done = ""
			stale = append(stale, r)
		}
	}
	return stale
}
