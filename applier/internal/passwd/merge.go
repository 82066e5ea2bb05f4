// Package passwd carries a host's accounts from one image to the next.
//
// Each field is merged three ways: a local edit stays, and otherwise the new
// image's value arrives. On top of that, the configs win for what they declare,
// the host keeps every ID that it has given out, and a user is locked, never deleted.
package passwd

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// side is an image's accounts, with what its configs declare.
type side struct {
	*accounts.DB
	users  map[string]layers.User
	groups map[string]layers.Group
	// groupNames has the first name of each group ID.
	groupNames map[string]string
}

// merger changes host, which starts as the local files.
type merger struct {
	old, next side
	host      *accounts.DB
	ledger    *Ledger
	// uids and gids are set by mergeUsers and mergeGroups.
	uids, gids *ids
	arrived    map[string]bool
	warnings   []string
	err        error
}

// Update is a host that ran the image Old and moves to New.
type Update struct {
	Old, Host, New         tree.FS
	OldSummary, NewSummary layers.Summary
	// OldManaged and NewManaged hold the paths that each image's configs set.
	OldManaged, NewManaged map[string]bool
}

// Merged is the accounts of an updated host.
type Merged struct {
	// Files has those of Paths that the merge decides.
	Files map[string][]byte
	// IDs is for the new image.
	IDs      IDMap
	Clashes  []Clash
	Warnings []string
}

// Merge works out the accounts after an update, and enters their IDs in ledger. It writes nothing.
func Merge(u Update, ledger *Ledger) (*Merged, error) {
	merged, err := merge(u, ledger)
	if err != nil {
		return nil, fmt.Errorf("merge the accounts: %w", err)
	}
	return merged, nil
}

func merge(u Update, ledger *Ledger) (*Merged, error) {
	old, errOld := load(u.Old, u.OldSummary)
	next, errNew := load(u.New, u.NewSummary)
	host, errHost := accounts.Load(u.Host)
	if len(ledger.Given) == 0 {
		// A host starts with its image's IDs, and its data keeps them when an account is renumbered.
		errOld = errors.Join(errOld, ledger.Enter(u.Old, nil))
	}
	if err := errors.Join(errOld, errNew, errHost, ledger.Enter(u.Host, nil)); err != nil {
		return nil, err
	}
	for name, table := range host.Tables() {
		// A lost file is no wish to delete every account.
		if len(table.Rows()) == 0 && len(old.Tables()[name].Rows()) > 0 {
			*table = *accounts.Parse(old.Tables()[name].Bytes())
		}
	}
	host.LibPasswd, host.LibGroup = next.LibPasswd, next.LibGroup
	users, groups := accounts.Parse(host.Passwd.Bytes()), accounts.Parse(host.Group.Bytes())
	ledger.enterDeleted(accounts.PasswdPath, old.Passwd, users)
	ledger.enterDeleted(accounts.GroupPath, old.Group, groups)

	m := &merger{old: old, next: next, host: host, ledger: ledger, arrived: map[string]bool{}}
	if slices.ContainsFunc(next.Passwd.Rows(), func(row accounts.Row) bool { return m.arrives(row[accounts.Name]) }) {
		m.err = ledger.enterHomes(u.Host)
	}
	m.mergeGroups()
	m.mergeUsers()
	m.mergeMembers()
	m.dropAbsentGroups()
	clashes := append(m.uids.clashes("user", old.Passwd, users), m.gids.clashes("group", old.Group, groups)...)
	m.takeManaged(u.NewManaged)
	files := map[string][]byte{}
	for name, table := range host.Tables() {
		if data := mergeLines(old.Tables()[name].Bytes(), table.Bytes(), next.Tables()[name].Bytes(), isNIS); len(data) > 0 {
			files[name] = data
		}
	}
	if err := errors.Join(m.err, m.mergeLineFiles(u, files)); err != nil {
		return nil, err
	}
	// The new accounts are held until an update finds them on the host: this one may fail.
	for file, before := range map[string]*accounts.Table{accounts.PasswdPath: users, accounts.GroupPath: groups} {
		ledger.enter(file, slices.DeleteFunc(grantsIn(file, files[file]), func(g Grant) bool {
			_, known := before.Get(g.Name)
			return known
		}), true)
	}
	for _, file := range accounts.RangePaths() {
		ledger.enter(file, grantsIn(file, files[file]), false)
	}
	return &Merged{
		Files: files, IDs: mapIDs(next.DB, host, func() *Ledger { return ledger }), Clashes: clashes,
		Warnings: slices.Concat(m.uids.warnings, m.gids.warnings, m.warnings, m.uids.taken("user"), m.gids.taken("group")),
	}, nil
}

