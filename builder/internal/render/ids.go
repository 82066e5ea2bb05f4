package render

import (
	"fmt"

	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/accounts"
)

// The ranges of login.defs(5) on common distributions.
const (
	firstSystemID = 100
	firstUserID   = 1000
	lastUserID    = 60000
)

// conventionalIDs hold for users and groups that nothing defines. On CoreOS,
// core is made at the first boot and is in no image.
var conventionalIDs = map[string]int{"root": 0, "core": firstUserID}

// idPool hands out user or group IDs, the same ones for the same input.
type idPool struct {
	holder               map[int]string
	nextUser, nextSystem int
	// picked has the names whose ID depends on the other accounts.
	picked map[string]bool
}

func newIDPool(column int, tables ...*accounts.Table) *idPool {
	pool := &idPool{holder: map[int]string{}, picked: map[string]bool{}, nextUser: firstUserID, nextSystem: firstUserID - 1}
	for _, table := range tables {
		for _, row := range table.Rows() {
			if id, ok := row.ID(column); ok {
				pool.reserve(id, row[accounts.Name])
			}
		}
	}
	return pool
}

// reserve reports whether name now holds id.
func (p *idPool) reserve(id int, name string) bool {
	if p.holder[id] == "" {
		p.holder[id] = name
	}
	return p.holder[id] == name
}

func (p *idPool) release(id int, name string) {
	if p.holder[id] == name {
		delete(p.holder, id)
	}
}

// claim takes an ID that a config asks for.
func (p *idPool) claim(id int, name string) error {
	if err := checkID(id); err != nil {
		return err
	}
	if !p.reserve(id, name) {
		return fmt.Errorf("%s cannot have the ID %d, which %s has: choose another", name, id, p.holder[id])
	}
	return nil
}

// allocate counts up for people and down for system accounts, as useradd does.
func (p *idPool) allocate(name string, system bool) (int, error) {
	if id, ok := conventionalIDs[name]; ok && p.reserve(id, name) {
		return id, nil
	}
	next, step, end := &p.nextUser, 1, lastUserID+1
	if system {
		next, step, end = &p.nextSystem, -1, firstSystemID-1
	}
	for ; *next != end; *next += step {
		if p.reserve(*next, name) {
			p.picked[name] = true
			return *next, nil
		}
	}
	return 0, fmt.Errorf("no ID is left for %s: give it one", name)
}

func checkID(id int) error {
	if id < 0 || int64(id) > accounts.MaxID {
		return fmt.Errorf("%d is not an ID: use one from 0 to %d", id, int64(accounts.MaxID))
	}
	return nil
}

// reserveIDs sets aside all that is spoken for, before any ID is allocated.
func (p *passwd) reserveIDs(s *spec.Spec, ostree bool) {
	p.uids = newIDPool(accounts.PasswdUID, p.Passwd, p.LibPasswd)
	p.gids = newIDPool(accounts.GroupGID, p.Group, p.LibGroup)
	// An ID that a config takes from one account is free for another to ask for.
	for _, user := range s.Users {
		if old, ok := p.UID(user.Name); ok && user.UID != nil {
			p.uids.release(old, user.Name)
		}
	}
	for _, user := range s.Users {
		if user.UID != nil && !user.Absent {
			p.uids.reserve(*user.UID, user.Name)
		}
	}
	for _, group := range s.Groups {
		if old, ok := p.GID(group.Name); ok && group.GID != nil {
			p.gids.release(old, group.Name)
		}
	}
	for _, group := range s.Groups {
		if group.GID != nil && !group.Absent {
			p.gids.reserve(*group.GID, group.Name)
		}
	}
	// An ostree host may have core although neither image nor config mentions it.
	if _, defined := p.UID("core"); !defined && (ostree || usesCore(s)) {
		p.uids.reserve(conventionalIDs["core"], "core")
		p.gids.reserve(conventionalIDs["core"], "core")
	}
}

func usesCore(s *spec.Spec) bool {
	for _, user := range s.Users {
		if user.Name == "core" {
			return user.UID == nil
		}
	}
	for i := range s.Nodes {
		if s.Nodes[i].User.Name == "core" || s.Nodes[i].Group.Name == "core" {
			return true
		}
	}
	return false
}
