package passwd

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/hostlayer/hostlayer/internal/accounts"
)

const (
	// idColumn is the same in passwd and in group.
	idColumn = accounts.PasswdUID
	// System accounts have the IDs from firstSystemID up to firstLoginID, as in useradd.
	firstSystemID = 100
	firstLoginID  = 1000
	lastLoginID   = 60000
	nobody        = 65534
	// noID16 means "no ID" to 16-bit system calls.
	noID16 = 65535
)

// Clash is an account that does not get the ID that its config asks for.
type Clash struct {
	// Kind is "user" or "group".
	Kind, Name, Config string
	Wanted, Gets       int
	// Holder is the account that has the wanted ID, if one has. Away says that a rollback has taken it off the host.
	Holder string
	Away   bool
	// Known is set where the host has lived with this before the update.
	Known bool
}

func (c Clash) String() string {
	text := fmt.Sprintf("the config %s gives the %s %q the ID %d", c.Config, c.Kind, c.Name, c.Wanted)
	switch {
	case c.Holder == "":
		return text
	case c.Away:
		return fmt.Sprintf("%s, which the %s %q had on this host until a rollback", text, c.Kind, c.Holder)
	}
	return fmt.Sprintf("%s, which the %s %q has on this host", text, c.Kind, c.Holder)
}

// ids gives arriving users, or groups, IDs that no other account of the host has or had.
type ids struct {
	file        string
	host, image *accounts.Table
	ledger      *Ledger
	// holders lists who has or had each ID. An account that is on the host counts as Held.
	holders map[int][]Grant
	used    map[int]bool
	// explicit names the config of each account whose ID is its choice.
	explicit map[string]string
	// from is where the search for a login ID goes on.
	from     int
	warnings []string
}

func newIDs(file string, host, image, lib *accounts.Table, ledger *Ledger, explicit map[string]string) *ids {
	s := &ids{
		file: file, host: host, image: image, ledger: ledger, explicit: explicit,
		holders: map[int][]Grant{}, used: map[int]bool{nobody: true, noID16: true}, from: firstLoginID,
	}
	for _, row := range append(image.Rows(), lib.Rows()...) {
		id, _ := row.ID(idColumn)
		s.used[id] = true
	}
	for _, g := range grantsIn(file, host.Bytes()) {
		s.hold(g.Name, g.ID)
	}
	for _, g := range ledger.Given[file] {
		s.holders[g.ID], s.used[g.ID] = append(s.holders[g.ID], g), true
	}
	for name := range explicit {
		_, here := host.Get(name)
		if id, ok := idOf(image, name); ok && !here && s.rival(name, id, false) == "" {
			s.hold(name, id)
		}
	}
	return s
}

func idOf(table *accounts.Table, name string) (int, bool) {
	row, _ := table.Get(name)
	return row.ID(idColumn)
}

func (s *ids) hold(name string, id int) {
	s.holders[id], s.used[id] = append(s.holders[id], Grant{Name: name, ID: id, Held: true}), true
}

// rival returns the account that keeps name from having id, or "". Names that
// share an ID in the image may share one on the host.
func (s *ids) rival(name string, id int, deletedToo bool) string {
	own, _ := idOf(s.image, name)
	for _, g := range s.holders[id] {
		if theirs, inImage := idOf(s.image, g.Name); (g.Held || deletedToo) && (!inImage || theirs != own) {
			return g.Name
		}
	}
	return ""
}

// admit returns an image's row with the first ID that is free: the one that its
// config asks for, the one that it had here before, the image's, or another of the same class.
func (s *ids) admit(row accounts.Row) accounts.Row {
	name := row[accounts.Name]
	id, ok := row.ID(idColumn)
	// The kernel fixes the IDs of root and of nobody, whatever a base calls them.
	if !ok || id == 0 || id == nobody {
		return row
	}
	_, explicit := s.explicit[name]
	former, returns := s.ledger.last(s.file, name)
	switch {
	case explicit && s.rival(name, id, false) == "":
	case returns && s.rival(name, former, false) == "":
		id = former
	case s.rival(name, id, true) != "":
		id = s.free(id < firstLoginID)
	}
	// Useradd and systemd-sysusers know nothing of the ledger.
	if holder := s.rival(name, former, false); returns && id != former && holder != "" {
		s.warnings = append(s.warnings, fmt.Sprintf("%q returns to %s with the ID %d, since %q has taken %d: give it its earlier files with chown", name, s.file, id, holder, former))
	}
	s.hold(name, id)
	return row.With(idColumn, strconv.Itoa(id))
}

func (s *ids) free(system bool) int {
	for id := firstLoginID - 1; system && id >= firstSystemID; id-- {
		if !s.used[id] {
			return id
		}
	}
	for s.used[s.from] {
		s.from++
	}
	return s.from
}

// taken follows the merge, and warns of each account that has the ID of one that a rollback took away.
func (s *ids) taken(kind string) (warnings []string) {
	for _, g := range s.ledger.Given[s.file] {
		if _, here := s.host.Get(g.Name); here || !g.Held {
			continue
		}
		for _, h := range s.holders[g.ID] {
			if id, here := idOf(s.host, h.Name); here && id == g.ID {
				warnings = append(warnings, fmt.Sprintf("the %s %q has the ID %d, which %q had until a rollback, and so any files that it left: give %[2]q another ID with %[1]smod", kind, h.Name, id, g.Name))
				break
			}
		}
	}
	return warnings
}

// clashes follows the merge. old is the table of the previous image, and before the host's until then.
func (s *ids) clashes(kind string, old, before *accounts.Table) (found []Clash) {
	for _, name := range slices.Sorted(maps.Keys(s.explicit)) {
		wanted, inImage := idOf(s.image, name)
		gets, here := idOf(s.host, name)
		if !inImage || !here || wanted == gets {
			continue
		}
		c := Clash{Kind: kind, Name: name, Config: s.explicit[name], Wanted: wanted, Gets: gets, Holder: s.rival(name, wanted, false)}
		_, holderHere := before.Get(c.Holder)
		_, wasHere := before.Get(name)
		was, inOld := idOf(old, name)
		c.Away, c.Known = !holderHere, wasHere && (!inOld || was == wanted)
		found = append(found, c)
	}
	return found
}
