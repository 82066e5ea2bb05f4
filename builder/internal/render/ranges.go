package render

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// writeRanges gives new users subordinate IDs and takes those of removed ones, as
// useradd and userdel do where the base has the files. These go in the last layer
// with the other account files, so no config's layer changes. A config that sets
// one of them keeps it to itself.
func (r *renderer) writeRanges(p *passwd) error {
	removed := map[string]bool{}
	for _, user := range p.users {
		removed[user.Name] = user.Absent
	}
	for _, file := range accounts.RangePaths() {
		resolved, node, _ := tree.Find(r.view, file)
		if len(p.users) == 0 || node.Type != layers.TypeFile || resolved != file || r.view.entries[file] != nil {
			continue
		}
		before, errFile := r.view.ReadFile(file)
		defs, err := accounts.LoadLoginDefs(r.view)
		if err = cmp.Or(errFile, err); err != nil {
			return err
		}
		taken := accounts.ParseRanges(before)
		inBase := len(taken)
		for _, user := range r.spec.Users {
			want := accounts.Range{Name: user.Name, Count: defs.RangeSize(file)}
			if !p.made[user.Name] || !r.getsRange(user, defs) || want.Count == 0 ||
				slices.ContainsFunc(taken[:inBase], func(has accounts.Range) bool { return has.Name == user.Name }) {
				continue
			}
			if free, ok := defs.FreeRange(file, want, taken); ok {
				taken = append(taken, free)
			} else {
				r.problems.Notef(user.Place, "%s has no room for a range of %s, who cannot run rootless containers: raise its limit in /etc/login.defs", file, user.Name)
			}
		}
		after := accounts.EditRanges(before, func(name string) bool { return removed[name] }, taken[inBase:])
		r.writeAccountFile(file, after, !bytes.Equal(bytes.TrimSpace(before), bytes.TrimSpace(after)))
	}
	return nil
}

// getsRange leaves out system accounts, and on CoreOS core, to whom Ignition and the MCO see.
func (r *renderer) getsRange(user spec.User, defs accounts.LoginDefs) bool {
	isLogin := user.UID == nil || *user.UID >= defs["UID_MIN"] && *user.UID <= defs["UID_MAX"]
	return isLogin && !user.System && (!r.ostree || user.Name != "core")
}
