package adopt

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// MarkPath is in /etc, so that ostree hands it on to an update, and a rollback
// returns to the one that the older deployment left.
const MarkPath = "/etc/.hostlayer-adopted.json"

// mark says what /etc was last made to match.
type mark struct {
	Format int `json:"format"`
	// Deployment and the one before it are each a bootedID.
	Deployment string `json:"deployment"`
	Previous   string `json:"previous,omitempty"`
	// Paths is what the image managed there, directories aside.
	Paths []string `json:"paths"`
}

func readMark(top string) (m mark, err error) {
	err = host.ReadDocument(filepath.Join(top, MarkPath), &m)
	// Without a mark all is taken over again, which loses nothing.
	if errors.Is(err, fs.ErrNotExist) || host.IsDamaged(err) {
		return mark{}, nil
	}
	return m, err
}

// Previous returns the image that ran before the booted one, if it is still on the host.
func Previous(top string) (Image, bool) {
	m, _ := readMark(top)
	return checkoutWithID(top, m.Previous)
}

func checkoutWithID(top, id string) (Image, bool) {
	dir, _, _ := strings.Cut(id, " ")
	_, err := os.Stat(filepath.Join(top, dir, "usr"))
	return Image(filepath.Join(top, dir)), dir != "" && !errors.Is(err, fs.ErrNotExist)
}

// Adopt takes each managed path over once for a deployment, so a later edit
// stays, as drift; with again, it takes all over anew. It returns the paths in
// /etc that it changed in more than their owner. Its mark comes last, so a run
// that is cut off is repeated.
func (s *System) Adopt(ctx context.Context, again bool) (changed []string, err error) {
	last, err := readMark(s.top)
	if err != nil {
		return nil, err
	}
	now := mark{Format: host.FormatVersion, Deployment: s.State.Deployment, Previous: last.Previous}
	if now.Deployment != last.Deployment {
		again, now.Previous = true, last.Deployment
	}
	for _, m := range s.State.Contents.Managed() {
		if m.Type != layers.TypeDir {
			now.Paths = append(now.Paths, m.Path)
		}
	}
	stateErr := s.State.Sync()
	before, err := s.Check()
	if err != nil {
		return nil, errors.Join(stateErr, err)
	}
	due := slices.DeleteFunc(before, func(f drift.Finding) bool {
		_, known := slices.BinarySearch(last.Paths, f.Path)
		_, managed := slices.BinarySearch(now.Paths, f.Path)
		missing := f.Changes[0].Kind == drift.Missing
		// The MCO deletes a path, or puts an original back, when a config leaves the cluster.
		released := s.mco != nil && (managed && !known || missing)
		if layers.IsState(f.Path) {
			// Sync has dealt with a new deployment, and has passed over what a user has blocked.
			return !released && (!again || now.Deployment != last.Deployment)
		}
		// Where the import has dropped a file, as it does an empty /etc/hostname, there is none to put back.
		_, errImage := s.State.Image.Lstat(f.Path)
		return !tree.Within(f.Path, "/etc") || !again && !released || missing && errors.Is(errImage, fs.ErrNotExist)
	})
	if again {
		dropped, err := s.dropped(last.Paths, now.Paths)
		due, stateErr = append(due, dropped...), errors.Join(stateErr, err)
	}
	touched := pathsOf(due)
	for _, f := range due {
		s.log.Infof("taking %q from the image", f.Path)
		// A named owner may have other IDs on this host. No early reader minds that.
		if !layers.IsState(f.Path) && (len(f.Changes) != 1 || f.Changes[0].Kind != drift.Owner) {
			changed = append(changed, f.Path)
		}
	}
	err = errors.Join(stateErr, s.Host.Restore(due))
	if previous, found := checkoutWithID(s.top, last.Deployment); found && now.Deployment != last.Deployment {
		carried, carryErr := s.carryForMCO(ctx, previous)
		changed, err = append(changed, carried...), errors.Join(err, carryErr)
	}
	if again {
		links, linkErr := s.cleanLinks(now.Paths)
		touched, err = append(touched, links...), errors.Join(err, linkErr)
	}
	if again && err == nil {
		err = s.joinHardLinks()
	}
	if err == nil && !reflect.DeepEqual(last, now) {
		err = host.WriteDocument(filepath.Join(s.top, MarkPath), &now)
	}
	return changed, errors.Join(err, s.relabelManaged(ctx, touched))
}

