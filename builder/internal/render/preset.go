package render

import (
	"path"
	"slices"

	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// writePreset records the units' states. On a first boot systemd enables every
// unit that no preset mentions, and some builds disable those that one rejects.
func (r *renderer) writePreset(changes []unitChange) {
	after := units.New(r.view)
	var enabled, disabled []string
	decided := map[string]bool{}
	for _, c := range changes {
		if is(c.Enabled, false) {
			disabled, decided[c.Name] = append(disabled, c.Name), true
		}
	}
	// record goes by the links that the unit has now.
	record := func(name string) {
		if decided[name] {
			return
		}
		decided[name] = true
		file, _ := after.Find(name)
		linked := func(link units.Link) bool { return link.Target == file && exists(r.view, link.Path) }
		switch plan := r.planFor(after, name); {
		case len(plan.Links) == 0:
		case slices.ContainsFunc(plan.Links, linked):
			enabled = append(enabled, name)
		default:
			disabled = append(disabled, name)
		}
	}
	for _, c := range changes {
		if is(c.Enabled, true) && !c.plan.Missing && !c.plan.Masked && len(c.plan.Units) > 0 {
			// Presets know a unit by its own name, not by an alias.
			enabled, decided[c.plan.Units[0]] = append(enabled, c.plan.Units[0]), true
		}
	}
	for _, c := range changes {
		for _, also := range c.plan.Units {
			record(also)
		}
		if is(c.Mask, false) {
			record(c.Name)
		}
	}
	for _, e := range r.view.entries {
		if name := path.Base(e.Path); e.node != nil && e.Type != layers.TypeDir && units.CheckName(name) == nil {
			if file, _ := after.Find(name); file != "" && r.leadsTo(file, e.Path) {
				record(name)
			}
		}
	}
	if len(enabled)+len(disabled) > 0 {
		r.generate(layers.PresetPath, append(r.ignoreLines(after, enabled, disabled), units.Preset(enabled, disabled)...))
	}
}

// ignoreLines keeps a first boot from enabling a disabled unit through an enabled
// one's Also=. Before version 254 systemd skips such lines, and goes by the next match.
func (r *renderer) ignoreLines(all *units.Tree, enabled, disabled []string) []byte {
	off := map[string]bool{}
	for _, name := range disabled {
		off[name] = true
	}
	var lines []byte
	for _, name := range slices.Compact(slices.Sorted(slices.Values(enabled))) {
		if slices.ContainsFunc(r.planFor(all, name).Units, func(also string) bool { return off[also] }) {
			lines = append(lines, "ignore "+name+"\n"...)
		}
	}
	return lines
}
