package statefiles_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestUpdateAndRollbackLeaveDataAlone(t *testing.T) {
	h := newHost(t)
	one := files{"/srv/a/conf": "one", "/srv/a/link": "-> conf", "/srv/b/old": "old", "/srv/was-there": "dir"}
	testkit.Must(t, os.MkdirAll(h.dir+"/srv/was-there", 0o755))
	h.sync("1", one)
	h.write("/srv/a/data", "data")
	h.sync("2", files{"/srv/a/conf": "two", "/srv/c": "dir"})
	h.expect("/srv", files{"/srv/a": "dir", "/srv/a/conf": "two", "/srv/a/data": "data", "/srv/c": "dir", "/srv/was-there": "dir"})
	h.sync("1", one)
	h.expect("/srv/b", files{"/srv/b/old": "old"})
	h.sync("3", nil)
	h.expect("/srv", files{"/srv/a": "dir", "/srv/a/data": "data", "/srv/was-there": "dir"})
	h.expectSaved()
}

func TestAnEditStaysUntilTheDeploymentChanges(t *testing.T) {
	h, image := newHost(t), files{"/srv/conf": "image"}
	h.write("/srv/conf", "before")
	h.sync("1", image)
	h.write("/srv/conf", "edit")
	h.sync("1", image)
	h.expect("/srv", files{"/srv/conf": "edit"})
	h.sync("2", image)
	h.expect("/srv", image)
	h.write("/srv/conf", "last")
	h.sync("3", nil)
	h.expect("/srv", nil)
	h.expectSaved("before", "edit", "last")
}

func TestHardLinkReplacesAFileAndFollowsItsTarget(t *testing.T) {
	h := newHost(t)
	h.write("/srv/a.crt", "in the way")
	for _, step := range [][2]string{{"1", "one"}, {"2", "one"}, {"3", "two"}} {
		h.sync(step[0], files{"/srv/a.crt": "= /srv/ca.crt", "/srv/ca.crt": step[1]})
		h.expect("/srv", files{"/srv/a.crt": step[1], "/srv/ca.crt": step[1]})
		if !safefs.Dir(h.dir).SameFile("/srv/a.crt", "/srv/ca.crt") {
			t.Errorf("deployment %s has a copy", step[0])
		}
	}
	h.expectSaved("in the way")
}

func TestADirectoryInTheWayIsMovedAside(t *testing.T) {
	h := newHost(t)
	h.write("/srv/x/deep/data", "data")
	h.sync("1", files{"/srv/x": "file"})
	h.expect("/srv", files{"/srv/x": "file"})
	h.expectSaved("data")
}

func TestUsersSymlinksAreNotFollowed(t *testing.T) {
	h, image := newHost(t), files{"/home/u/.ssh/keys": "key", "/home/u/rc": "rc"}
	h.write("/etc/keys", "precious")
	h.sync("1", image)
	testkit.Must(t, errors.Join(os.RemoveAll(h.dir+"/home/u"), os.Mkdir(h.dir+"/home/u", 0o755),
		os.Symlink("../../etc", h.dir+"/home/u/.ssh"), os.Symlink("../../etc/keys", h.dir+"/home/u/rc")))
	h.sync("2", image)
	h.expect("/home/u", files{"/home/u/.ssh": "-> ../../etc", "/home/u/rc": "rc"})
	if !strings.Contains(h.log.String(), "warning: the state file /home/u/.ssh/keys was not placed") {
		t.Errorf("the log says %q", &h.log)
	}
	h.sync("3", nil)
	h.sync("4", image)
	h.expect("/etc", files{"/etc/keys": "precious"})

	testkit.Must(t, os.Remove(h.dir+"/home/u/.ssh"))
	h.sync("4", image)
	h.expect("/home/u/.ssh", files{"/home/u/.ssh/keys": "key"})
}

