package drift

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/textdiff"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// ErrInLayer is why a path outside /etc and machine state cannot be restored.
var ErrInLayer = errors.New("it is in a read-only layer, so the store is damaged")

// Restore puts back the image's version of each finding, after saving the local
// one. It goes on past a path that it cannot restore, and is safe to repeat.
func (h *Host) Restore(findings []Finding) error {
	var failures []error
	var state []string
	local := h.View()
	etc := &restorer{Host: h, local: local, ready: map[string]bool{"/": true, "/etc": true}}
	// The account files go first, since they decide who owns the rest.
	isAccounts := func(f Finding) bool { return slices.Contains(accounts.Paths(), f.Path) }
	first := slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool { return !isAccounts(f) })
	for i, f := range slices.Concat(first, slices.DeleteFunc(slices.Clone(findings), isAccounts)) {
		var err error
		if i == len(first) {
			if etc.renumbered, err = passwd.Renumber(h.State.Contents.Managed(), h.View()); err != nil {
				return errors.Join(append(failures, err)...)
			}
		}
		switch {
		case layers.IsState(f.Path):
			state = append(state, f.Path)
			continue
		case tree.Within(f.Path, "/etc"):
			err = etc.restore(f.Path)
		default:
			err = ErrInLayer
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("restore %s: %w", textdiff.Line(f.Path), err))
		}
	}
	if len(state) > 0 {
		// The account files may be among what was just restored.
		h.State.Host = h.View()
		failures = append(failures, h.State.Restore(state))
	}
	return errors.Join(failures...)
}

// restorer writes to /etc. Each step works alike through the mount and on an
// unmounted upper directory, where a whiteout is one more node to replace.
type restorer struct {
	*Host
	// local is the host as it was before the first change.
	local tree.FS
	// ready holds the directories that Etc is known to have.
	ready      map[string]bool
	renumbered passwd.Renumbered
}

// InEtc turns a path below /etc into one in a directory that stands for /etc.
func InEtc(name string) string { return path.Join("/", strings.TrimPrefix(name, "/etc")) }

func (r *restorer) restore(name string) error {
	want, err := tree.Lookup(r.State.Image, name)
	if want.Exists() {
		err = r.makeDir(path.Dir(name))
	}
	if err != nil {
		return err
	}
	return r.replace(name, want)
}

// replace makes name the image's node, or removes it for an empty one.
func (r *restorer) replace(name string, want tree.Node) error {
	have, err := tree.Lookup(r.local, name)
	if err != nil {
		return err
	}
	if want.Type != layers.TypeDir || have.Type != layers.TypeDir {
		if err := r.save(name); err != nil {
			return err
		}
		if have.Type == layers.TypeDir || want.Type == "" {
			if err := r.Etc.RemoveAll(InEtc(name)); err != nil || want.Type == "" {
				return err
			}
		}
	}
	r.ready[name] = want.Type == layers.TypeDir
	return r.Etc.Copy(InEtc(name), r.renumbered.Apply(name, want), r.State.Image, name)
}

func (r *restorer) makeDir(dir string) error {
	if r.ready[dir] {
		return nil
	}
	if err := r.makeDir(path.Dir(dir)); err != nil {
		return err
	}
	if node, err := tree.Lookup(r.Etc, InEtc(dir)); err != nil || node.Type == layers.TypeDir {
		r.ready[dir] = err == nil
		return err
	}
	return r.restore(dir)
}

func (r *restorer) save(name string) error {
	kept, err := backup.Keep(filepath.Join(string(r.State.Dest), "var"), name, r.local)
	if kept != "" {
		r.State.Log.Infof("saved the local %s as %s", textdiff.Line(name), textdiff.Line(kept))
	}
	return err
}
