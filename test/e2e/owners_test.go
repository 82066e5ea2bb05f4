package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const (
	idLedger = "/var/lib/hostlayer/ids.json"
	// netRaw is cap_net_raw=ep.
	netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
)

// serviceBase has the accounts db and web among names, whose order decides their IDs.
func serviceBase(t *testing.T, names ...string) *rig.Pipeline {
	db, web := 101+slices.Index(names, "db"), 101+slices.Index(names, "web")
	text := []byte(strings.Join(names, " "))
	helper, shared := tarball.Regular("/usr/bin/helper", 0o6755, text), tarball.Regular("/usr/share/shared", 0o640, text)
	helper.Xattrs, shared.Xattrs = map[string]string{"security.capability": netRaw}, map[string]string{rig.ACLXattr: rig.ACL(db, web)}
	return rig.NewPipeline(t, append(rig.Accounts(101, names...),
		rig.Owned(tarball.Dir("/etc/db", 0o2750), db, db),
		rig.Owned(tarball.Regular("/etc/db/secret", 0o600, text), db, db),
		rig.Owned(tarball.Regular("/etc/db/db.conf", 0o640, text), 0, db),
		rig.Owned(tarball.Regular("/etc/web.conf", 0o640, text), web, web),
		rig.Owned(tarball.Regular("/opt/web/caf\xe9", 0o600, text), web, 0),
		rig.Owned(tarball.Symlink("/opt/web/link", "nowhere"), web, web),
		rig.Owned(tarball.Regular("/opt/nameless", 0o600, text), 777, 777),
		rig.Owned(tarball.Dir("/var/lib/db", 0o755), db, db),
		rig.Owned(helper, db, web), shared,
		rig.Owned(tarball.File{Path: "/usr/bin/helper-too", Type: layers.TypeHardlink, Target: helper.Path, Mode: helper.Mode}, db, web),
	)).Light()
}

func wantServiceOwners(t *testing.T, root rig.Tree, text string) {
	t.Helper()
	for name, owner := range map[string]string{
		"/etc/db": "db:db", "/etc/db/secret": "db:db", "/etc/db/db.conf": "root:db", "/etc/web.conf": "web:web", "/var/lib/db": "db:db",
		"/opt/web/caf\xe9": "web:root", "/opt/web/link": "web:web", "/opt/nameless": "777:777",
		"/usr/bin": "root:root", "/usr/bin/helper": "db:web", "/usr/share/shared": "root:root +db +web",
	} {
		root.WantOwner(name, owner)
	}
	root.WantFile("/etc/db/secret", text)
	root.WantFile("/usr/bin/helper", text)
	if got := fmt.Sprint(root.Stat("/usr/bin/helper").Mode(), root.Stat("/etc/db").Mode()); got != "ugrwxr-xr-x dgrwxr-x---" {
		t.Errorf("the modes are %s", got)
	}
	if got := root.Xattr("/usr/bin/helper", "security.capability"); got != netRaw {
		t.Errorf("the capability is %q", got)
	}
	if !os.SameFile(root.Stat("/usr/bin/helper"), root.Stat("/usr/bin/helper-too")) {
		t.Error("the hard link has become a copy")
	}
}

func TestOwnersGoByNameAcrossBases(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	// These take their owners over from the base, but for the one with a number.
	config := func(text string) string {
		return rig.Config("50-db", "3.4.0", `
			storage:
			  directories: [{path: /var/lib/db, mode: 0700}]
			  files:
			    - {path: /etc/web.conf, append: [{source: "data:,`+text+`"}]}
			    - {path: /etc/numbered, user: {id: 102}}
			    - {path: /usr/share/named, user: {name: db}, group: {name: web}}`)
	}
	policy := rig.DisruptionPolicy("files: [{path: /etc, actions: [{type: None}]}]")
	second := serviceBase(t, "web", "db", "cron")
	host := rig.Installed(t, serviceBase(t, "db", "web").Build(config("a")))
	root := host.Root
	want := func(text string) {
		t.Helper()
		wantServiceOwners(t, root, text)
		root.WantOwner("/usr/share/named", "db:web")
		root.WantOwner("/etc/numbered", "web:root")
		root.WantFile("/etc/db/db.conf", "edited")
		if db := root.ID("/etc/passwd", "db"); db != 101 {
			t.Errorf("db has the ID %d, and had 101", db)
		}
		host.Run("verify").Want(t, 0)
	}
	root.Write("/etc/db/db.conf", "edited")
	want("db web")

	host.Update(second.Build(config("a"), policy))
	want("web db cron")
	host.Disk().WantAbsent("/hostlayer/deployments/2/etc/db/secret")
	host.Boot()
	want("web db cron")

	testkit.Must(t, os.Chown(root.Path("/etc/web.conf"), 101, 101))
	testkit.Must(t, os.Chown(root.Path("/var/lib/db"), 102, 102))
	host.Run("verify").Want(t, 3, "owner is 101:101, and 102:102 in the image", "owner is 102:102, and 101:101 in the image")
	host.Run("verify", "--restore").Want(t, 0)
	want("web db cron")

	host.Pull("apply", second.Build(config("b"), policy), "--now").Want(t, 0, "live")
	root.WantFile("/etc/web.conf", "web db cronb")
	want("web db cron")

	host.Update(serviceBase(t, "cron", "mail", "web", "db").Build(config("b")))
	want("cron mail web db")
	if left := host.Run("rollback").Want(t, 0); strings.Contains(left.Stdout+left.Stderr, "/etc/db") {
		t.Errorf("the rollback says that it leaves the image's paths behind: %+v", left)
	}
	host.Boot()
	host.Run("gc", "--rollback").Want(t, 0)
	want("web db cron")
}

