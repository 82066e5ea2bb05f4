package passwd

import (
	"strconv"

	"github.com/hostlayer/hostlayer/internal/accounts"
)

const (
	// idColumn is the same in passwd and in group.
	idColumn = accounts.PasswdUID
	// System accounts have the IDs from firstSystemID up to firstLoginID, as in useradd.
	firstSystemID = 100
	firstLoginID  = 1000
	// noID16 means "no ID" to 16-bit system calls, and the ID before it is nobody's.
	noID16 = 65535
)

// ids gives arriving users, or groups, IDs that are free on the host.
type ids struct {
	// foreign has the IDs whose holder on the host does not have them in the image.
	foreign map[int]bool
	used    map[int]bool
	// from is where the search for a login ID goes on.
	from int
}

func newIDs(host, image, lib *accounts.Table) *ids {
	s := &ids{foreign: map[int]bool{}, used: map[int]bool{noID16 - 1: true, noID16: true}, from: firstLoginID}
	for _, row := range append(image.Rows(), lib.Rows()...) {
		id, _ := row.ID(idColumn)
		s.used[id] = true
	}
	for _, row := range host.Rows() {
		if id, ok := row.ID(idColumn); ok {
			twin, _ := image.Get(row[accounts.Name])
			imageID, inImage := twin.ID(idColumn)
			s.used[id] = true
			s.foreign[id] = s.foreign[id] || !inImage || imageID != id
		}
	}
	return s
}

// admit returns an image's row with its own ID if that is free, and else with another of the same class.
func (s *ids) admit(row accounts.Row) accounts.Row {
	id, ok := row.ID(idColumn)
	// With any ID but 0, root would be someone else.
	if !ok || id == 0 || !s.foreign[id] {
		return row
	}
	free := s.free(id < firstLoginID)
	s.used[free] = true
	return row.With(idColumn, strconv.Itoa(free))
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
