package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

var idle = rig.FileConfig("10-idle", "/etc/idle", "")

// onBase builds the configs on the small base with one more layer.
func onBase(t *testing.T, files []tarball.File, configs ...string) rig.Image {
	t.Helper()
	return softPipeline(t, files).Build(append(configs, livePolicy, idle)...)
}

func wantMode(t *testing.T, root rig.Tree, name, want string) {
	t.Helper()
	stat := root.Stat(name).Sys().(*syscall.Stat_t)
	if got := fmt.Sprintf("%04o %d:%d", stat.Mode&0o7777, stat.Uid, stat.Gid); got != want {
		t.Errorf("%s is %s, want %s", name, got, want)
	}
}

func TestStateFollowsTheBase(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	queues := func(file tarball.File) tarball.File {
		file.UID, file.GID = 101, 101
		return file
	}
	old := []tarball.File{plain("/var/lib/kept", "1"), plain("/var/lib/deleted", "1"), plain("/var/www/index", "1"), plain("/var/lib/overridden", "base")}
	first := onBase(t, old, rig.FileConfig("50-a", "/var/lib/overridden", "config"))
	second := onBase(t, []tarball.File{
		plain("/var/lib/kept", "2"), old[1], old[2], old[3], plain("/var/www/new", "2"), plain("/var/lib/taken", "2"), plain("/srv/moved/new", "2"),
		plain("/var/lib/systemd/random-seed", "the builder's"), plain("/root/.bashrc", "2"), tarball.Symlink("/var/lock", "../run/lock"),
		plain("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\nqueue:x:101:101::/:/bin/false\n"), plain("/etc/group", "root:x:0:\nqueue:x:101:\n"),
		queues(tarball.Dir("/var/lib/queue", 0o750)), queues(plain("/var/lib/queue/seed", "2")), queues(plain("/var/lib/queue/log", "2")),
	})
	host := rig.Installed(t, first)
	root := host.Root
	root.Write("/etc/passwd", root.Read("/etc/passwd")+"local:x:101:10::/:/bin/sh\n")
	root.Write("/var/lib/taken", "mine")
	root.Write("/mnt/elsewhere/data", "mine")
	testkit.Must(t, errors.Join(os.Remove(root.Path("/var/lib/deleted")), os.RemoveAll(root.Path("/var/www")), os.Symlink("../mnt/elsewhere", root.Path("/srv/moved"))))

	host.Update(second)
	for name, want := range map[string]string{
		"/var/lib/queue/seed": "2", "/var/www/new": "2", "/root/.bashrc": "2", "/var/lib/overridden": "base", "/var/lib/kept": "1", "/var/lib/taken": "mine",
	} {
		root.WantFile(name, want)
	}
	for _, name := range []string{"/var/lib/deleted", "/var/www/index", "/mnt/elsewhere/new", "/var/lib/systemd/random-seed", "/var/.hostlayer-new"} {
		root.WantAbsent(name)
	}
	root.WantLink("/var/lock", "../run/lock")
	uid := accountField(root, "/etc/passwd", "queue", 2)
	if uid == "101" {
		t.Fatal("queue has the ID of a local user")
	}
	wantMode(t, root, "/var/lib/queue", "0750 "+uid+":101")
	wantMode(t, root, "/var/lib/queue/seed", "0644 "+uid+":101")

	// A service's files outlast a rollback, and one that it deleted does not come back among them.
	testkit.Must(t, os.Remove(root.Path("/var/lib/queue/log")))
	backAndForward := func(meanwhile func()) {
		host.Run("rollback").Want(t, 0)
		host.Boot()
		meanwhile()
		host.Update(second)
	}
	backAndForward(func() { root.WantFile("/var/lib/queue/seed", "2") })
	root.WantAbsent("/var/lib/queue/log")
	backAndForward(func() { testkit.Must(t, os.RemoveAll(root.Path("/var/lib/queue"))) })
	root.WantFile("/var/lib/queue/log", "2")
}

func TestHostThatMissedADirectoryGetsIt(t *testing.T) {
	t.Parallel()
	files := []tarball.File{plain("/var/lib/queue/seed", ""), plain("/var/lib/deleted", "")}
	host := rig.Installed(t, onBase(t, files))
	host.Update(onBase(t, files, appVersion("1")))
	// So a release that never added to /var left it.
	for _, name := range []string{"/var/lib/queue", "/var/lib/deleted", "/var/lib/hostlayer/base-paths.json"} {
		host.Root.Stat(name)
		testkit.Must(t, os.RemoveAll(host.Root.Path(name)))
	}
	host.Update(onBase(t, files, appVersion("2")))
	host.Root.WantFile("/var/lib/queue/seed", "")
	host.Root.WantAbsent("/var/lib/deleted")
}