func TestOwnersOfAHostThatIsUpdatedBeforeItsFirstBoot(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	config, host := rig.FileConfig("50-a", "/etc/a", "a"), rig.NewHost(t)
	host.Pull("install", serviceBase(t, "db", "web").Build(config)).Want(t, 0)
	host.Update(serviceBase(t, "cron", "web", "db").Build(config))
	wantServiceOwners(t, host.Root, "cron web db")
}

func TestOwnersAfterAnAccountIsRenumberedOrDeleted(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	config := rig.FileConfig("50-a", "/etc/a", "a")
	host := rig.Installed(t, serviceBase(t, "db", "web").Build(config))
	root := host.Root
	root.Write("/etc/db/db.conf", "edited")
	for _, file := range []string{"/etc/passwd", "/etc/group"} {
		root.Write(file, strings.NewReplacer(":101:101:", ":300:300:", ":101:", ":300:", "web:x:102:102::/:/bin/false\n", "", "web:x:102:\n", "").Replace(root.Read(file)))
	}
	// Here web has the ID that the host gives to cron.
	host.Update(serviceBase(t, "cron", "db", "mail", "web").Build(config))
	for name, owner := range map[string]string{"/etc/db/secret": "db:db", "/etc/db/db.conf": "root:db", "/etc/web.conf": "102:102", "/usr/bin/helper": "db:102"} {
		root.WantOwner(name, owner)
	}
	if cron := root.ID("/etc/passwd", "cron"); cron == 101 {
		t.Error("cron has the former ID of db, and so its data")
	}
}

func userConfig(users string) string {
	return rig.Config("60-users", "3.4.0", "passwd: {users: ["+users+"]}")
}

// rangeBase has the files of subordinate IDs.
func rangeBase(t *testing.T) *rig.Pipeline {
	return rig.NewPipeline(t, []tarball.File{tarball.Regular("/etc/subuid", 0o644, nil), tarball.Regular("/etc/subgid", 0o644, nil)}).Light()
}

// failBooted takes back the verdict of `mount` on the newest deployment, as if it had used up its tries.
func failBooted(t *testing.T, host *rig.Host) {
	t.Helper()
	disk := host.Disk()
	number, err := os.Readlink(disk.Path("/hostlayer/booted"))
	testkit.Must(t, errors.Join(err, os.Remove(disk.Path("/hostlayer/deployments/"+number+"/healthy"))))
	for _, name := range disk.Names("/boot/loader/entries") {
		if entry := "/boot/loader/entries/" + name; strings.Contains(disk.Read(entry), "/deployments/"+number+"/init") {
			testkit.Must(t, os.Rename(disk.Path(entry), disk.Path(strings.TrimSuffix(entry, ".conf")+"+0-3.conf")))
		}
	}
}

