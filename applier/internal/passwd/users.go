package passwd

import (
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/layers"
)

// expired is an expiry date in 1970. It stops SSH keys too, which a locked password does not.
const expired = "1"

const shadowColumns = 9

// hasUser reports whether a side lets the user log in at all.
func (s side) hasUser(name string) bool {
	_, ok := s.FindUser(name)
	return ok && !s.users[name].Absent
}

// arrives reports whether the new image's user is to be added to the host. One
// that was deleted there stays deleted, unless a config declares it.
func (m *merger) arrives(name string) bool {
	_, local := m.host.Passwd.Get(name)
	_, known := m.old.Passwd.Get(name)
	user, declared := m.next.users[name]
	return !local && !user.Absent && (!known || declared)
}

func (m *merger) mergeUsers() {
	explicit := map[string]string{}
	for name, user := range m.next.users {
		if slices.Contains(user.Fields, layers.FieldID) {
			explicit[name] = user.Config
		}
	}
	m.uids = newIDs(accounts.PasswdPath, m.host.Passwd, m.next.Passwd, m.next.LibPasswd, m.ledger, explicit)
	for _, local := range m.host.Passwd.Rows() {
		name := local[accounts.Name]
		had, has := m.old.hasUser(name), m.next.hasUser(name)
		if has && !had {
			m.unlock(name)
		}
		m.updatePasswd(name)
		m.updateShadow(name)
		if had && !has || m.next.users[name].Absent {
			m.lock(name)
		}
	}
	for _, row := range m.next.Passwd.Rows() {
		if name := row[accounts.Name]; m.arrives(name) {
			m.arrived[name] = true
			m.set(m.host.Passwd, m.uids.admit(row).With(accounts.PasswdGID, m.hostGID(m.next, row)))
			m.host.Shadow.Delete(name)
			if shadow, ok := m.next.Shadow.Get(name); ok {
				m.set(m.host.Shadow, shadow)
			}
		}
	}
	// A user of /usr/lib/passwd may have a line in shadow alone.
	for _, row := range m.next.LibPasswd.Rows() {
		if _, done := m.host.Passwd.Get(row[accounts.Name]); !done {
			m.updateShadow(row[accounts.Name])
		}
	}
}

// hostGID returns the ID that the primary group of an image's user has on the host.
func (m *merger) hostGID(image side, user accounts.Row) string {
	gid := user.Field(accounts.PasswdGID)
	if id, ok := m.host.GID(image.groupNames[gid]); ok {
		return strconv.Itoa(id)
	}
	return gid
}

func (m *merger) updatePasswd(name string) {
	old, _ := m.old.Passwd.Get(name)
	local, _ := m.host.Passwd.Get(name)
	next, ok := m.next.FindUser(name)
	row, fields := mergeRow(old, local, next, accounts.PasswdUID, accounts.PasswdGID), m.next.users[name].Fields
	if password, ok := m.userPassword(name, old, local, next); ok {
		row = row.With(accounts.Password, password)
	}
	for field, column := range map[string]int{
		layers.FieldGecos: accounts.PasswdGecos, layers.FieldHome: accounts.PasswdHome, layers.FieldShell: accounts.PasswdShell,
	} {
		if ok && slices.Contains(fields, field) {
			row = row.With(column, next.Field(column))
		}
	}
	unedited := old != nil && local.Field(accounts.PasswdGID) == m.hostGID(m.old, old)
	if ok && (unedited || slices.Contains(fields, layers.FieldPrimaryGroup)) {
		row = row.With(accounts.PasswdGID, m.hostGID(m.next, next))
	}
	m.set(m.host.Passwd, row)
}

func (m *merger) userPassword(name string, old, local, next accounts.Row) (string, bool) {
	return mergePassword(old, local, next,
		slices.Contains(m.old.users[name].Fields, layers.FieldPassword),
		slices.Contains(m.next.users[name].Fields, layers.FieldPassword))
}

func (m *merger) updateShadow(name string) {
	old, _ := m.old.Shadow.Get(name)
	next, _ := m.next.Shadow.Get(name)
	local, ok := m.host.Shadow.Get(name)
	if !ok {
		if _, declared := m.next.users[name]; next != nil && (old == nil || declared) {
			m.set(m.host.Shadow, next)
		}
		return
	}
	// The date of the last change goes with the password that it describes.
	row := mergeRow(old, local, next, accounts.ShadowChanged)
	if password, ok := m.userPassword(name, old, local, next); ok {
		row = row.With(accounts.Password, password)
	}
	if password := row.Field(accounts.Password); next != nil && password == next.Field(accounts.Password) {
		if password != local.Field(accounts.Password) || local.Field(accounts.ShadowChanged) == old.Field(accounts.ShadowChanged) {
			row = row.With(accounts.ShadowChanged, next.Field(accounts.ShadowChanged))
		}
	}
	m.set(m.host.Shadow, row)
}

// lock does what `usermod --lock --expiredate 1` does, in a way that unlock can undo.
func (m *merger) lock(name string) {
	user, _ := m.host.Passwd.Get(name)
	if password := user.Field(accounts.Password); password != "x" && !strings.HasPrefix(password, "!") {
		m.set(m.host.Passwd, user.With(accounts.Password, "!"+password))
	}
	row, ok := m.host.Shadow.Get(name)
	if !ok {
		if len(m.next.Shadow.Bytes()) == 0 {
			return
		}
		row = accounts.Row{name, noPassword}.With(shadowColumns-1, "")
	}
	if !isLocked(row) {
		m.set(m.host.Shadow, row.With(accounts.Password, "!"+row.Field(accounts.Password)).With(accounts.ShadowExpires, expired))
	}
}

func isLocked(shadow accounts.Row) bool {
	return shadow.Field(accounts.ShadowExpires) == expired && strings.HasPrefix(shadow.Field(accounts.Password), "!")
}

func (m *merger) unlock(name string) {
	row, ok := m.host.Shadow.Get(name)
	if ok && !isLocked(row) {
		return
	}
	if ok {
		next, _ := m.next.Shadow.Get(name)
		m.set(m.host.Shadow, unlocked(row).With(accounts.ShadowExpires, next.Field(accounts.ShadowExpires)))
	}
	user, _ := m.host.Passwd.Get(name)
	m.set(m.host.Passwd, unlocked(user))
}

// unlocked takes one "!" off the password, and never leaves it empty.
func unlocked(row accounts.Row) accounts.Row {
	password, wasLocked := strings.CutPrefix(row.Field(accounts.Password), "!")
	if wasLocked && password == "" {
		password = noPassword
	}
	return row.With(accounts.Password, password)
}
