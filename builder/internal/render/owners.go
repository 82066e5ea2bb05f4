package render

import (
	"fmt"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/layers"
)

// setOwners comes after the accounts, so that the configs' own users count.
func (r *renderer) setOwners(declared []*entry, p *passwd) {
	for _, e := range declared {
		if e.Type == layers.TypeHardlink {
			continue
		}
		var err error
		if e.UID, err = r.ownerID(e.node.User, e.UID, "user", p.UID); err != nil {
			r.problems.Errorf(e.at, "the owner of %s is refused: %v", e.node.Path, err)
		}
		if e.GID, err = r.ownerID(e.node.Group, e.GID, "group", p.GID); err != nil {
			r.problems.Errorf(e.at, "the group of %s is refused: %v", e.node.Path, err)
		}
		if e.node.User.ID == nil {
			e.User = e.node.User.Name
		}
		if e.node.Group.ID == nil {
			e.Group = e.node.Group.Name
		}
		r.warnOfPickedIDs(e, p)
	}
}

// warnOfPickedIDs covers what an ostree host takes from the image by number. It keeps
// the IDs that it has given out, so there the number may be another account's.
// State files go by name, and so does every path on a native host.
func (r *renderer) warnOfPickedIDs(e *entry, p *passwd) {
	const format = "the %s %s has no fixed ID, so on a host %s may belong to another: give it a %s under passwd.%[1]ss"
	switch {
	case !r.ostree || layers.IsState(e.Path) || e.Type == layers.TypeSymlink:
	case p.uids.picked[e.User] && r.hasBase:
		r.problems.Report(problem.OwnerIDNotFixed, e.at, e.node.Path, format, "user", e.User, e.node.Path, "uid")
	case p.gids.picked[e.Group] && r.hasBase:
		r.problems.Report(problem.OwnerIDNotFixed, e.at, e.node.Path, format, "group", e.Group, e.node.Path, "gid")
	}
}

func (r *renderer) ownerID(owner spec.Owner, unset int, kind string, lookup func(string) (int, bool)) (int, error) {
	if owner.ID != nil {
		return *owner.ID, checkID(*owner.ID)
	}
	if owner.Name == "" {
		return unset, nil
	}
	if id, ok := lookup(owner.Name); ok {
		return id, nil
	}
	if id, ok := conventionalIDs[owner.Name]; ok || !r.hasBase {
		return id, nil
	}
	return 0, fmt.Errorf("neither the base nor a config has the %s %q: check the name, declare it under passwd.%ss, or give an id", kind, owner.Name, kind)
}