func TestRoomForWhatTheBaseAddsIsChecked(t *testing.T) {
	t.Parallel()
	large := string(make([]byte, 3*mib))
	host := onSmallDisk(t, onBase(t, []tarball.File{plain("/var/lib/small", "")}))
	image := onBase(t, []tarball.File{plain("/var/lib/large", large+large[:mib+mib/2])})
	host.Pull("apply", image).Want(t, 4, "needed 4.")

	// Where the whole base is new, the totals tell before the pull.
	whole, err := smallbase.Write(t.TempDir(), append(smallbase.Files(), plain("/var/lib/large", large+large[:mib+mib/2])))
	testkit.Must(t, err)
	image = rig.PipelineOn(t, whole, testkit.Registry(t)+"/node:latest").Light().Build(idle)
	wantRefusal(t, host.Disk(), func() testkit.Result { return host.Pull("apply", image) }, "needed 9.")

	// A config's input can make a large derived file stale.
	hwdb := append(rig.DerivingTools(t, "systemd-hwdb"), plain("/usr/lib/udev/hwdb.bin", large[:5*mib/2]))
	host = onSmallDisk(t, onBase(t, hwdb))
	host.Pull("apply", onBase(t, hwdb, rig.FileConfig("50-hwdb", "/etc/udev/hwdb.d/a.hwdb", ""))).Want(t, 4, "needed 2.")
	wantReason(t, host, "Done", "")
}

func TestPackageDatabaseIsTheRunningImages(t *testing.T) {
	t.Parallel()
	host := rig.Installed(t, onBase(t, []tarball.File{plain("/var/lib/dpkg/status", "1"), plain("/var/lib/dpkg/info/old", ""), plain("/var/lib/rpm/db", "1")}))
	second := []tarball.File{plain("/var/lib/dpkg/status", "2"), plain("/usr/lib/sysimage/rpm/db", "2"), tarball.Symlink("/var/lib/rpm", "../../usr/lib/sysimage/rpm")}
	want := func(version string) {
		t.Helper()
		for _, name := range []string{"/var/lib/dpkg/status", "/var/lib/rpm/db"} {
			host.Root.WantFile(name, version)
			if err := os.WriteFile(host.Root.Path(name), nil, 0o644); !errors.Is(err, syscall.EROFS) {
				t.Errorf("writing %s: %v", name, err)
			}
		}
	}
	want("1")
	host.Update(onBase(t, second))
	want("2")
	host.Root.WantAbsent("/var/lib/dpkg/info/old")
	host.Run("rollback").Want(t, 0)
	host.Boot()
	want("1")
	host.Update(onBase(t, second, appVersion("1")))
	host.Pull("apply", onBase(t, second, appVersion("2")), "--now").Want(t, 0, "Action: live")
	want("2")
}

const (
	bundle   = "/etc/ssl/certs/ca-certificates.crt"
	localCAs = "/usr/local/share/ca-certificates/"
)

var anyFileLive = rig.DisruptionPolicy(`
	files:
	  - {path: /etc, actions: [{type: None}]}
	  - {path: /usr, actions: [{type: None}]}
`)

// trusting is a base that trusts the named CAs, and whose derived files are up to date.
func trusting(t *testing.T, names ...string) *rig.Pipeline {
	files := append(rig.DerivingTools(t, "ldconfig", "update-ca-certificates", "systemd-hwdb"),
		plain(bundle, strings.Join(names, "")), plain("/usr/lib/udev/hwdb.bin", "base"), plain("/usr/lib/udev/hwdb.d/a.hwdb", "base"), plain("/etc/ld.so.cache", ""))
	for _, name := range names {
		cert := "/usr/share/ca-certificates/" + name + ".crt"
		files = append(files, plain(cert, name), tarball.Symlink("/etc/ssl/certs/"+name+".pem", cert))
	}
	return softPipeline(t, files)
}