func TestIDsAreNeverGivenOutTwice(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	pipeline := rangeBase(t)
	bare, alice, bob := pipeline.Build(userConfig("")), pipeline.Build(userConfig("{name: alice}")), pipeline.Build(userConfig("{name: bob}"))
	fixed, both := pipeline.Build(userConfig("{name: carl, uid: 1000}")), pipeline.Build(userConfig("{name: bob}, {name: alice}"))
	for name, goBack := range map[string]func(*rig.Host){
		"rollback": func(host *rig.Host) { host.Run("rollback").Want(t, 0) },
		"fallback": func(host *rig.Host) { failBooted(t, host) },
	} {
		t.Run(name, func(t *testing.T) {
			host := rig.Installed(t, bare)
			root := host.Root
			host.Update(alice)
			root.Write("/home/alice/notes", "hers")
			goBack(host)
			host.Boot()
			host.Run("gc", "--rollback").Want(t, 0)
			if root.ID("/etc/passwd", "alice") != -1 {
				t.Fatal("the host has not gone back")
			}
			host.Pull("apply", fixed).Want(t, 2, `"carl" the ID 1000, which the user "alice" had on this host`, idLedger)

			host.Update(bob)
			root.WantOwner("/home/bob", "bob:bob")
			root.WantOwner("/home/alice", "1000:1000")
			root.WantFile("/etc/subuid", "bob:165536:65536\n")
			host.Update(both)
			root.WantOwner("/home/bob", "bob:bob")
			root.WantFile("/etc/subgid", "bob:165536:65536\nalice:100000:65536\n")
			if uid, gid := root.ID("/etc/passwd", "alice"), root.ID("/etc/group", "alice"); uid != 1000 || gid != 1000 {
				t.Errorf("alice is back as %d:%d, and was 1000:1000", uid, gid)
			}
		})
	}
	t.Run("useradd takes the ID meanwhile", func(t *testing.T) {
		host := rig.Installed(t, bare)
		host.Update(alice)
		host.Run("rollback").Want(t, 0)
		host.Boot().Want(t, 0, `keep useradd and groupadd off the IDs 1000 (user "alice"), 1000 (group "alice")`)
		host.Root.Append("/etc/passwd", "local:x:1000:100::/:/bin/sh\n")
		host.Pull("apply", bob).Want(t, 0, `the user "local" has the ID 1000, which "alice" had until a rollback`, "usermod")
		host.Pull("apply", both).Want(t, 0)
		host.Boot().Want(t, 0, `"alice" returns to /etc/passwd with the ID 1001, since "local" has taken 1000`)
		host.Root.WantOwner("/home/alice", "alice:alice")
	})
	t.Run("a damaged ledger and a home that no record knows", func(t *testing.T) {
		host := rig.Installed(t, bare)
		host.Root.Write("/home/gone/notes", "theirs")
		host.Root.Write(idLedger, "{")
		testkit.Must(t, os.Chown(host.Root.Path("/home/gone"), 1000, 1000))
		host.Pull("apply", bob).Want(t, 0)
		host.Boot().Want(t, 0, idLedger, "starting a new one")
		host.Root.WantOwner("/home/gone", "1000:1000")
		host.Root.WantFile(savedDir+idLedger, "{")
	})
}

