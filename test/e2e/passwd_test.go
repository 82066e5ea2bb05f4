package e2e_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// accountField returns one column of an account's line, or "absent".
func accountField(root rig.Tree, file, name string, column int) string {
	for line := range strings.Lines(root.Read(file)) {
		if fields := strings.Split(strings.TrimSuffix(line, "\n"), ":"); fields[0] == name {
			return fields[column]
		}
	}
	return "absent"
}

func TestAccountsArriveOnAHostAndLeaveIt(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	const keys, expiry = "/home/ana/.ssh/authorized_keys", 7
	ana := func(key, rest string) string {
		return rig.Config("60-users", "3.4.0", `
			passwd:
			  groups: [{name: ops}]
			  users: [{name: ana, sshAuthorizedKeys: [ssh-ed25519 `+key+`], `+rest+`}]
			storage:
			  files: [{path: /var/lib/ana.conf, user: {name: ana}, group: {name: ops}, contents: {source: "data:,a"}}]
		`)
	}
	pipeline := rig.NewPipeline(t).Light()
	bare := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a"))
	host := rig.Installed(t, bare)
	root := host.Root
	want := func(file, name string, column int, want string) {
		t.Helper()
		if got := accountField(root, file, name, column); got != want {
			t.Errorf("%s has %q in column %d of %s, want %q", file, got, column, name, want)
		}
	}
	// The host's own user holds the ID that the image gives to ana.
	root.Write("/etc/passwd", root.Read("/etc/passwd")+"local:x:1000:100::/home/local:/bin/sh\n")

	host.Update(pipeline.Build(ana("AAAAone", `passwordHash: $6$s$one, groups: [wheel, ops]`)))
	want("/etc/passwd", "local", 2, "1000")
	want("/etc/shadow", "ana", 1, "$6$s$one")
	want("/etc/group", "wheel", 3, "ana")
	root.WantFile(keys, "ssh-ed25519 AAAAone\n")
	uid := accountField(root, "/etc/passwd", "ana", 2)
	if uid == "1000" {
		t.Error("ana shares the ID of the host's own user")
	}
	for _, path := range []string{"/home/ana", "/home/ana/.ssh", keys, "/var/lib/ana.conf"} {
		if owner := root.Stat(path).Sys().(*syscall.Stat_t).Uid; strconv.Itoa(int(owner)) != uid {
			t.Errorf("%s belongs to %d, and ana is %s", path, owner, uid)
		}
	}
	root.Write("/home/ana/notes", "kept")

	host.Update(pipeline.Build(ana("AAAAtwo", `passwordHash: $6$s$two, groups: [ops]`)))
	want("/etc/passwd", "ana", 2, uid)
	want("/etc/shadow", "ana", 1, "$6$s$two")
	want("/etc/group", "wheel", 3, "")
	root.WantFile(keys, "ssh-ed25519 AAAAtwo\n")

	host.Update(bare)
	if hash := accountField(root, "/etc/shadow", "ana", 1); !strings.HasPrefix(hash, "!") && !strings.HasPrefix(hash, "*") {
		t.Errorf("a dropped user has the password %q, want a locked one", hash)
	}
	root.WantAbsent(keys)
	want("/etc/shadow", "ana", expiry, "1")

	host.Update(pipeline.Build(ana("AAAAtwo", `passwordHash: $6$s$two`)))
	want("/etc/shadow", "ana", expiry, "")
	want("/etc/shadow", "ana", 1, "$6$s$two")

	host.Update(pipeline.Build(rig.Config("60-users", "3.4.0", "passwd: {users: [{name: ana, shouldExist: false}]}")))
	want("/etc/shadow", "ana", expiry, "1")
	want("/etc/passwd", "ana", 2, uid)
	want("/etc/passwd", "local", 2, "1000")
	root.WantAbsent(keys)
	root.WantFile("/home/ana/notes", "kept")
	if state := host.Status().State; state != "Done" {
		t.Errorf("the state is %s", state)
	}
}

