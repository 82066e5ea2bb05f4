package passwd_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// system is the account files of an image or a host.
type system struct {
	files   map[string]string
	summary layers.Summary
}

func (s system) List(string) ([]string, error) { return nil, nil }
func (s system) ReadFile(name string) ([]byte, error) {
	_, err := s.Lstat(name)
	return []byte(s.files[name]), err
}

func (s system) Lstat(name string) (tree.Node, error) {
	_, ok := s.files[name]
	return tree.Found(tree.Node{Type: layers.TypeFile}, ok)
}

var base = system{files: map[string]string{
	"/etc/passwd": "root:x:0:0:root:/root:/bin/sh\n", "/etc/shadow": "root:*:1::::::\n",
	"/etc/group": "root:x:0:\nwheel:x:10:\n", "/etc/gshadow": "root:*::\nwheel:*::\n",
}}

// edit replaces text in all files.
func (s system) edit(pairs ...string) system {
	s.files = maps.Clone(s.files)
	for name, text := range s.files {
		s.files[name] = strings.NewReplacer(pairs...).Replace(text)
	}
	return s
}

func (s system) add(name string, id int, password string, wheel bool) system {
	s = s.edit()
	s.files["/etc/passwd"] += fmt.Sprintf("%s:x:%d:%[2]d::/home/%[1]s:/bin/sh\n", name, id)
	s.files["/etc/shadow"] += fmt.Sprintf("%s:%s:1::::::\n", name, password)
	s.files["/etc/group"] += fmt.Sprintf("%s:x:%d:\n", name, id)
	s.files["/etc/gshadow"] += name + ":!::\n"
	if wheel {
		s = s.edit("wheel:x:10:", "wheel:x:10:"+name+",", "wheel:*::", "wheel:*::"+name+",").edit(",\n", "\n")
	}
	return s
}

func (s system) declare(user layers.User) system {
	s.summary.Users = append(slices.Clone(s.summary.Users), user)
	return s
}

// user adds an account as a config does.
func (s system) user(name string, id int, password string, wheel bool) system {
	user := layers.User{Name: name}
	if password != "*" {
		user.Fields = []string{layers.FieldPassword}
	}
	if wheel {
		user.Groups = []string{"wheel"}
	}
	return s.add(name, id, password, wheel).declare(user)
}

func merge(t *testing.T, old, local, next system) system {
	t.Helper()
	result, err := passwd.Merge(passwd.Update{Old: old, Host: local, New: next, OldSummary: old.summary, NewSummary: next.summary}, &passwd.Ledger{})
	testkit.Must(t, err)
	merged := system{files: map[string]string{}}
	for name, data := range result.Files {
		merged.files[name] = string(data)
	}
	return merged
}

func TestMerge(t *testing.T) {
	ann, keysOnly := base.user("ann", 1000, "$one", true), base.user("ann", 1000, "*", false)
	locked := keysOnly.edit("ann:*:1::::::", "ann:!*:1:::::1:")
	rootHash := base.edit("root:*:1", "root:$one:1").declare(layers.User{Name: "root", Fields: []string{layers.FieldPassword}})
	zsh := ann.edit("ann:/bin/sh", "ann:/bin/zsh")
	zshDeclared := base.add("ann", 1000, "$one", true).declare(layers.User{Name: "ann", Fields: []string{layers.FieldShell, layers.FieldPassword}})
	noWheel := base.edit("wheel:x:10:\n", "", "wheel:*::\n", "")
	noWheel.summary.Groups = []layers.Group{{Name: "wheel", Absent: true}}
	noShadow := ann.edit()
	delete(noShadow.files, "/etc/shadow")
	nogroup := base.add("nogroup", 65534, "*", false)
	lockedNogroup := nogroup.edit("nogroup:*:1::::::", "nogroup:!*:1:::::1:")
	nis := base.edit("/bin/sh\n", "/bin/sh\n+::::::\n")
	comment := base.edit("root:x:0:0", "# note\nroot:x:0:0")
	inLib := ann.edit("ann:x:1000:1000::/home/ann:/bin/sh\n", "")
	inLib.files["/usr/lib/passwd"] = ann.files["/etc/passwd"]

	for name, c := range map[string]struct{ old, local, next, want system }{
		"a user arrives":                  {base, base, ann, ann},
		"its IDs are taken":               {base, base.add("bob", 1000, "$b", false), ann, base.add("bob", 1000, "$b", false).add("ann", 1001, "$one", true)},
		"a system ID is taken":            {base, base.add("bob", 999, "!", false), base.add("svc", 999, "!", false), base.add("bob", 999, "!", false).add("svc", 998, "!", false)},
		"nobody's ID is the kernel's":     {nogroup, nogroup, base.add("nobody", 65534, "*", false), lockedNogroup.add("nobody", 65534, "*", false)},
		"the host keeps its IDs":          {ann, ann, ann.edit("1000", "1500"), ann},
		"a local account is adopted":      {base, base.add("ann", 1007, "$local", false), ann, ann.edit("1000", "1007")},
		"a local edit stays":              {ann, zsh, ann, zsh},
		"an edit of the image arrives":    {ann, ann, zsh, zsh},
		"a declared field wins":           {ann, zsh.edit("$one", "$local"), zshDeclared, ann},
		"a declared membership returns":   {ann, base.add("ann", 1000, "$one", false), ann, ann},
		"a local password stays":          {keysOnly, keysOnly.edit("ann:*", "ann:$local"), keysOnly, keysOnly.edit("ann:*", "ann:$local")},
		"a dropped user is locked":        {ann, ann, base, locked},
		"an absent local user is locked":  {base, keysOnly, base.declare(layers.User{Name: "ann", Absent: true}), locked},
		"a locked user stays so":          {base, locked, base, locked},
		"a user comes back":               {base, locked, ann, ann},
		"and without its password":        {base, locked, keysOnly, keysOnly},
		"a password is never emptied":     {rootHash, rootHash, base.edit("root:*:1", "root::1"), base},
		"nor set back to the base's":      {rootHash, rootHash, base.edit("root:*:1", "root:$known:1"), base},
		"a deleted account stays deleted": {base.add("games", 5, "*", false), base, base.add("games", 5, "*", false), base},
		"unless it is declared":           {ann, base, ann, ann},
		"an absent group goes":            {base, base, noWheel, noWheel},
		"a lost file returns":             {ann, noShadow, ann, ann},
		"a user returns to /usr/lib":      {zsh, zsh, inLib, ann},
		"comments stay":                   {base, comment, base, comment},
		"a NIS line arrives":              {base, base, nis, nis},
		"a NIS line goes":                 {nis, nis, base, base},
	} {
		if got := merge(t, c.old, c.local, c.next); !maps.Equal(got.files, c.want.files) {
			t.Errorf("%s:\n got %q\nwant %q", name, got.files, c.want.files)
		}
	}
}