func TestDerivedFilesFollowTheirInputs(t *testing.T) {
	t.Parallel()
	pipeline := trusting(t, "A")
	inputs := rig.FileConfig("50-inputs", localCAs+"corp.crt", "C", "/etc/ld.so.conf.d/app.conf", "app")
	hwdb := rig.FileConfig("50-hwdb", "/etc/udev/hwdb.d/b.hwdb", "+b")
	rich := pipeline.Build(anyFileLive, hwdb, inputs)
	host := rig.Installed(t, pipeline.Build(idle))
	host.Root.Write("/etc/ld.so.conf.d/local.conf", "local")
	wantRich := func() {
		t.Helper()
		host.Root.WantFile(bundle, "AC")
		host.Root.WantLink("/etc/ssl/certs/corp.pem", localCAs+"corp.crt")
		host.Root.WantFile("/etc/ld.so.cache", "applocal")
		host.Root.WantFile("/etc/udev/hwdb.bin", "base+b")
		host.Run("verify").Want(t, 0)
	}
	host.Update(rich)
	wantRich()
	for _, name := range []string{"ssl", "ld.so.cache", "udev"} {
		host.Disk().WantAbsent("hostlayer/deployments/2/etc/" + name)
	}
	host.Pull("apply", pipeline.Build(anyFileLive, hwdb, inputs, rig.FileConfig("60-other", "/etc/other", "")), "--now").Want(t, 0, "Action: live")
	wantRich()

	host.Pull("apply", pipeline.Build(anyFileLive, hwdb), "--now").Want(t, 0, "Action: live")
	host.Root.WantFile(bundle, "A")
	host.Root.WantFile("/etc/ld.so.cache", "local")
	host.Root.WantAbsent("/etc/ssl/certs/corp.pem")
	host.Run("rollback").Want(t, 0)
	host.Boot()
	wantRich()

	// A config that ships the result has the last word.
	host.Update(pipeline.Build(inputs, rig.FileConfig("60-bundle", bundle, "ours")))
	host.Root.WantFile(bundle, "ours")
	host.Root.WantAbsent("/etc/udev/hwdb.bin")
}

func TestDerivedFilesAreNoLocalEdits(t *testing.T) {
	t.Parallel()
	host := rig.Installed(t, trusting(t, "A", "B").Build(anyFileLive, idle))
	certs := rig.TreeAt(t, host.Root.Path("/etc/ssl/certs"))
	host.Root.Write(bundle, "BA")
	certs.Write("mine.pem", "mine")
	testkit.Must(t, errors.Join(os.Symlink("mine.pem", certs.Path("0123abcd.0")), os.Symlink("B.pem", certs.Path("4567abcd.0"))))

	host.Update(trusting(t, "A").Build(anyFileLive, idle))
	host.Root.WantFile(bundle, "A")
	host.Root.WantFile("/var/lib/hostlayer/saved"+bundle, "BA")
	if got := strings.Join(certs.Names("/"), " "); got != "0123abcd.0 A.pem ca-certificates.crt mine.pem" {
		t.Errorf("/etc/ssl/certs has %s", got)
	}
}

func TestToolThatFails(t *testing.T) {
	t.Parallel()
	pipeline := trusting(t, "A")
	host := rig.Installed(t, pipeline.Build(anyFileLive, idle))
	host.Root.Write("/etc/udev/hwdb.d/local.hwdb", "bad")
	image := pipeline.Build(anyFileLive, rig.FileConfig("50-ca", localCAs+"corp.crt", "C"))
	host.Pull("apply", image, "--now").Want(t, 1, "make the hardware database", "local.hwdb", "the running system is unchanged")
	host.Root.WantFile(bundle, "A")

	host.Boot().Want(t, 0, "make the hardware database", "the next boot tries again")
	host.Root.WantFile(bundle, "AC")
	host.Root.WantAbsent("/etc/udev/hwdb.bin")
	host.Root.Write("/etc/udev/hwdb.d/local.hwdb", "+good")
	host.Boot()
	host.Root.WantFile("/etc/udev/hwdb.bin", "base+good")
}

func TestProgramsCanTellThatFilesChanged(t *testing.T) {
	t.Parallel()
	pipeline := softPipeline(t)
	begun := time.Now().Add(-time.Second)
	host := rig.Installed(t, pipeline.Build(livePolicy, appVersion("1")))
	seen := map[string]time.Time{}
	wantNewer := func(names ...string) {
		t.Helper()
		for _, name := range names {
			now := host.Root.Stat(name).ModTime()
			if now.Before(begun) || now.Unix() <= seen[name].Unix() {
				t.Errorf("%s is of %v, and was of %v", name, now, seen[name])
			}
			seen[name] = now
		}
	}
	// ConditionNeedsUpdate= holds while /usr is newer than it was when the updates last ran.
	all := []string{"/usr", "/etc/app/conf", "/usr/share/app/data", "/var/lib/app/data"}
	wantNewer(all...)
	host.Update(pipeline.Build(livePolicy, appVersion("2")))
	wantNewer(all...)
	host.Pull("apply", pipeline.Build(livePolicy, appVersion("3")), "--now").Want(t, 0, "Action: live")
	wantNewer(all...)
	host.Run("rollback").Want(t, 0)
	host.Boot()
	wantNewer("/usr")
	if host.Boot(); !host.Root.Stat("/usr").ModTime().Equal(seen["/usr"]) {
		t.Error("a boot of the same deployment looks like an update")
	}
}

