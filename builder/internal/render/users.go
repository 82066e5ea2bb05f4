package render

import (
	"path"
	"slices"
	"strconv"

	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/layers"
)

func (p *passwd) checkUser(user spec.User) bool {
	row, known := p.FindUser(user.Name)
	valid := p.checkName(user.Place, user.Name, known)
	if user.UID != nil && strconv.Itoa(*user.UID) != row.Field(accounts.PasswdUID) {
		if err := p.uids.claim(*user.UID, user.Name); err != nil {
			p.problems.Errorf(user.Place, "%v", err)
			valid = false
		}
	}
	for field, name := range map[string]*string{"homeDir": user.HomeDir, "shell": user.Shell} {
		if given(name) && !path.IsAbs(*name) {
			p.problems.Errorf(user.Place, "%s of %q is %q: give an absolute path", field, user.Name, *name)
			valid = false
		}
	}
	return p.checkText(user.Place, user.Name, map[string]*string{
		"passwordHash": user.PasswordHash, "gecos": user.Gecos, "homeDir": user.HomeDir, "shell": user.Shell,
	}) && valid
}

// given is false for an empty text too, which Ignition does not pass to useradd.
func given(text *string) bool { return text != nil && *text != "" }

func (p *passwd) setUser(user spec.User) {
	old, known := p.FindUser(user.Name)
	row := old
	if !known {
		var ok bool
		if row, ok = p.newUser(user); !ok {
			return
		}
	}
	if user.UID != nil {
		row = row.With(accounts.PasswdUID, strconv.Itoa(*user.UID))
	}
	if given(user.PrimaryGroup) {
		gid, ok := p.primaryGroup(user)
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
		p.setPassword(user)
	}
	if !slices.Equal(row, old) {
		p.store(user.Place, p.Passwd, row)
	}
	if !known {
		p.made[user.Name] = true
		p.sysusers.user(row)
	}
	var joined []string
	for _, group := range user.Groups {
		if !slices.Contains(joined, group) && p.join(user, group) {
			joined = append(joined, group)
		}
	}
	p.users = append(p.users, layers.User{Name: user.Name, Config: user.Config, Groups: joined, Fields: fieldsSet(map[string]bool{
		layers.FieldPassword: user.PasswordHash != nil, layers.FieldID: user.UID != nil,
		layers.FieldPrimaryGroup: given(user.PrimaryGroup), layers.FieldGecos: given(user.Gecos),
		layers.FieldHome: given(user.HomeDir), layers.FieldShell: given(user.Shell),
	})})
}

// setPassword leaves the date of the last change empty in a new line, which
// turns ageing off and keeps the image reproducible.
func (p *passwd) setPassword(user spec.User) {
	shadow, ok := p.Shadow.Get(user.Name)
	if !ok {
		shadow = accounts.Row{user.Name, "", "", "", "", "", "", "", ""}
	}
	p.store(user.Place, p.Shadow, shadow.With(accounts.Password, password(user.PasswordHash)))
}

// newUser returns the line that useradd would write with no options.
func (p *passwd) newUser(user spec.User) (accounts.Row, bool) {
	var uid, gid int
	var err error
	if user.UID != nil {
		uid = *user.UID
	} else if uid, err = p.uids.allocate(user.Name, user.System); err != nil {
		p.problems.Errorf(user.Place, "%v", err)
		return nil, false
	}
	ok := true
	if !given(user.PrimaryGroup) {
		gid, ok = p.defaultGroup(user, uid)
	}
	home := "/home/" + user.Name
	if user.Name == "root" {
		home = "/root"
	}
	return accounts.Row{user.Name, "x", strconv.Itoa(uid), strconv.Itoa(gid), "", home, p.shell}, ok
}

func (p *passwd) defaultGroup(user spec.User, uid int) (int, bool) {
	const usersGID = 100
	if user.NoUserGroup {
		if gid, ok := p.GID("users"); ok {
			return gid, true
		}
		if p.gids.reserve(usersGID, "users") {
			p.addGroup(user.Place, "users", usersGID)
			return usersGID, true
		}
		return p.addGroupWithFreeID(user.Place, "users", true)
	}
	if gid, ok := p.GID(user.Name); ok {
		return gid, true
	}
	if p.gids.reserve(uid, user.Name) {
		p.gids.picked[user.Name] = p.uids.picked[user.Name]
		p.addGroup(user.Place, user.Name, uid)
		return uid, true
	}
	return p.addGroupWithFreeID(user.Place, user.Name, user.System)
}

func (p *passwd) primaryGroup(user spec.User) (int, bool) {
	name := *user.PrimaryGroup
	if gid, ok := p.GID(name); ok {
		return gid, true
	}
	if gid, err := strconv.Atoi(name); err == nil && p.gids.holder[gid] != "" {
		return gid, true
	}
	if p.hasBase {
		p.problems.Errorf(user.Place, "neither the base nor a config has %q, the primaryGroup of %s: check the name, or declare it under passwd.groups", name, user.Name)
	}
	return 0, !p.hasBase
}

// removeUser does what userdel does, and leaves the home directory.
func (p *passwd) removeUser(user spec.User) {
	row, known := p.Passwd.Get(user.Name)
	_, fixed := p.LibPasswd.Get(user.Name)
	switch {
	case !p.checkName(user.Place, user.Name, known):
		return
	case user.Name == "root":
		p.problems.Errorf(user.Place, `a host cannot boot without root: to lock it, set passwordHash: "*"`)
		return
	case fixed:
		p.problems.Errorf(user.Place, "the user %s is in the base's %s: remove it from the base instead", user.Name, accounts.LibPasswdPath)
		return
	}
	p.users = append(p.users, layers.User{Name: user.Name, Config: user.Config, Absent: true})
	if !known {
		return
	}
	p.Passwd.Delete(user.Name)
	p.Shadow.Delete(user.Name)
	for _, group := range p.Group.Rows() {
		p.store(user.Place, p.Group, group.WithMember(accounts.Members, user.Name, false))
	}
	for _, group := range p.GShadow.Rows() {
		group = group.WithMember(accounts.Members, user.Name, false)
		p.store(user.Place, p.GShadow, group.WithMember(accounts.GShadowAdmins, user.Name, false))
	}
	own, _ := p.Group.Get(user.Name)
	declared := slices.ContainsFunc(p.groups, func(group layers.Group) bool { return group.Name == user.Name })
	if own.Field(accounts.GroupGID) == row.Field(accounts.PasswdGID) && own.Field(accounts.Members) == "" && !declared && p.primaryUserOf(own) == "" {
		p.Group.Delete(user.Name)
		p.GShadow.Delete(user.Name)
	}
}
