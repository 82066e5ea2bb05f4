package render

import (
	"path"
	"slices"
	"strconv"

	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/layers"
)

func (l *logins) checkUser(user spec.User) bool {
	row, known := l.FindUser(user.Name)
	sound := l.checkName(user.Place, user.Name, known)
	if user.UID != nil && strconv.Itoa(*user.UID) != row.Field(accounts.PasswdUID) {
		if err := l.uids.claim(*user.UID, user.Name); err != nil {
			l.problems.Errorf(user.Place, "%v", err)
			sound = false
		}
	}
	for field, name := range map[string]*string{"homeDir": user.HomeDir, "shell": user.Shell} {
		if given(name) && !path.IsAbs(*name) {
			l.problems.Errorf(user.Place, "%s of %q is %q: give an absolute path", field, user.Name, *name)
			sound = false
		}
	}
	return l.checkText(user.Place, user.Name, map[string]*string{
		"passwordHash": user.PasswordHash, "gecos": user.Gecos, "homeDir": user.HomeDir, "shell": user.Shell,
	}) && sound
}

// given is false for an empty text too, which Ignition does not pass to useradd.
func given(text *string) bool { return text != nil && *text != "" }

func (l *logins) setUser(user spec.User) {
	old, known := l.FindUser(user.Name)
	row := old
	if !known {
		var ok bool
		if row, ok = l.newUser(user); !ok {
			return
		}
	}
	if user.UID != nil {
		row = row.With(accounts.PasswdUID, strconv.Itoa(*user.UID))
	}
	if given(user.PrimaryGroup) {
		gid, ok := l.primaryGroup(user)
		if !ok {
			return
		}
		row = row.With(accounts.PasswdGID, strconv.Itoa(gid))
	}
	for column, text := range map[int]*string{accounts.PasswdGecos: user.Gecos, accounts.PasswdHome: user.HomeDir, accounts.PasswdShell: user.Shell} {
		if given(text) {
			row = row.With(column, *text)
		}
	}
	if user.PasswordHash != nil || !known {
		row = row.With(accounts.Password, "x")
		l.setPassword(user)
	}
	if !slices.Equal(row, old) {
		l.store(user.Place, l.Passwd, row)
	}
	if !known {
		l.made[user.Name] = true
		l.sysusers.user(row)
	}
	var joined []string
	for _, group := range user.Groups {
		if !slices.Contains(joined, group) && l.join(user, group) {
			joined = append(joined, group)
		}
	}
	l.users = append(l.users, layers.User{Name: user.Name, Config: user.Config, Groups: joined, Fields: fieldsSet(map[string]bool{
		layers.FieldPassword: user.PasswordHash != nil, layers.FieldID: user.UID != nil,
		layers.FieldPrimaryGroup: given(user.PrimaryGroup), layers.FieldGecos: given(user.Gecos),
		layers.FieldHome: given(user.HomeDir), layers.FieldShell: given(user.Shell),
	})})
}

// setPassword leaves the date of the last change empty in a new line, which
// turns ageing off and keeps the image reproducible.
func (l *logins) setPassword(user spec.User) {
	shadow, ok := l.Shadow.Get(user.Name)
	if !ok {
		shadow = accounts.Row{user.Name, "", "", "", "", "", "", "", ""}
	}
	l.store(user.Place, l.Shadow, shadow.With(accounts.Password, password(user.PasswordHash)))
}

// newUser returns the line that useradd would write with no options.
func (l *logins) newUser(user spec.User) (accounts.Row, bool) {
	var uid, gid int
	var err error
	if user.UID != nil {
		uid = *user.UID
	} else if uid, err = l.uids.allocate(user.Name, user.System); err != nil {
		l.problems.Errorf(user.Place, "%v", err)
		return nil, false
	}
	ok := true
	if !given(user.PrimaryGroup) {
		gid, ok = l.defaultGroup(user, uid)
	}
	home := "/home/" + user.Name
	if user.Name == "root" {
		home = "/root"
	}
	return accounts.Row{user.Name, "x", strconv.Itoa(uid), strconv.Itoa(gid), "", home, l.shell}, ok
}

func (l *logins) defaultGroup(user spec.User, uid int) (int, bool) {
	const usersGID = 100
	if user.NoUserGroup {
		if gid, ok := l.GID("users"); ok {
			return gid, true
		}
		if l.gids.reserve(usersGID, "users") {
			l.addGroup(user.Place, "users", usersGID)
			return usersGID, true
		}
		return l.addGroupWithFreeID(user.Place, "users", true)
	}
	if gid, ok := l.GID(user.Name); ok {
		return gid, true
	}
	if l.gids.reserve(uid, user.Name) {
		l.gids.picked[user.Name] = l.uids.picked[user.Name]
		l.addGroup(user.Place, user.Name, uid)
		return uid, true
	}
	return l.addGroupWithFreeID(user.Place, user.Name, user.System)
}

func (l *logins) primaryGroup(user spec.User) (int, bool) {
	name := *user.PrimaryGroup
	if gid, ok := l.GID(name); ok {
		return gid, true
	}
	if gid, err := strconv.Atoi(name); err == nil && l.gids.holder[gid] != "" {
		return gid, true
	}
	if l.hasBase {
		l.problems.Errorf(user.Place, "neither the base nor a config has %q, the primaryGroup of %s: check the name, or declare it under passwd.groups", name, user.Name)
	}
	return 0, !l.hasBase
}

// removeUser does what userdel does, and leaves the home directory.
func (l *logins) removeUser(user spec.User) {
	row, known := l.Passwd.Get(user.Name)
	_, fixed := l.LibPasswd.Get(user.Name)
	switch {
	case !l.checkName(user.Place, user.Name, known):
		return
	case user.Name == "root":
		l.problems.Errorf(user.Place, `a host cannot boot without root: to lock it, set passwordHash: "*"`)
		return
	case fixed:
		l.problems.Errorf(user.Place, "the user %s is in the base's %s: remove it from the base instead", user.Name, accounts.LibPasswdPath)
		return
	}
	l.users = append(l.users, layers.User{Name: user.Name, Config: user.Config, Absent: true})
	if !known {
		return
	}
	l.Passwd.Delete(user.Name)
	l.Shadow.Delete(user.Name)
	for _, group := range l.Group.Rows() {
		l.store(user.Place, l.Group, group.WithMember(accounts.Members, user.Name, false))
	}
	for _, group := range l.GShadow.Rows() {
		group = group.WithMember(accounts.Members, user.Name, false)
		l.store(user.Place, l.GShadow, group.WithMember(accounts.GShadowAdmins, user.Name, false))
	}
	own, _ := l.Group.Get(user.Name)
	declared := slices.ContainsFunc(l.groups, func(group layers.Group) bool { return group.Name == user.Name })
	if own.Field(accounts.GroupGID) == row.Field(accounts.PasswdGID) && own.Field(accounts.Members) == "" && !declared && l.primaryUserOf(own) == "" {
		l.Group.Delete(user.Name)
		l.GShadow.Delete(user.Name)
	}
}
