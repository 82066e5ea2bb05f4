package render

import (
	"strconv"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/layers"
)

func (l *logins) checkGroup(group spec.Group) bool {
	_, known := l.FindGroup(group.Name)
	sound := l.checkName(group.Place, group.Name, known)
	if group.GID != nil {
		if err := l.gids.claim(*group.GID, group.Name); err != nil {
			l.problems.Errorf(group.Place, "%v", err)
			sound = false
		}
	}
	return l.checkText(group.Place, group.Name, map[string]*string{"passwordHash": group.PasswordHash}) && sound
}

func (l *logins) setGroup(group spec.Group) {
	row, known := l.FindGroup(group.Name)
	switch {
	case !known && group.GID != nil:
		l.addGroup(group.Place, group.Name, *group.GID)
	case !known:
		if _, ok := l.addGroupWithFreeID(group.Place, group.Name, group.System); !ok {
			return
		}
	case group.GID != nil:
		l.renumberGroup(group.Place, row, *group.GID)
	}
	if group.PasswordHash != nil {
		row, _ = l.FindGroup(group.Name)
		l.store(group.Place, l.Group, row.With(accounts.Password, "x"))
		shadow, ok := l.GShadow.Get(group.Name)
		if !ok {
			shadow = accounts.Row{group.Name, "", "", row.Field(accounts.Members)}
		}
		l.store(group.Place, l.GShadow, shadow.With(accounts.Password, password(group.PasswordHash)))
	}
	l.groups = append(l.groups, layers.Group{Name: group.Name, Config: group.Config, Fields: fieldsSet(map[string]bool{
		layers.FieldID: group.GID != nil, layers.FieldPassword: group.PasswordHash != nil,
	})})
}

func (l *logins) addGroup(at problem.Place, name string, gid int) {
	l.store(at, l.Group, accounts.Row{name, "x", strconv.Itoa(gid), ""})
	l.store(at, l.GShadow, accounts.Row{name, "!", "", ""})
	l.sysusers.group(name, gid)
}

func (l *logins) addGroupWithFreeID(at problem.Place, name string, system bool) (int, bool) {
	gid, err := l.gids.allocate(name, system)
	if err != nil {
		l.problems.Errorf(at, "%v", err)
		return 0, false
	}
	l.addGroup(at, name, gid)
	return gid, true
}

// renumberGroup takes the users whose primary group it is along, as groupmod does.
func (l *logins) renumberGroup(at problem.Place, row accounts.Row, gid int) {
	old, text := row.Field(accounts.GroupGID), strconv.Itoa(gid)
	if old == text {
		return
	}
	l.store(at, l.Group, row.With(accounts.GroupGID, text))
	for _, user := range l.Passwd.Rows() {
		if user.Field(accounts.PasswdGID) == old {
			l.store(at, l.Passwd, user.With(accounts.PasswdGID, text))
		}
	}
}

// join makes user a member of a group. One from /usr/lib/group gets a line in
// /etc/group for that, as on CoreOS.
func (l *logins) join(user spec.User, name string) bool {
	row, known := l.FindGroup(name)
	if !known {
		if !l.checkName(user.Place, name, false) {
			return false
		}
		if l.hasBase {
			l.problems.Report(problem.GroupMissing, user.Place, "", "neither the base nor a config has the group %s, so it is made for %s and grants nothing: check the name, or declare it under passwd.groups", name, user.Name)
		}
		if _, ok := l.addGroupWithFreeID(user.Place, name, true); !ok {
			return false
		}
		row, _ = l.FindGroup(name)
	}
	l.store(user.Place, l.Group, row.WithMember(accounts.Members, user.Name, true))
	shadow, ok := l.GShadow.Get(name)
	if !ok {
		shadow = accounts.Row{name, "!", "", row.Field(accounts.Members)}
	}
	l.store(user.Place, l.GShadow, shadow.WithMember(accounts.Members, user.Name, true))
	l.sysusers.member(user.Name, name)
	return true
}

func (l *logins) removeGroup(group spec.Group) {
	row, known := l.Group.Get(group.Name)
	if !l.checkName(group.Place, group.Name, known) {
		return
	}
	if _, fixed := l.LibGroup.Get(group.Name); fixed {
		l.problems.Errorf(group.Place, "the group %s is in the base's %s: remove it from the base instead", group.Name, accounts.LibGroupPath)
		return
	}
	if user := l.primaryUserOf(row); user != "" {
		l.problems.Errorf(group.Place, "%s is the primary group of %s: remove that user too, or give it another primaryGroup", group.Name, user)
		return
	}
	l.Group.Delete(group.Name)
	l.GShadow.Delete(group.Name)
	l.sysusers.forget(group.Name)
	l.groups = append(l.groups, layers.Group{Name: group.Name, Config: group.Config, Absent: true})
}

func (l *logins) primaryUserOf(group accounts.Row) string {
	for _, user := range l.Passwd.Rows() {
		if group != nil && user.Field(accounts.PasswdGID) == group.Field(accounts.GroupGID) {
			return user[accounts.Name]
		}
	}
	return ""
}
