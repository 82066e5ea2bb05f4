package render

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// unitChange is a unit with what enabling it takes.
type unitChange struct {
	spec.Unit
	plan units.Plan
	// links are the resolved paths of the links that it has, or must not have.
	links []string
}

func (c *unitChange) path() string { return path.Join(units.Dir, c.Name) }

func is(flag *bool, want bool) bool { return flag != nil && *flag == want }

// applyUnits disables before it enables, so that no Also= of a disabled unit
// takes away what another entry asks for.
func (r *renderer) applyUnits() {
	changes := make([]unitChange, 0, len(r.spec.Units))
	for _, unit := range r.spec.Units {
		if err := units.CheckName(unit.Name); err != nil {
			r.problems.Errorf(unit.Place, "%v", err)
			continue
		}
		changes = append(changes, unitChange{Unit: unit})
	}
	slices.SortFunc(changes, func(a, b unitChange) int {
		return cmp.Or(cmp.Compare(a.Rank, b.Rank), strings.Compare(a.Name, b.Name))
	})
	for _, c := range changes {
		if is(c.Mask, false) {
			r.unmask(c.Unit)
		}
	}
	before := units.New(r.view)
	disabled := map[string]bool{}
	for i := range changes {
		c := &changes[i]
		if c.Enabled != nil {
			c.plan = r.planFor(before, c.Name)
		}
		if is(c.Enabled, false) {
			disabled[c.Name] = true
			var err error
			c.links, err = before.Disable(c.Name)
			r.readErr = cmp.Or(r.readErr, err)
		}
	}
	for i := range changes {
		if is(changes[i].Enabled, false) {
			r.disable(&changes[i])
		}
	}
	for i := range changes {
		if is(changes[i].Enabled, true) {
			r.enable(&changes[i], disabled)
		}
	}
	r.repairDangling()
	r.summarizeUnits(changes)
	r.writePreset(changes)
}

func (r *renderer) planFor(all *units.Tree, unit string) units.Plan {
	plan, err := all.Enable(unit)
	r.readErr = cmp.Or(r.readErr, err)
	return plan
}

func hasUnit(all *units.Tree, unit string) bool {
	file, _ := all.Find(unit)
	return file != ""
}

func (r *renderer) unmask(unit spec.Unit) {
	name, err := tree.ResolveParent(r.view, path.Join(units.Dir, unit.Name))
	if err != nil {
		return // Reported for the first link that goes there.
	}
	if e := r.view.entries[name]; e != nil && e.rank < unit.Rank && r.isMask(name) {
		r.view.drop(name)
	}
	if r.view.entries[name] == nil && r.isMask(name) {
		r.view.set(absent(name, r.lastLayer()))
	}
	if masked, _ := units.New(r.view).Masked(unit.Name); masked {
		r.problems.Report(problem.UnitConflict, unit.Place, path.Join(units.Dir, unit.Name), "%s stays masked, by a config's own link or empty file, or outside %s: remove that, or give the unit contents", unit.Name, units.Dir)
	}
}

func (r *renderer) isMask(name string) bool {
	end, node, ok := tree.Find(r.view, name)
	return end == units.MaskTarget || ok && end == name && node.Type == layers.TypeFile && node.Size == 0
}

// disable also lists the links that the unit has never had, so that one made on
// a host does not outlive the update.
func (r *renderer) disable(c *unitChange) {
	for _, name := range c.links {
		e := r.view.entries[name]
		if e != nil && e.node != nil && e.rank >= c.Rank {
			r.problems.Report(problem.UnitConflict, c.Place, c.path(), "%s is disabled, yet %s declares the link %s, which stays: remove one of the two", c.Name, e.at.Config, name)
			continue
		}
		if e != nil && e.node != nil {
			r.view.drop(name)
		}
		r.view.set(absent(name, r.lastLayer()))
	}
	for _, link := range c.plan.Links {
		if name, err := tree.ResolveParent(r.view, link.Path); err == nil && !exists(r.view, name) && !layers.IsState(name) {
			r.view.set(absent(name, r.lastLayer()))
			c.links = append(c.links, name)
		}
	}
}

func (r *renderer) enable(c *unitChange, disabled map[string]bool) {
	r.warnOfPlan(c)
	left := map[string]bool{}
	for i, also := range c.plan.Units {
		left[also] = i > 0 && disabled[also]
	}
	for _, link := range c.plan.Links {
		if left[path.Base(link.Path)] || left[path.Base(link.Target)] {
			continue
		}
		e := entryOf(tarball.Symlink(link.Path, link.Target), r.lastLayer())
		e.at = c.Place
		err := r.resolve(e)
		if err == nil && r.mayReplace(c, e) {
			err = r.view.put(e)
		}
		if err != nil {
			r.problems.Errorf(c.Place, "%s cannot be enabled: %v", c.Name, err)
		} else if end, _, _ := tree.Find(r.view, e.Path); r.leadsTo(link.Target, end) {
			c.links = append(c.links, e.Path)
		}
	}
}

