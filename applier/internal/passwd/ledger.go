package passwd

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// LedgerPath is in machine state, as are the files that its IDs own. A rollback takes neither back.
const LedgerPath = "/var/lib/hostlayer/ids.json"

// Ledger lists the IDs that a host has ever given out. The zero value is empty.
type Ledger struct {
	Format int `json:"format"`
	// Given has the grants of passwd, group, subuid and subgid, by path. Of a name's grants, the last counts.
	Given map[string][]Grant `json:"given"`
}

// Grant is an ID, or a range of subordinate IDs.
type Grant struct {
	Name  string `json:"name"`
	ID    int    `json:"id"`
	Count int    `json:"count,omitempty"`
	// Held is set where only a rollback can have taken the account away. The ID of
	// one that was deleted is not handed out again either, but a config may ask for it.
	Held bool `json:"held,omitempty"`
}

// ReadLedger reads a host's ledger. With an error, it returns an empty one.
func ReadLedger(fsys tree.FS) (*Ledger, error) {
	var l Ledger
	data, err := tree.Read(fsys, LedgerPath)
	if err == nil {
		err = json.Unmarshal(data, &l)
	}
	if err = tree.IgnoreMissing(err); err != nil {
		return &Ledger{}, fmt.Errorf("read %s: %w", LedgerPath, err)
	}
	return &l, nil
}

// Bytes returns the ledger's file.
func (l *Ledger) Bytes() []byte {
	data, _ := json.MarshalIndent(Ledger{host.FormatVersion, l.Given}, "", " ")
	return append(data, '\n')
}

// grants returns the IDs that a tree's files give out, by path.
func grants(fsys tree.FS) (map[string][]Grant, error) {
	given := map[string][]Grant{}
	for _, file := range []string{accounts.PasswdPath, accounts.GroupPath, accounts.SubUIDPath, accounts.SubGIDPath} {
		data, err := tree.Read(fsys, file)
		if tree.IgnoreMissing(err) != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		given[file] = grantsIn(file, data)
	}
	return given, nil
}

func grantsIn(file string, data []byte) (given []Grant) {
	switch file {
	case accounts.PasswdPath, accounts.GroupPath:
		for _, row := range accounts.Parse(data).Rows() {
			if id, ok := row.ID(idColumn); ok && id != 0 {
				given = append(given, Grant{Name: row[accounts.Name], ID: id})
			}
		}
	case accounts.SubUIDPath, accounts.SubGIDPath:
		for _, r := range accounts.ParseRanges(data) {
			given = append(given, Grant{Name: r.Name, ID: r.Start, Count: r.Count})
		}
	}
	return given
}

// Enter records the IDs of a system. With other set, it holds those that other, a
// deployment that the host leaves or has left, has besides.
func (l *Ledger) Enter(system, other tree.FS) error {
	have, err := grants(system)
	if err != nil {
		return err
	}
	if other != nil {
		theirs, err := grants(other)
		if err != nil {
			return err
		}
		for file, given := range theirs {
			l.enter(file, given, true)
		}
	}
	for file, given := range have {
		l.enter(file, given, false)
	}
	return nil
}

// enter keeps the list sorted by name, so that entering the same again changes nothing.
func (l *Ledger) enter(file string, given []Grant, held bool) {
	if len(given) == 0 {
		return
	}
	again, names := map[Grant]bool{}, map[string]bool{}
	for _, g := range given {
		again[g], names[g.Name] = true, true
	}
	var list []Grant
	for _, g := range l.Given[file] {
		// An account that has another ID now does not hold its former one.
		if g.Held = g.Held && !names[g.Name]; !again[g] {
			list = append(list, g)
		}
	}
	for _, g := range given {
		g.Held = held
		list = append(list, g)
	}
	l.set(file, list)
}

func (l *Ledger) set(file string, list []Grant) {
	slices.SortStableFunc(list, func(a, b Grant) int { return strings.Compare(a.Name, b.Name) })
	if l.Given == nil {
		l.Given = map[string][]Grant{}
	}
	l.Given[file] = list
}

// Held describes the users and groups that a rollback has taken away.
func (l *Ledger) Held() (held []string) {
	for _, file := range [][2]string{{accounts.PasswdPath, "user"}, {accounts.GroupPath, "group"}} {
		for _, g := range l.Given[file[0]] {
			if g.Held {
				held = append(held, fmt.Sprintf("%d (%s %q)", g.ID, file[1], g.Name))
			}
		}
	}
	return held
}

// last returns the ID that a name had last.
func (l *Ledger) last(file, name string) (int, bool) {
	for _, g := range slices.Backward(l.Given[file]) {
		if g.Name == name {
			return g.ID, true
		}
	}
	return 0, false
}

// enterDeleted records the accounts of a host's image that the host lacks. The
// image's files keep the IDs that they had, as on a host that is never updated.
func (l *Ledger) enterDeleted(file string, image, local *accounts.Table) {
	var deleted []Grant
	for _, g := range grantsIn(file, image.Bytes()) {
		if _, here := local.Get(g.Name); here {
			continue
		}
		if id, known := l.last(file, g.Name); known {
			g.ID = id
		}
		deleted = append(deleted, g)
	}
	l.enter(file, deleted, false)
}

// enterHomes records the owners of home directories that the ledger has not
// seen: accounts that came and went between two updates, or before there was a ledger.
func (l *Ledger) enterHomes(system tree.FS) error {
	home, errHome := tree.Resolve(system, "/home")
	names, err := system.List(home)
	if err = errors.Join(tree.IgnoreMissing(errHome), err); err != nil {
		return err
	}
	found := map[string][]Grant{}
	for _, name := range names {
		node, err := tree.Lookup(system, home+"/"+name)
		if err != nil {
			return err
		}
		if node.Type == layers.TypeDir {
			found[accounts.PasswdPath] = append(found[accounts.PasswdPath], Grant{Name: name, ID: node.UID})
			found[accounts.GroupPath] = append(found[accounts.GroupPath], Grant{Name: name, ID: node.GID})
		}
	}
	for file, owners := range found {
		known := map[int]bool{}
		for _, g := range l.Given[file] {
			known[g.ID] = true
		}
		if owners = slices.DeleteFunc(owners, func(g Grant) bool { return known[g.ID] || g.ID < firstLoginID || g.ID > lastLoginID }); len(owners) > 0 {
			l.set(file, append(owners, l.Given[file]...))
		}
	}
	return nil
}
