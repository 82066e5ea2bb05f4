package render

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// passwd is the image's accounts while the configs change them.
type passwd struct {
	*accounts.DB
	problems   *problem.List
	hasBase    bool
	uids, gids *idPool
	// shell is that of a new user who names none.
	shell string
	// made holds the users that the base does not have.
	made map[string]bool
	// keyFiles has the path of each user's SSH keys.
	keyFiles map[string]string
	// users and groups are the declarations that were carried out.
	users    []layers.User
	groups   []layers.Group
	sysusers sysusers
}

// applyPasswd writes the account files and their sysusers.d twin in the last layer.
func (r *renderer) applyPasswd() (*passwd, error) {
	db, err := accounts.Load(r.view)
	if err != nil {
		return nil, fmt.Errorf("read the base's accounts: %w", err)
	}
	before := map[string][]byte{}
	for name, table := range db.Tables() {
		before[name] = table.Bytes()
	}
	p := &passwd{DB: db, problems: r.problems, hasBase: r.hasBase, made: map[string]bool{}, keyFiles: map[string]string{}}
	p.shell = "/bin/sh"
	if _, _, ok := tree.Find(r.view, "/bin/bash"); ok {
		p.shell = "/bin/bash"
	}
	p.reserveIDs(r.spec, r.ostree)
	hasGShadow := exists(r.view, accounts.GShadowPath)
	for _, group := range r.spec.Groups {
		hasGShadow = hasGShadow || group.PasswordHash != nil
		if !group.Absent && p.checkGroup(group) {
			p.setGroup(group)
		}
	}
	for _, user := range r.spec.Users {
		if user.Absent {
			p.removeUser(user)
		} else if p.checkUser(user) {
			p.setUser(user)
		}
	}
	for _, group := range r.spec.Groups {
		if group.Absent {
			p.removeGroup(group)
		}
	}
	r.summary.Users, r.summary.Groups = p.users, p.groups

	tables := db.Tables()
	if !hasGShadow {
		delete(tables, accounts.GShadowPath)
	}
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		data := tables[name].Bytes()
		r.writeAccountFile(name, data, !bytes.Equal(data, before[name]))
	}
	if err := r.writeRanges(p); err != nil {
		return nil, fmt.Errorf("read the base's subordinate IDs: %w", err)
	}
	if text := p.sysusers.bytes(); len(text) > 0 {
		r.generate(layers.SysusersPath, text)
	}
	return p, nil
}

// writeAccountFile also takes over a config's own version of the file, which
// no record may list: hosts merge it, and never see it as drift.
func (r *renderer) writeAccountFile(name string, data []byte, changed bool) {
	resolved, old, taken := tree.Find(r.view, name)
	e := r.view.entries[resolved]
	if !changed && (e == nil || e.Type != layers.TypeFile) {
		return
	}
	if e == nil || e.Type != layers.TypeFile {
		e = entryOf(tarball.Regular(name, 0o644, nil), 0)
		if name == accounts.ShadowPath || name == accounts.GShadowPath {
			e.Mode = 0o600
		}
		if taken && old.Type == layers.TypeFile {
			e.inherit(old)
			if checkPath(resolved, "") == nil && !layers.IsState(resolved) {
				e.Path = resolved
			}
		}
		if err := r.view.put(e); err != nil {
			r.problems.Errorf(r.blame(name), "%v", err)
		}
	}
	if changed {
		e.data = data
	}
	e.rank, e.unlisted = r.lastLayer(), true
}

// store cannot fail on checked text; the report is the last line of defence.
func (p *passwd) store(at problem.Place, table *accounts.Table, row accounts.Row) {
	if err := table.Set(row); err != nil {
		p.problems.Errorf(at, "%v: remove it", err)
	}
}

// checkText reports each field that would not stay one field.
func (p *passwd) checkText(at problem.Place, name string, fields map[string]*string) bool {
	valid := true
	for field, text := range fields {
		if text == nil {
			continue
		}
		if err := accounts.CheckField(*text); err != nil {
			p.problems.Errorf(at, "%s of %q is refused: %v", field, name, err)
			valid = false
		}
	}
	return valid
}

// checkName lets any name pass that the base has already.
func (p *passwd) checkName(at problem.Place, name string, known bool) bool {
	err := accounts.CheckName(name)
	if err != nil && !known {
		p.problems.Errorf(at, "%v", err)
	}
	return err == nil || known
}

// password locks the account where the hash is empty: an empty field would let anyone in.
func password(hash *string) string {
	if hash == nil || *hash == "" {
		return "*"
	}
	return *hash
}

func fieldsSet(set map[string]bool) []string {
	maps.DeleteFunc(set, func(_ string, isSet bool) bool { return !isSet })
	return slices.Sorted(maps.Keys(set))
}
