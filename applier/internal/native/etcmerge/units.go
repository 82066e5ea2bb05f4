package etcmerge

import (
	"maps"
	"os"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
)

// cleanUnits takes back local links that contradict the image or lead nowhere in it.
func (m *merge) cleanUnits() error {
	if !slices.ContainsFunc(slices.Collect(maps.Keys(m.placed)), func(name string) bool { return tree.Within(name, units.Dir) }) {
		return nil
	}
	// Each step reads what the one before has left.
	for _, step := range []func(*layerfs.Stack) error{m.dropMasks, m.repairDangling, m.dropEnablement} {
		if err := step(layerfs.Image(m.root, m.d).Cover("/etc", m.upper)); err != nil {
			return err
		}
	}
	return nil
}

func (m *merge) dropMasks(view *layerfs.Stack) error {
	all := units.New(view)
	for _, unit := range m.next.summary.Units {
		mustRun := unit.Enabled != nil && *unit.Enabled
		if unit.Masked != nil {
			mustRun = !*unit.Masked
		}
		if mask := units.Dir + "/" + unit.Name; mustRun && m.placed[mask] {
			masked, err := all.Masked(unit.Name)
			if masked {
				err = m.drop(mask, "the config "+unit.Config+" does not let "+unit.Name+" be masked")
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *merge) dropEnablement(view *layerfs.Stack) error {
	all := units.New(view)
	for _, unit := range m.next.summary.Units {
		if unit.Enabled == nil || *unit.Enabled {
			continue
		}
		links, err := all.Disable(unit.Name)
		if err != nil {
			return err
		}
		for _, link := range links {
			if err := m.drop(link, "the config "+unit.Config+" disables "+unit.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *merge) repairDangling(view *layerfs.Stack) error {
	repairs, err := units.Dangling(view, func(name string) bool { return !m.placed[name] })
	if err != nil {
		return err
	}
	for _, repair := range repairs {
		if err := os.Remove(m.place(repair.Path)); err != nil {
			return err
		}
		if repair.New == "" {
			delete(m.placed, repair.Path)
			m.log.Infof("removed the local link %q: %q is gone", repair.Path, repair.Old)
			continue
		}
		if err := os.Symlink(repair.New, m.place(repair.Path)); err != nil {
			return err
		}
		m.log.Infof("pointed the local link %q at %q: %q is gone", repair.Path, repair.New, repair.Old)
	}
	return nil
}

// drop takes a local entry out of the new upper again.
func (m *merge) drop(name, reason string) error {
	if !m.placed[name] {
		return nil
	}
	if err := m.save(name, reason); err != nil {
		return err
	}
	delete(m.placed, name)
	return os.Remove(m.place(name))
}