func TestManagedPathsFollowTheirOwnersName(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	pipeline := rig.NewPipeline(t).Light()
	build := func(text string) rig.Image {
		return pipeline.Build(rig.Config("60-app", "3.4.0", `
			passwd:
			  groups: [{name: ops, gid: 1500}]
			  users: [{name: ana, uid: 1500, primaryGroup: ops}]
			storage:
			  directories: [{path: /etc/app, mode: 0750, user: {name: ana}, group: {name: ops}}]
			  files:
			    - {path: /etc/app/key, mode: 0640, user: {name: ana}, group: {name: ops}, contents: {source: "data:,`+text+`"}}
			    - {path: /etc/app/numbered, user: {id: 1500}, group: {name: ops}}
			    - {path: /var/lib/app, user: {name: ana}, group: {name: ops}}
			  links:
			    - {path: /etc/app/twin, target: /etc/app/key, hard: true}
			    - {path: /etc/app/link, target: key, user: {name: ana}, group: {name: ops}}
		`))
	}
	bare := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a"))
	host := rig.Installed(t, bare)
	root := host.Root
	// The host has the group under another ID, and gives the user's ID away after the staging.
	host.Pull("apply", build("one")).Want(t, 0)
	root.Write("/etc/group", root.Read("/etc/group")+"ops:x:1600:\n")
	root.Write("/etc/passwd", root.Read("/etc/passwd")+"local:x:1500:100::/home/local:/bin/sh\n")
	wantOwners := func(text string) {
		t.Helper()
		ana := accountField(root, "/etc/passwd", "ana", 2) + ":1600"
		for name, want := range map[string]string{
			"/etc/app": ana, "/etc/app/key": ana, "/etc/app/twin": ana, "/etc/app/link": ana, "/var/lib/app": ana, "/etc/app/numbered": "1500:1600",
		} {
			if stat := root.Stat(name).Sys().(*syscall.Stat_t); fmt.Sprintf("%d:%d", stat.Uid, stat.Gid) != want {
				t.Errorf("%s belongs to %d:%d, want %s", name, stat.Uid, stat.Gid, want)
			}
		}
		if dir, key := root.Stat("/etc/app").Mode().Perm(), root.Stat("/etc/app/key").Mode(); dir != 0o750 || key != 0o640 {
			t.Errorf("the modes are %s and %s", dir, key)
		}
		root.WantFile("/etc/app/key", text)
		host.Run("verify").Want(t, 0)
	}

	for _, text := range []string{"one", "two"} {
		if text == "one" {
			host.Boot().Want(t, 0, `the user "ana" the ID 1500, which the user "local" has on this host, so "ana" has the ID 1000 here`)
		} else {
			host.Pull("apply", build(text)).Want(t, 0, `"ana" keeps the ID 1000`)
			host.Boot()
		}
		wantOwners(text)
		if !os.SameFile(root.Stat("/etc/app/key"), root.Stat("/etc/app/twin")) {
			t.Error("the hard link has become a copy")
		}
	}
	// The host's copies are no local changes.
	root.WantAbsent(savedDir + "/etc")
	if left := host.Run("rollback").Want(t, 0); strings.Contains(left.Stdout+left.Stderr, "/etc/app") {
		t.Errorf("the rollback says that it leaves managed paths behind: %+v", left)
	}
	host.Boot()
	wantOwners("one")

	testkit.Must(t, os.Chown(root.Path("/etc/app/numbered"), 1500, 1500))
	host.Run("verify").Want(t, 3, "owner is 1500:1500, and 1500:1600 in the image")
	testkit.Must(t, os.RemoveAll(root.Path("/etc/app")))
	host.Run("verify", "--restore").Want(t, 0)
	wantOwners("one")

	host.Update(bare)
	root.WantAbsent("/etc/app")
	root.WantAbsent(savedDir + "/etc")
}
