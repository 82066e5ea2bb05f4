package merge

import (
	"context"
	"path"
	"slices"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/coreos/ignition/v2/config/validate"

	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// Finish ends the fold: it settles clashes between sections, validates the
// result, downloads the sources that are left, and fills s.
func (m *Merger) Finish(ctx context.Context, s *spec.Spec, fetcher *fetch.Fetcher, problems *problem.List) {
	unitNodes := m.settleUnits(problems)
	var resources []types.Resource
	for e := range m.nodes.all() {
		if file := e.value.file; file != nil {
			resources = append(append(resources, file.Contents), file.Append...)
		}
	}
	m.sources.Download(ctx, fetcher, m.rest.Ignition, resources)

	s.Nodes = make([]spec.Node, 0, len(m.nodes.byKey)+len(unitNodes))
	for e := range m.nodes.all() {
		if n := m.specNode(e); m.valid(&n, problems) {
			s.Nodes = append(s.Nodes, n)
		}
	}
	s.Nodes = append(s.Nodes, unitNodes...)
	for e := range m.units.all() {
		s.Units = append(s.Units, spec.Unit{Origin: e.Origin, Name: e.key, Enabled: e.value.Enabled, Mask: e.value.Mask})
	}
	for e := range m.users.all() {
		s.Users = append(s.Users, specUser(e))
	}
	for e := range m.groups.all() {
		g := e.value
		s.Groups = append(s.Groups, spec.Group{
			Origin: e.Origin, Name: g.Name, GID: g.Gid, PasswordHash: g.PasswordHash,
			System: util.IsTrue(g.System), Absent: util.IsFalse(g.ShouldExist),
		})
	}
	m.validateDisks(problems)
}

func (m *Merger) specNode(e *entry[node]) spec.Node {
	n := spec.Node{Origin: e.Origin, Path: e.key}
	var common types.Node
	var mode *int
	switch v := e.value; {
	case v.file != nil:
		n.Type, common, mode = layers.TypeFile, v.file.Node, v.file.Mode
		n.HasContents, n.Contents = v.file.Contents.Source != nil, m.sources.Bytes(v.file.Contents)
		n.ContentsStart = m.sources.Start(v.file.Contents)
		for _, resource := range v.file.Append {
			n.Append = append(n.Append, m.sources.Bytes(resource))
			n.AppendStarts = append(n.AppendStarts, m.sources.Start(resource))
		}
	case v.directory != nil:
		n.Type, common, mode = layers.TypeDir, v.directory.Node, v.directory.Mode
	case util.IsTrue(v.link.Hard):
		n.Type, n.Target, common.Overwrite = layers.TypeHardlink, *v.link.Target, v.link.Overwrite
	default:
		n.Type, n.Target, common = layers.TypeSymlink, *v.link.Target, v.link.Node
	}
	if mode != nil {
		n.Mode = new(uint32(*mode))
	}
	n.Overwrite = common.Overwrite
	n.User, n.Group = owner(common.User.ID, common.User.Name), owner(common.Group.ID, common.Group.Name)
	return n
}

func owner(id *int, name *string) spec.Owner {
	if name == nil {
		return spec.Owner{ID: id}
	}
	return spec.Owner{ID: id, Name: *name}
}

// valid applies Ignition's rules that span entries or configs.
func (m *Merger) valid(n *spec.Node, problems *problem.List) bool {
	for _, o := range []spec.Owner{n.User, n.Group} {
		// Within one config this has been reported already.
		if o.ID != nil && o.Name != "" && len(n.Overrides) > 0 {
			problems.Errorf(n.Place, "merged with %s, %s has an owner both by id (%d) and by name (%s); use one form in all configs",
				n.Overrides[len(n.Overrides)-1], n.Path, *o.ID, o.Name)
			return false
		}
	}
	for parent := path.Dir(n.Path); parent != "/"; parent = path.Dir(parent) {
		if e := m.nodes.get(parent); e != nil && e.value.link != nil {
			problems.Errorf(n.Place, "%s is below the link %s of %s; declare it at the link's target", n.Path, parent, e.Config)
			return false
		}
	}
	if n.Type == layers.TypeHardlink {
		if e := m.nodes.get(path.Clean(n.Target)); e != nil && e.value.directory != nil {
			problems.Errorf(n.Place, "%s is a hard link to the directory %s; make it a symlink", n.Path, n.Target)
			return false
		}
	}
	return true
}

func (m *Merger) validateDisks(problems *problem.List) {
	if !hasDisks(m.rest.Storage) || problems.Count(problem.Error) > 0 {
		return
	}
	at := m.disksAt.At("storage")
	for _, found := range validate.ValidateWithContext(m.Disks(), nil).Entries {
		if found.Kind.IsFatal() {
			at.Errorf("after merging, %s: %s; make the configs agree", found.Context, found.Message)
		}
	}
}

func specUser(e *entry[types.PasswdUser]) spec.User {
	u := e.value
	return spec.User{
		Origin: e.Origin, Name: u.Name, UID: u.UID,
		PasswordHash: u.PasswordHash, Gecos: u.Gecos, HomeDir: u.HomeDir, PrimaryGroup: u.PrimaryGroup, Shell: u.Shell,
		Groups: texts(u.Groups), SSHAuthorizedKeys: texts(union(u.SSHAuthorizedKeys)),
		NoCreateHome: util.IsTrue(u.NoCreateHome), NoUserGroup: util.IsTrue(u.NoUserGroup), System: util.IsTrue(u.System),
		Absent: util.IsFalse(u.ShouldExist),
	}
}

func texts[T ~string](items []T) []string {
	var all []string
	for _, item := range items {
		all = append(all, string(item))
	}
	return all
}

// settleUnits returns the paths that the systemd section writes. Where storage
// declares one of them too, the loser leaves the merged config.
func (m *Merger) settleUnits(problems *problem.List) []spec.Node {
	var nodes []spec.Node
	claim := func(n spec.Node, by mark) bool {
		n.Origin, n.ContentsStart = by.Origin, by.start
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
		n.Origin = overriding(mark{Origin: n.Origin, step: step}, e.mark).Origin
		m.nodes.remove(n.Path)
		return true
	}
	// A later entry with no source of its own only adjusts the unit's text.
	if file != nil && e.value.contentsStep <= step && n.Type == layers.TypeFile {
		file.Contents = m.sources.Inline(n.Contents, n.ContentsStart)
	}
	e.mark = overriding(e.mark, mark{Origin: n.Origin, step: step})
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
