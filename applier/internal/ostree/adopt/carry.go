package adopt

import (
	"context"
	"errors"
	"fmt"
	"path"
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
		if _, there := now.Lstat(path.Dir(name)); !there {
			if err := carry(path.Dir(name)); err != nil {
				return err
			}
		}
		node, _ := then.Lstat(name)
		made = append(made, name)
		return now.Copy(name, node, then, name)
	}
	for _, m := range contents.Managed() {
		node, there := then.Lstat(m.Path)
		lost := there && node.Type != layers.TypeDir && tree.Within(m.Path, "/etc") && s.mco.wrote(m.Path) &&
			Alike(previous, then, m.Path) && !Alike(then, now, m.Path)
		if !lost {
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
