package merge

import (
	"slices"

	"github.com/coreos/ignition/v2/config/util"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// settleUnits returns the paths that the systemd section writes. Where storage
// declares one of them too, the loser leaves the merged config.
func (m *Merger) settleUnits(problems *problem.List) []spec.Node {
	var nodes []spec.Node
	claim := func(n spec.Node, by mark) bool {
		n.Origin = by.Origin
		won := m.claim(&n, by.step, problems)
		if won {
			nodes = append(nodes, n)
		}
		return won
	}
	for e := range m.units.all() {
		u, path := &e.value, units.Dir+"/"+e.key
		if util.IsFalse(u.Mask) {
			m.unmask(path, u.mask.step)
		}
		switch {
		case util.IsTrue(u.Mask):
			if !claim(spec.Node{Path: path, Type: layers.TypeSymlink, Target: units.MaskTarget}, overriding(u.mask, u.contents)) {
				u.Mask, u.Contents = nil, nil
			}
		case util.NotEmpty(u.Contents):
			if !claim(textFile(path, *u.Contents), u.contents) {
				u.Contents = nil
			}
		}
		for dropin := range u.dropins.all() {
			if text := dropin.value.Contents; text != nil && !claim(textFile(path+".d/"+dropin.key, *text), dropin.mark) {
				u.dropins.remove(dropin.key)
			}
		}
	}
	return nodes
}

func textFile(path, text string) spec.Node {
	return spec.Node{Path: path, Type: layers.TypeFile, Mode: new(uint32(0o644)), HasContents: true, Contents: []byte(text)}
}

// unmask drops a mask that storage.links made no later than step.
func (m *Merger) unmask(path string, step int) {
	if e := m.nodes.get(path); e != nil && e.step <= step && e.value.link != nil && *e.value.link.Target == units.MaskTarget {
		m.nodes.remove(path)
	}
}

// claim reports whether the systemd section's node, set in that step, gets its path.
func (m *Merger) claim(n *spec.Node, step int, problems *problem.List) bool {
	e := m.nodes.get(n.Path)
	if e == nil {
		return true
	}
	file := e.value.file
	setsContents := file == nil || e.value.contentsStep > 0
	if e.step < step || e.step == step && setsContents {
		if e.step == step {
			problems.Warnf(e.Place, "%s is also declared on line %d, in the systemd section, which wins; remove one of the two", n.Path, n.Line)
		}
		n.Origin = overriding(mark{n.Origin, step}, e.mark).Origin
		m.nodes.remove(n.Path)
		return true
	}
	// A later entry with no source of its own only adjusts the unit's text.
	if file != nil && e.value.contentsStep <= step && n.Type == layers.TypeFile {
		file.Contents = m.sources.Inline(n.Contents)
	}
	e.mark = overriding(e.mark, mark{n.Origin, step})
	return false
}

// overriding returns winner, with the earlier configs of loser among those that it overrides.
func overriding(winner, loser mark) mark {
	if loser.step == 0 || loser.step > winner.step {
		return winner
	}
	names := union(slices.Concat(loser.Overrides, []string{loser.Config}, winner.Overrides))
	winner.Overrides = slices.DeleteFunc(names, func(name string) bool { return name == winner.Config })
	return winner
}
