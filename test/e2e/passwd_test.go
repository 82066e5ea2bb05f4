package e2e_test

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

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
