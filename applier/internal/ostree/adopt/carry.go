package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// carryForMCO puts back what the MCO wrote before the reboot and ostree then
// lost. A file that equals the previous image's is no local change to ostree,
// so a config that returns from the image to the cluster would degrade the node.
func (s *System) carryForMCO(ctx context.Context, previous Image) (carried []string, err error) {
	if s.mco == nil {
		return nil, nil
	}
	contents, err := previous.Contents()
	if err != nil {
		return nil, err
	}
	then, now := safefs.Dir(previous), safefs.Dir(s.top)
	var made []string
	var carry func(name string) error
	carry = func(name string) error {
		_, errParent := now.Lstat(path.Dir(name))
		if errors.Is(errParent, fs.ErrNotExist) {
			errParent = carry(path.Dir(name))
		}
		node, err := then.Lstat(name)
		if err = cmp.Or(errParent, err); err != nil {
			return err
		}
		made = append(made, name)
		return now.Copy(name, node, then, name)
	}
	for _, m := range contents.Managed() {
		if !tree.Within(m.Path, "/etc") || !s.mco.wrote(m.Path) {
			continue
		}
		corrected, failure := s.correctOriginal(previous, m.Path)
		made, err = append(made, corrected...), errors.Join(err, failure)
		node, errNode := tree.Lookup(then, m.Path)
		shipped, errShipped := Alike(previous, then, m.Path)
		kept, errKept := Alike(then, now, m.Path)
		if failure := cmp.Or(errNode, errShipped, errKept); failure != nil || !node.Exists() || node.Type == layers.TypeDir || !shipped || kept {
			err = errors.Join(err, failure)
			continue
		}
		s.log.Infof("keeping the MCO's %q, which ostree took for the previous image's", m.Path)
		if failure := carry(m.Path); failure != nil {
			err = errors.Join(err, fmt.Errorf("keep the MCO's %q: %w", m.Path, failure))
		} else {
			carried = append(carried, m.Path)
		}
	}
	return carried, errors.Join(err, s.label(ctx, made, nil))
}

// wrote is narrower than has: a unit that the MCO only gives a drop-in still follows the image.
func (c *claims) wrote(name string) bool {
	return c.written[name] || strings.HasPrefix(path.Dir(name), units.Dir+"/") && c.enabled[path.Base(name)]
}

// correctOriginal fixes the MCO's copy of "the OS's own" version of a file, where
// that is the previous image's. The MCO puts it back when the file's config is deleted.
func (s *System) correctOriginal(previous Image, name string) (made []string, err error) {
	const dir = "/etc/machine-config-daemon"
	now, original := safefs.Dir(s.top), dir+"/orig"+name+".mcdorig"
	saved, err := tree.Lookup(now, original)
	if err != nil || !saved.Exists() {
		return nil, err
	}
	if baked, err := sameContents(now, original, previous, name); !baked || err != nil {
		return nil, err
	}
	own, err := tree.Lookup(s.State.Image, name)
	if err != nil {
		return nil, err
	}
	if own.Exists() && own.Type != layers.TypeDir {
		return []string{original}, now.Copy(original, own, s.State.Image, name)
	}
	// This stamp has the MCO delete the file, and outranks a copy.
	stamp := dir + "/noorig" + name + ".mcdnoorig"
	if err := os.MkdirAll(filepath.Join(s.top, path.Dir(stamp)), 0o755); err != nil {
		return nil, err
	}
	if err := now.Put(stamp, safefs.Own(layers.TypeFile, 0o644), strings.NewReader("")); err != nil {
		return nil, err
	}
	return []string{stamp}, now.Remove(original)
}