func TestOwnersAreLookedUpOnTheHost(t *testing.T) {
	testkit.NeedOwners(t)
	h := newHost(t)
	h.write("/etc/passwd", "app:x:1007:1008::/:/bin/sh\n")
	h.write("/etc/group", "app:x:1008:\n")
	job := h.job("1", files{"/srv/file": "text", "/srv/dir": "dir", "/srv/link": "-> file", "/srv/unknown": "text"})
	for i := range job.Contents.Records[0].Paths {
		e := &job.Contents.Records[0].Paths[i]
		e.User, e.Group, e.UID, e.GID = "app", "app", 1000, 1000
		if e.Path == "/srv/unknown" {
			e.User = "nobody-here"
		}
	}
	testkit.Must(t, job.Sync())
	for name, uid := range map[string]int{"/srv/file": 1007, "/srv/dir": 1007, "/srv/link": 1007, "/srv/unknown": 1000} {
		if node, _ := job.Dest.Lstat(name); node.UID != uid || node.GID != 1008 {
			t.Errorf("%s belongs to %d:%d", name, node.UID, node.GID)
		}
	}
}

func TestMountsThatAppearLater(t *testing.T) {
	for _, point := range []string{"/var", "/var/lib", "/var/lib/app", "/home"} {
		t.Run(point, func(t *testing.T) {
			disk := testkit.Mount(t, "tmpfs", "")
			early, live := newHost(t), newHost(t)
			boot := func(deployment string, image files) {
				testkit.Unmount(t, live.dir)
				early.sync(deployment, image)
				for _, bind := range [][2]string{{early.dir + "/var", "/var"}, {early.dir + "/home", "/home"}, {disk, point}} {
					testkit.Must(t, errors.Join(os.MkdirAll(bind[0], 0o755), os.MkdirAll(live.dir+bind[1], 0o755),
						unix.Mount(bind[0], live.dir+bind[1], "", unix.MS_BIND, ""), unix.Mount("", live.dir+bind[1], "", unix.MS_PRIVATE, "")))
				}
				job := live.job(deployment, image)
				job.Early = early.dir
				testkit.Must(t, job.Sync())
			}
			boot("1", files{"/var/lib/app/old": "old", "/home/old": "old"})
			live.expect("/var/lib/app", files{"/var/lib/app/old": "old"})
			two := files{"/var/lib/app/new": "new", "/home/new": "= /var/lib/app/new"}
			boot("2", two)
			live.expect("/var/lib/app", files{"/var/lib/app/new": "new"})
			live.expect("/home", files{"/home/new": "new"})
			live.write("/var/lib/app/new", "edit")
			live.write("/home/new", "edit")
			boot("2", two)
			live.expect("/var/lib/app", files{"/var/lib/app/new": "edit"})
			live.expect("/home", files{"/home/new": "edit"})
			live.expectSaved()
		})
	}
}

func TestADirectoryOnAnotherMountIsReportedNotMoved(t *testing.T) {
	testkit.NeedRoot(t)
	h := newHost(t)
	testkit.Must(t, errors.Join(os.Mkdir(h.dir+"/srv", 0o755), unix.Mount("tmpfs", h.dir+"/srv", "tmpfs", 0, "")))
	h.write("/srv/x/data", "data")
	h.sync("1", files{"/srv/x": "file", "/srv/y": "file"})
	h.expect("/srv", files{"/srv/x": "dir", "/srv/x/data": "data", "/srv/y": "file"})
	if !strings.Contains(h.log.String(), "/srv/x was not placed: directory not empty") {
		t.Errorf("the log says %q", &h.log)
	}
}

func TestAFullDiskLosesNothing(t *testing.T) {
	h := &host{t: t, dir: testkit.Mount(t, "tmpfs", "size=256k")}
	h.sync("1", files{"/srv/a": "one", "/srv/b": "one"})
	err := h.job("2", files{"/srv/a": "two", "/srv/b": strings.Repeat("b", 1<<20), "/srv/c": "two"}).Sync()
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	h.expect("/srv", files{"/srv/a": "two", "/srv/b": "one", "/srv/c": "two"})
	h.sync("1", files{"/srv/a": "one", "/srv/b": "one"})
	h.expect("/srv", files{"/srv/a": "one", "/srv/b": "one"})
	h.expectSaved()
}

func TestLedgersThatCannotBeRead(t *testing.T) {
	h, image := newHost(t), files{"/srv/a": "one"}
	h.write(statefiles.LedgerPath, `{"format": 2}`)
	if err := h.job("1", image).Sync(); err == nil || !strings.Contains(err.Error(), "newer") {
		t.Errorf("a newer ledger gives %v", err)
	}
	h.expect("/srv", nil)
	h.write(statefiles.LedgerPath, `{"form`)
	h.sync("1", image)
	h.expect("/srv", image)
	h.expectSaved(`{"form`)
}