func (r *renderer) leadsTo(name, end string) bool {
	resolved, _, _ := tree.Find(r.view, name)
	return resolved == end
}

func (r *renderer) warnOfPlan(c *unitChange) {
	switch {
	case c.plan.Missing && r.hasBase:
		r.problems.Report(problem.UnitNotEnabled, c.Place, c.path(), "%s is not enabled, since neither the base nor a config has it: check the name, or give it contents", c.Name)
	case c.plan.Masked:
		r.problems.Report(problem.UnitNotEnabled, c.Place, c.path(), "%s is not enabled, since it is masked: set mask: false, or remove enabled", c.Name)
	case c.plan.Static:
		r.problems.Report(problem.UnitNotEnabled, c.Place, c.path(), "%s has no [Install] section, so enabling it changes nothing: add one with WantedBy=, or remove enabled", c.Name)
	}
	for _, fault := range c.plan.Faults {
		r.problems.Report(problem.UnitNotEnabled, c.Place, c.path(), "%s", fault)
	}
}

// mayReplace reports whether a unit's link may replace what stands at its path.
func (r *renderer) mayReplace(c *unitChange, link *entry) bool {
	old, taken := r.view.Node(link.Path)
	if !taken {
		return true
	}
	end, _, resolves := tree.Find(r.view, link.Path)
	same, owner := r.leadsTo(link.Target, end), r.view.entries[link.Path]
	switch {
	case owner != nil && owner.node != nil:
		if !same {
			r.problems.Report(problem.UnitConflict, c.Place, c.path(), "enabling %s would link %s, which stays as %s declares it: remove one of the two", c.Name, link.Path, owner.at.Config)
		}
		return false
	case old.Type == layers.TypeDir:
		r.problems.Report(problem.UnitConflict, c.Place, c.path(), "enabling %s would link %s, which is a directory: remove it from the base", c.Name, link.Path)
		return false
	case same:
	case end == units.MaskTarget && path.Base(path.Dir(link.Path)) == path.Base(units.Dir):
		r.problems.Report(problem.UnitConflict, c.Place, c.path(), "the alias %s of %s stays masked: set mask: false on it", path.Base(link.Path), c.Name)
		return false
	case owner != nil:
		r.problems.Report(problem.UnitConflict, c.Place, c.path(), "%s takes the link %s from %s: enable only one of them", c.Name, link.Path, path.Base(old.Target))
	case !resolves && end != units.MaskTarget:
		r.noteRepair(c.Place, units.Repair{Path: link.Path, Old: old.Target, New: link.Target})
	default:
		r.problems.Notef(c.Place, "enabling %s replaces the base's %s", c.Name, link.Path)
	}
	return true
}

func (r *renderer) repairDangling() {
	ours := func(name string) bool { return r.view.entries[name] != nil }
	repairs, _ := units.Dangling(r.view, ours)
	for _, repair := range repairs {
		if checkPath(repair.Path, "") != nil {
			continue // No layer can name it.
		}
		e := absent(repair.Path, r.lastLayer())
		if repair.New != "" {
			e = entryOf(tarball.Symlink(repair.Path, repair.New), r.lastLayer())
		}
		r.view.set(e)
		r.noteRepair(problem.Place{}, repair)
	}
}

func (r *renderer) noteRepair(at problem.Place, repair units.Repair) {
	if repair.New == "" {
		r.problems.Report(problem.UnitLinkRepaired, at, repair.Path, "removed the dangling link %s, which led to %s", repair.Path, repair.Old)
	} else {
		r.problems.Report(problem.UnitLinkRepaired, at, repair.Path, "repointed the dangling link %s from %s to %s", repair.Path, repair.Old, repair.New)
	}
}

func (r *renderer) summarizeUnits(changes []unitChange) {
	for _, c := range changes {
		links := slices.DeleteFunc(c.links, func(name string) bool { return exists(r.view, name) != is(c.Enabled, true) })
		slices.Sort(links)
		r.summary.Units = append(r.summary.Units, layers.Unit{
			Name: c.Name, Config: r.spec.Configs[c.Rank], Enabled: c.Enabled, Masked: c.Mask, Links: slices.Compact(links),
		})
	}
	slices.SortFunc(r.summary.Units, func(a, b layers.Unit) int { return strings.Compare(a.Name, b.Name) })
}