// Restore undoes findings, and gives the paths their labels.
func (s *System) Restore(ctx context.Context, findings []drift.Finding) error {
	return errors.Join(s.Host.Restore(findings), s.relabelManaged(ctx, pathsOf(findings)))
}

func pathsOf(findings []drift.Finding) (paths []string) {
	for _, f := range findings {
		paths = append(paths, f.Path)
	}
	return paths
}

// dropped finds the local edits of paths that only the last image managed. Ostree would keep them for ever.
func (s *System) dropped(last, now []string) (findings []drift.Finding, err error) {
	for _, name := range last {
		if _, managed := slices.BinarySearch(now, name); managed || !tree.Within(name, "/etc") || s.mco.has(name) {
			continue
		}
		local, errLocal := tree.Lookup(s.View(), name)
		alike, errAlike := Alike(s.State.Image, s.View(), name)
		if failure := cmp.Or(errLocal, errAlike); failure != nil {
			err = errors.Join(err, failure)
		} else if local.Type != layers.TypeDir && !alike {
			findings = append(findings, drift.Finding{Path: name})
		}
	}
	return findings, err
}

// cleanLinks repoints or removes the local unit links that lead nowhere, and returns the former.
func (s *System) cleanLinks(managed []string) (repointed []string, err error) {
	var errKeep error
	repairs, err := units.Dangling(s.View(), func(name string) bool {
		_, ours := slices.BinarySearch(managed, name)
		shipped, err := Alike(s.State.Image, s.View(), name)
		errKeep = cmp.Or(errKeep, err)
		return ours || s.mco.has(name) || shipped
	})
	if err = cmp.Or(err, errKeep); err != nil {
		return nil, err
	}
	for _, repair := range repairs {
		if repair.New == "" {
			err = s.State.Dest.Remove(repair.Path)
			s.log.Infof("removed the local link %q: %q is gone", repair.Path, repair.Old)
		} else {
			link := tree.Node{Type: layers.TypeSymlink, Target: repair.New, UID: os.Geteuid(), GID: os.Getegid()}
			err, repointed = s.State.Dest.Put(repair.Path, link, nil), append(repointed, repair.Path)
			s.log.Infof("pointed the local link %q at %q: %q is gone", repair.Path, repair.New, repair.Old)
		}
		if err != nil {
			break
		}
	}
	return repointed, err
}

// joinHardLinks makes the image's hard links in /etc again, since ostree copies
// each name by itself. It follows the takeover, which has made the copies alike.
func (s *System) joinHardLinks() (err error) {
	for _, m := range s.State.Contents.Managed() {
		if m.Type == layers.TypeHardlink && tree.Within(m.Path, "/etc") && !s.mco.has(m.Target) && !s.State.Dest.SameFile(m.Path, m.Target) {
			// The import may have dropped the file, as it does an empty /etc/hostname.
			err = errors.Join(err, tree.IgnoreMissing(s.State.Dest.Link(m.Path, m.Target)))
		}
	}
	return err
}

// relabelManaged takes all that we ever write, which also repairs a run that was cut off.
func (s *System) relabelManaged(ctx context.Context, more []string) error {
	paths := map[string]bool{MarkPath: true, statefiles.LedgerPath: true, backup.Dir: true}
	for _, name := range more {
		paths[name] = true
	}
	for _, m := range s.State.Contents.Managed() {
		if layers.IsState(m.Path) || tree.Within(m.Path, "/etc") {
			paths[m.Path] = true
		}
	}
	return s.Relabel(ctx, slices.Collect(maps.Keys(paths)))
}
