package passwd

import (
	"slices"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/layers"
)

// mergeGroups adds groups and merges all but their members.
func (m *merger) mergeGroups() {
	explicit, needed := map[string]string{}, m.neededGroups()
	for name, group := range m.next.groups {
		if slices.Contains(group.Fields, layers.FieldID) {
			explicit[name] = group.Config
		}
	}
	m.gids = newIDs(accounts.GroupPath, m.host.Group, m.next.Group, m.next.LibGroup, m.ledger, explicit)
	for _, row := range m.host.Group.Rows() {
		name := row[accounts.Name]
		m.updateGroup(name, m.old.Group, m.host.Group, m.next.Group)
		m.updateGroup(name, m.old.GShadow, m.host.GShadow, m.next.GShadow)
	}
	for _, row := range m.next.Group.Rows() {
		name := row[accounts.Name]
		_, local := m.host.Group.Get(name)
		if _, known := m.old.Group.Get(name); local || known && !needed[name] {
			continue
		}
		m.set(m.host.Group, m.gids.admit(row))
		m.host.GShadow.Delete(name)
		if shadow, ok := m.next.GShadow.Get(name); ok {
			m.set(m.host.GShadow, shadow)
		}
	}
}

// neededGroups names the groups that return even if they were deleted on the host.
func (m *merger) neededGroups() map[string]bool {
	needed := map[string]bool{}
	for name, group := range m.next.groups {
		needed[name] = !group.Absent
	}
	for _, user := range m.next.users {
		for _, name := range user.Groups {
			needed[name] = true
		}
	}
	for _, row := range m.next.Passwd.Rows() {
		name := row[accounts.Name]
		if m.arrives(name) || slices.Contains(m.next.users[name].Fields, layers.FieldPrimaryGroup) {
			needed[m.next.groupNames[row.Field(accounts.PasswdGID)]] = true
		}
	}
	return needed
}

// updateGroup merges a group's password, in group or in gshadow.
func (m *merger) updateGroup(name string, oldTable, host, nextTable *accounts.Table) {
	old, _ := oldTable.Get(name)
	next, _ := nextTable.Get(name)
	local, ok := host.Get(name)
	if !ok {
		if _, declared := m.next.groups[name]; next != nil && (old == nil || declared) {
			// The members are the host's, and mergeMembers adds the image's.
			group, _ := m.host.Group.Get(name)
			m.set(host, next.With(accounts.Members, group.Field(accounts.Members)))
		}
		return
	}
	row := mergeRow(old, local, next, accounts.GroupGID, accounts.Members)
	if password, ok := mergePassword(old, local, next,
		slices.Contains(m.old.groups[name].Fields, layers.FieldPassword),
		slices.Contains(m.next.groups[name].Fields, layers.FieldPassword)); ok {
		row = row.With(accounts.Password, password)
	}
	m.set(host, row)
}

func (m *merger) mergeMembers() {
	m.mergeLists(m.old.Group, m.host.Group, m.next.Group, accounts.Members)
	m.mergeLists(m.old.GShadow, m.host.GShadow, m.next.GShadow, accounts.Members)
	m.mergeLists(m.old.GShadow, m.host.GShadow, m.next.GShadow, accounts.GShadowAdmins)
}

// mergeLists merges one column of names, name by name.
func (m *merger) mergeLists(oldTable, host, nextTable *accounts.Table, column int) {
	for _, row := range host.Rows() {
		group := row[accounts.Name]
		old, _ := oldTable.Get(group)
		next, _ := nextTable.Get(group)
		was, is := old.List(column), next.List(column)
		for _, user := range was {
			if !slices.Contains(is, user) {
				row = row.WithMember(column, user, false)
			}
		}
		for _, user := range is {
			declared := column == accounts.Members && slices.Contains(m.next.users[user].Groups, group)
			if declared || !slices.Contains(was, user) {
				row = row.WithMember(column, user, true)
			}
			// A user that was deleted on the host joins nothing.
			if _, here := m.host.FindUser(user); !here && m.next.hasUser(user) {
				row = row.WithMember(column, user, false)
			}
		}
		m.set(host, row)
	}
}

// dropAbsentGroups deletes the groups that the configs declare absent. One that
// is still a user's primary group only loses its members.
func (m *merger) dropAbsentGroups() {
	primary := map[string]bool{}
	for _, user := range m.host.Passwd.Rows() {
		primary[user.Field(accounts.PasswdGID)] = true
	}
	for name, group := range m.next.groups {
		if !group.Absent {
			continue
		}
		own, _ := m.host.Group.Get(name)
		for _, table := range []*accounts.Table{m.host.Group, m.host.GShadow} {
			if row, ok := table.Get(name); ok && primary[own.Field(accounts.GroupGID)] {
				m.set(table, row.With(accounts.Members, ""))
			} else {
				table.Delete(name)
			}
		}
	}
}