func TestRandomSequences(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		image, host, uids, locals := base, base, map[string]int{}, map[string]bool{}
		for step := range 8 {
			next, passwords, wheel := base, map[string]string{}, map[string]bool{}
			for i, n := range random.Perm(5)[:random.IntN(5)] {
				name := fmt.Sprint("user", n)
				passwords[name], wheel[name] = []string{"*", "$one", "$two"}[random.IntN(3)], random.IntN(2) == 0
				next = next.user(name, 1000+i, passwords[name], wheel[name])
			}
			if name, id := fmt.Sprint("local", step), 1000+random.IntN(8); !strings.Contains(host.files["/etc/passwd"], fmt.Sprint(":", id, ":")) {
				host, uids[name], locals[name] = host.add(name, id, "$local", true), id, true
			}
			host, image = merge(t, image, host, next), next
			if again := merge(t, image, host, image); !maps.Equal(again.files, host.files) {
				t.Fatalf("seed %d: the same image again changes\n%q to\n%q", seed, host.files, again.files)
			}
			for name := range locals {
				passwords[name], wheel[name] = "$local", true
			}
			if problem := judge(t, host, uids, passwords, wheel); problem != "" {
				t.Fatalf("seed %d, step %d: %s in %q", seed, step, problem, host.files)
			}
		}
	}
}

// judge checks that just the users in passwords can log in, and that no ID in uids changed.
func judge(t *testing.T, host system, uids map[string]int, passwords map[string]string, wheel map[string]bool) string {
	db, err := accounts.Load(host)
	testkit.Must(t, err)
	for name := range passwords {
		if _, known := uids[name]; !known {
			uids[name], _ = db.UID(name)
		}
	}
	taken := map[string]bool{"u0": true, "g0": true}
	for name, uid := range uids {
		user, _ := db.Passwd.Get(name)
		shadow, _ := db.Shadow.Get(name)
		group, _ := db.Group.Get("wheel")
		gshadow, _ := db.GShadow.Get("wheel")
		gid, _ := db.GID(name)
		u, g := fmt.Sprint("u", uid), fmt.Sprint("g", gid)
		password, active := passwords[name]
		switch {
		case user.Field(accounts.PasswdUID) != u[1:] || user.Field(accounts.PasswdGID) != g[1:] || taken[u] || taken[g]:
			return name + " has a wrong ID"
		case active && shadow.Field(accounts.Password) != password, !active && shadow.Field(accounts.Password) != "!*":
			return name + " has a wrong password"
		case active != (shadow.Field(accounts.ShadowExpires) == ""):
			return name + " has a wrong expiry"
		case slices.Contains(group.List(accounts.Members), name) != wheel[name], slices.Contains(gshadow.List(accounts.Members), name) != wheel[name]:
			return name + " has wrong groups"
		}
		taken[u], taken[g] = true, true
	}
	return ""
}
