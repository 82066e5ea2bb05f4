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
	err       error
}

// Merge returns the account files for a host that ran oldImage, has local, and
// moves to newImage. The keys are the paths of the files that the result has.
func Merge(oldImage, local, newImage tree.FS, oldSummary, newSummary layers.Summary) (map[string][]byte, error) {
	old, errOld := load(oldImage, oldSummary)
	next, errNew := load(newImage, newSummary)
	host, errHost := accounts.Load(local)
	if err := errors.Join(errOld, errNew, errHost); err != nil {
		return nil, fmt.Errorf("merge the accounts: %w", err)
	}
	for name, table := range host.Tables() {
		// A lost file is no wish to delete every account.
		if len(table.Rows()) == 0 && len(old.Tables()[name].Rows()) > 0 {
			*table = *accounts.Parse(old.Tables()[name].Bytes())
		}
	}
	host.LibPasswd, host.LibGroup = next.LibPasswd, next.LibGroup

	m := &merger{old: old, next: next, host: host}
	m.mergeGroups()
	m.mergeUsers()
	m.mergeMembers()
	m.dropAbsentGroups()
	if m.err != nil {
		return nil, fmt.Errorf("merge the accounts: %w", m.err)
	}
	files := map[string][]byte{}
	for name, table := range host.Tables() {
		if data := mergeNIS(old.Tables()[name], table, next.Tables()[name]); len(data) > 0 {
			files[name] = data
		}
	}
	return files, nil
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

// mergeNIS returns host's bytes, with the "+" and "-" lines that the images add or drop.
func mergeNIS(old, host, next *accounts.Table) []byte {
	nis := func(table *accounts.Table) []string {
		return slices.DeleteFunc(slices.Collect(strings.Lines(string(table.Bytes()))), func(line string) bool {
			return line[0] != '+' && line[0] != '-'
		})
	}
	was, is := nis(old), nis(next)
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(string(host.Bytes()))), func(line string) bool {
		return slices.Contains(was, line) && !slices.Contains(is, line)
	})
	for _, line := range is {
		if !slices.Contains(was, line) && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return []byte(strings.Join(lines, ""))
}