func TestAnExplicitIDThatAnotherAccountHasIsRefused(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	pipeline := rig.NewPipeline(t).Light()
	host := rig.Installed(t, pipeline.Build(userConfig("")))
	root := host.Root
	passwd, group := root.Read("/etc/passwd"), root.Read("/etc/group")
	root.Append("/etc/passwd", "local:x:1500:100::/:/bin/sh\n")
	root.Append("/etc/group", "staff:x:1600:\n")
	host.Update(pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a")))

	image := pipeline.Build(rig.Config("60-nfs", "3.4.0", "passwd: {users: [{name: nfs, uid: 1500}], groups: [{name: share, gid: 1600}]}"))
	host.Pull("apply", image).Want(t, 2,
		`60-nfs gives the user "nfs" the ID 1500, which the user "local" has`, "usermod", `the group "share" the ID 1600, which the group "staff" has`, "groupmod")
	if s := host.Status(); s.Staged != nil || s.State != "Done" {
		t.Errorf("after the refusal: %+v", s)
	}
	// One is deleted and the other renumbered.
	root.Write("/etc/passwd", passwd)
	root.Write("/etc/group", group+"staff:x:1601:\n")
	host.Update(image)
	if uid, gid := root.ID("/etc/passwd", "nfs"), root.ID("/etc/group", "share"); uid != 1500 || gid != 1600 {
		t.Errorf("the IDs are %d and %d", uid, gid)
	}
}

func TestSubordinateIDs(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	pipeline := rangeBase(t)
	host := rig.Installed(t, pipeline.Build(userConfig("{name: ann}, {name: daemon, system: true}")))
	root := host.Root
	root.WantFile("/etc/subuid", "ann:100000:65536\n")
	root.WantFile("/etc/subgid", "ann:100000:65536\n")
	root.Append("/etc/passwd", "local:x:2000:100::/:/bin/sh\n")
	root.Append("/etc/subuid", "# by hand\nlocal:165536:65536")

	// In this image ben has the range of ann, and ann that of the local user.
	host.Update(pipeline.Build(userConfig("{name: ben}, {name: ann}")))
	root.WantFile("/etc/subuid", "ann:100000:65536\n# by hand\nlocal:165536:65536\nben:231072:65536\n")
	root.WantFile("/etc/subgid", "ann:100000:65536\nben:231072:65536\n")
	if mode := root.Stat("/etc/subgid").Mode(); mode != 0o644 {
		t.Errorf("/etc/subgid is %s", mode)
	}
	host.Run("verify").Want(t, 0)

	host.Update(pipeline.Build(userConfig("{name: ann}"), rig.FileConfig("70-own", "/etc/subuid", "ann:500000:10\n")))
	root.WantFile("/etc/subuid", "ann:500000:10\n")
	host.Run("verify").Want(t, 0)
}

func TestLocalEditsGiveWayWhereTheyWouldBreakTheImage(t *testing.T) {
	t.Parallel()
	file := func(name, text string) tarball.File { return tarball.Regular(name, 0o644, []byte(text)) }
	config := rig.FileConfig("50-a", "/etc/a", "a")
	host := rig.Installed(t, rig.NewPipeline(t, []tarball.File{
		file("/etc/relay", "one"), file("/etc/spool", "one"), file("/etc/shells", "/bin/sh\n/bin/csh\n"),
		file("/usr/share/zones/old", "old"), file("/usr/share/zones/utc", "utc"), tarball.Symlink("/etc/zone", "/usr/share/zones/utc"),
	}).Light().Build(config))
	root := host.Root
	root.Write("/etc/relay", "mine")
	root.Write("/etc/single/part", "mine")
	root.Append("/etc/shells", "/bin/fish\n")
	testkit.Must(t, os.Remove(root.Path("/etc/spool")))
	testkit.Must(t, os.Remove(root.Path("/etc/zone")))
	links := map[string]string{"/etc/zone": "../usr/share/zones/old", "/etc/chained": "zone", "/etc/runtime": "/run/later", "/etc/token": "no file"}
	for name, target := range links {
		testkit.Must(t, os.Symlink(target, root.Path(name)))
	}

	host.Pull("apply", rig.NewPipeline(t, []tarball.File{
		file("/etc/relay/main.conf", "two"), tarball.Dir("/etc/spool", 0o755), file("/etc/single", "two"), file("/etc/shells", "/bin/sh\n/bin/zsh\n"),
		file("/usr/share/zones/utc", "utc"), tarball.Symlink("/etc/zone", "/usr/share/zones/utc"),
	}).Light().Build(config)).Want(t, 0)
	host.Boot().Want(t, 0, `"/etc/relay" is set aside`, "the image has a directory there", `"/etc/zone" is set aside`, "which the image does not have")
	root.WantFile("/etc/relay/main.conf", "two")
	root.WantFile(savedDir+"/etc/relay", "mine")
	root.WantFile("/etc/single", "two")
	root.WantFile(savedDir+"/etc/single/part", "mine")
	root.WantFile("/etc/shells", "/bin/sh\n/bin/fish\n/bin/zsh\n")
	root.Stat("/etc/spool")
	root.WantLink(savedDir+"/etc/zone", links["/etc/zone"])
	links["/etc/zone"] = "/usr/share/zones/utc"
	for name, target := range links {
		root.WantLink(name, target)
	}
}

func TestSpaceCheckCountsReownedFiles(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	build := func(names ...string) rig.Image {
		large := rig.Owned(tarball.Regular("/usr/share/large", 0o600, make([]byte, 16<<20)), 101+slices.Index(names, "db"), 0)
		return rig.NewPipeline(t, append(rig.Accounts(101, names...), large)).Light().Build(rig.FileConfig("50-a", "/etc/a", names[0]))
	}
	// There is room for two bases, and not for a copy besides.
	host := rig.HostAt(t, testkit.Mount(t, "tmpfs", "size=44m"))
	host.Pull("install", build("db", "web")).Want(t, 0)
	host.Boot()
	host.Pull("apply", build("web", "db")).Want(t, 4)
	host.Update(build("db", "web", "cron"))
}
