package render

import (
	"strconv"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/layers"
)

func (p *passwd) checkGroup(group spec.Group) bool {
	_, known := p.FindGroup(group.Name)
	valid := p.checkName(group.Place, group.Name, known)
	if group.GID != nil {
		if err := p.gids.claim(*group.GID, group.Name); err != nil {
			p.problems.Errorf(group.Place, "%v", err)
			valid = false
		}
	}
	return p.checkText(group.Place, group.Name, map[string]*string{"passwordHash": group.PasswordHash}) && valid
}

func (p *passwd) setGroup(group spec.Group) {
	row, known := p.FindGroup(group.Name)
	switch {
	case !known && group.GID != nil:
		p.addGroup(group.Place, group.Name, *group.GID)
	case !known:
		if _, ok := p.addGroupWithFreeID(group.Place, group.Name, group.System); !ok {
			return
		}
	case group.GID != nil:
		p.renumberGroup(group.Place, row, *group.GID)
	}
	if group.PasswordHash != nil {
		row, _ = p.FindGroup(group.Name)
		p.store(group.Place, p.Group, row.With(accounts.Password, "x"))
		shadow, ok := p.GShadow.Get(group.Name)
		if !ok {
			shadow = accounts.Row{group.Name, "", "", row.Field(accounts.Members)}
		}
		p.store(group.Place, p.GShadow, shadow.With(accounts.Password, password(group.PasswordHash)))
	}
	p.groups = append(p.groups, layers.Group{Name: group.Name, Config: group.Config, Fields: fieldsSet(map[string]bool{
		layers.FieldID: group.GID != nil, layers.FieldPassword: group.PasswordHash != nil,
	})})
}

func (p *passwd) addGroup(at problem.Place, name string, gid int) {
	p.store(at, p.Group, accounts.Row{name, "x", strconv.Itoa(gid), ""})
	p.store(at, p.GShadow, accounts.Row{name, "!", "", ""})
	p.sysusers.group(name, gid)
}

func (p *passwd) addGroupWithFreeID(at problem.Place, name string, system bool) (int, bool) {
	gid, err := p.gids.allocate(name, system)
	if err != nil {
		p.problems.Errorf(at, "%v", err)
		return 0, false
	}
	p.addGroup(at, name, gid)
	return gid, true
}

// renumberGroup takes the users whose primary group it is along, as groupmod does.
func (p *passwd) renumberGroup(at problem.Place, row accounts.Row, gid int) {
	old, text := row.Field(accounts.GroupGID), strconv.Itoa(gid)
	if old == text {
		return
	}
	p.store(at, p.Group, row.With(accounts.GroupGID, text))
	for _, user := range p.Passwd.Rows() {
		if user.Field(accounts.PasswdGID) == old {
			p.store(at, p.Passwd, user.With(accounts.PasswdGID, text))
		}
	}
}

// join makes user a member of a group. One from /usr/lib/group gets a line in
// /etc/group for that, as on CoreOS.
func (p *passwd) join(user spec.User, name string) bool {
	row, known := p.FindGroup(name)
	if !known {
		if !p.checkName(user.Place, name, false) {
			return false
		}
		if p.hasBase {
			p.problems.Report(problem.GroupMissing, user.Place, "", "neither the base nor a config has the group %s, so it is made for %s and grants nothing: check the name, or declare it under passwd.groups", name, user.Name)
		}
		if _, ok := p.addGroupWithFreeID(user.Place, name, true); !ok {
			return false
		}
		row, _ = p.FindGroup(name)
	}
	p.store(user.Place, p.Group, row.WithMember(accounts.Members, user.Name, true))
	shadow, ok := p.GShadow.Get(name)
	if !ok {
		shadow = accounts.Row{name, "!", "", row.Field(accounts.Members)}
	}
	p.store(user.Place, p.GShadow, shadow.WithMember(accounts.Members, user.Name, true))
	p.sysusers.member(user.Name, name)
	return true
}

func (p *passwd) removeGroup(group spec.Group) {
	row, known := p.Group.Get(group.Name)
	if !p.checkName(group.Place, group.Name, known) {
		return
	}
	if _, fixed := p.LibGroup.Get(group.Name); fixed {
		p.problems.Errorf(group.Place, "the group %s is in the base's %s: remove it from the base instead", group.Name, accounts.LibGroupPath)
		return
	}
	if user := p.primaryUserOf(row); user != "" {
		p.problems.Errorf(group.Place, "%s is the primary group of %s: remove that user too, or give it another primaryGroup", group.Name, user)
		return
	}
	p.Group.Delete(group.Name)
	p.GShadow.Delete(group.Name)
	p.sysusers.forget(group.Name)
	p.groups = append(p.groups, layers.Group{Name: group.Name, Config: group.Config, Absent: true})
}

func (p *passwd) primaryUserOf(group accounts.Row) string {
	for _, user := range p.Passwd.Rows() {
		if group != nil && user.Field(accounts.PasswdGID) == group.Field(accounts.GroupGID) {
			return user[accounts.Name]
		}
	}
	return ""
}