// takeManaged gives up the host's IDs where a config ships passwd or group whole, since that file is what the host will show.
func (m *merger) takeManaged(managed map[string]bool) {
	if managed[accounts.GroupPath] {
		moved := shifts(m.host.Group.Rows(), m.next.GID)
		for _, user := range m.host.Passwd.Rows() {
			if gid, ok := user.ID(accounts.PasswdGID); ok {
				m.set(m.host.Passwd, user.With(accounts.PasswdGID, strconv.Itoa(shift(moved, gid))))
			}
		}
	}
	for _, file := range []string{accounts.PasswdPath, accounts.GroupPath} {
		if !managed[file] {
			continue
		}
		host, next := m.host.Tables()[file], m.next.Tables()[file]
		for _, g := range grantsIn(file, host.Bytes()) {
			if id, ok := idOf(next, g.Name); ok && id != g.ID && slices.Contains(m.ledger.Given[file], g) {
				m.warnings = append(m.warnings, fmt.Sprintf("a config ships %s, in which %q has the ID %d and no longer %d: give it its data with chown", file, g.Name, id, g.ID))
			}
		}
		*host = *accounts.Parse(next.Bytes())
	}
}

func load(image tree.FS, summary layers.Summary) (side, error) {
	db, err := accounts.Load(image)
	if err != nil {
		return side{}, err
	}
	s := side{db, map[string]layers.User{}, map[string]layers.Group{}, map[string]string{}}
	for _, user := range summary.Users {
		s.users[user.Name] = user
	}
	for _, group := range summary.Groups {
		s.groups[group.Name] = group
	}
	for _, row := range slices.Backward(append(db.Group.Rows(), db.LibGroup.Rows()...)) {
		s.groupNames[row.Field(accounts.GroupGID)] = row[accounts.Name]
	}
	return s, nil
}

func (m *merger) set(table *accounts.Table, row accounts.Row) {
	m.err = errors.Join(m.err, table.Set(row))
}

// mergeRow merges all columns but those in skip. With no old row, the account
// is the host's own, and all of it counts as a local edit.
func mergeRow(old, local, next accounts.Row, skip ...int) accounts.Row {
	for column := accounts.Password; old != nil && column < len(next); column++ {
		value := next[column]
		opens := column == accounts.Password && value == ""
		if was := local.Field(column); was == old.Field(column) && was != value && !opens && !slices.Contains(skip, column) {
			local = local.With(column, value)
		}
	}
	return local
}

// noPassword matches no password. Unlike "!", it leaves SSH keys working without PAM.
const noPassword = "*"

// mergePassword has the last word on a password that the old or the new configs declare.
func mergePassword(old, local, next accounts.Row, wasDeclared, isDeclared bool) (string, bool) {
	password := next.Field(accounts.Password)
	switch {
	case isDeclared && next != nil:
		return password, true
	case !wasDeclared || old == nil || local.Field(accounts.Password) != old.Field(accounts.Password):
		return "", false
	case local.Field(accounts.Password) == "x":
		return "", false // The password is in the shadow file.
	case strings.HasPrefix(password, "!"):
		return password, true
	}
	return noPassword, true
}