func TestKernelArgumentsOfTheBase(t *testing.T) {
	t.Parallel()
	const dir = "/usr/lib/bootc/kargs.d/"
	with := func(text string) []tarball.File {
		return []tarball.File{
			plain(dir+"10-base.toml", text), plain(dir+"90-late.toml", "kargs = ['late']"), plain(dir+"notes.txt", "no TOML"),
			plain(dir+"20-other.toml", "kargs = ['other']\nmatch-architectures = ['mips']"),
		}
	}
	config := rig.KernelConfig("50-args", "config")
	first, second := onBase(t, with("# Ours.\r\nkargs = [\r\n  \"base=1\",\r\n]\r\n"), config), onBase(t, with("kargs = ['base=2']"), config)
	host := rig.Installed(t, first)
	entries := rig.TreeAt(t, host.Disk().Path("boot/loader/entries"))
	if entry := entries.Read(entries.Names("/")[0]); !strings.Contains(entry, "options base=1 config late init=") {
		t.Errorf("the boot entry is\n%s", entry)
	}
	testkit.Run(t, rig.Builder(t), "diff", "--tls-verify=false", first.Image, second.Image).Want(t, 0, "the kernel arguments change")
	host.Pull("apply", second, "--now").Want(t, 0, "Action: reboot", "the kernel arguments change")

	for text, complaint := range map[string]string{"kargs = ['a'": "cannot be read", "kargs = ['root=/dev/sda']": "belongs to one host"} {
		pipeline := softPipeline(t, with(text))
		pipeline.Try(rig.Folder(t, config)).Want(t, 2, "10-base.toml", complaint)
		pipeline.Flags = []string{"--no-applier"}
		host.Pull("apply", pipeline.Build(config)).Want(t, 2, "10-base.toml", complaint)
	}
}

func TestEmptyLeftoversOfAContainerBuildAreHidden(t *testing.T) {
	t.Parallel()
	host := rig.Installed(t, onBase(t, []tarball.File{plain("/etc/hostname", ""), plain("/etc/resolv.conf", "")}))
	host.Root.WantAbsent("/etc/hostname")
	host.Root.WantAbsent("/etc/resolv.conf")
	host.Root.Write("/etc/hostname", "mine")
	host.Update(onBase(t, []tarball.File{plain("/etc/hostname", ""), plain("/etc/resolv.conf", "meant")}))
	host.Root.WantFile("/etc/hostname", "mine")
	host.Root.WantFile("/etc/resolv.conf", "meant")
}

func TestTmpfilesLeavesWhatConfigsDeclare(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	tmpfiles := testkit.NeedProgram(t, "systemd-tmpfiles")
	base := []tarball.File{plain("/usr/lib/tmpfiles.d/var.conf", `# The base's.
		d /var/log 0755 - - -
		d "/var/lib/a b%%[1]" 0755 0 0
		Z /srv/tree 0777 5 5
		z /etc/app/*.key 0644
		L+ /etc/vconsole.conf - - - - default/keyboard
		d /var/other 0751
	`)}
	host := rig.Installed(t, onBase(t, base, rig.Config("50-modes", "3.4.0", `
		storage:
		  directories: [{path: /var/log, mode: 0750}, {path: "/var/lib/a b%[1]", mode: 0700}]
		  files:
		    - {path: /srv/tree/below/file, mode: 0600}
		    - {path: /etc/app/a.key, mode: 0600, user: {id: 7}}
		    - {path: /etc/vconsole.conf, contents: {source: "data:,ours"}}
	`)))
	create := func() { testkit.Run(t, tmpfiles, "--root", host.Root.Dir, "--create", "--boot").Want(t, 0) }
	create()
	host.Run("verify").Want(t, 0)
	wantMode(t, host.Root, "/var/log", "0750 0:0")
	wantMode(t, host.Root, "/var/other", "0751 0:0")

	host.Update(onBase(t, base))
	create()
	wantMode(t, host.Root, "/var/log", "0755 0:0")
	host.Root.WantLink("/etc/vconsole.conf", "default/keyboard")
}
