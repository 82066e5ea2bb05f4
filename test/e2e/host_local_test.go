package e2e_test

import (
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func plain(path, text string) tarball.File { return tarball.Regular(path, 0o644, []byte(text)) }

func TestLocalChangesSurviveAPivot(t *testing.T) {
	t.Parallel()
	testkit.NeedRealRoot(t)
	pipeline := rig.NewPipeline(t, []tarball.File{plain("/etc/issue", "issue"), plain("/etc/app.d/old", "old")}).Light()
	host := rig.Installed(t, pipeline.Build(rig.FileConfig("50-a", "/etc/a", "one")))
	root := host.Root
	root.Write("/etc/motd", "edited")
	root.Write("/etc/x", "the host's")
	root.Write("/etc/passwd", root.Read("/etc/passwd")+"ann:x:1500:1500::/home/ann:/bin/sh\n")
	testkit.Must(t, os.RemoveAll(root.Path("/etc/app.d")))
	root.Write("/etc/app.d/mine", "mine")

	next := pipeline.Build(rig.FileConfig("50-a", "/etc/a", "two", "/etc/x", "the image's", "/etc/app.d/new", "new"),
		rig.Config("60-users", "3.4.0", "passwd: {users: [{name: bob}]}"))
	host.Pull("apply", next).Want(t, 0)
	root.Write("/etc/late", "after staging")
	testkit.Must(t, unix.Setxattr(root.Path("/etc/late"), "trusted.note", []byte("noted"), 0))
	testkit.Must(t, os.Remove(root.Path("/etc/issue")))

	// The second round shows that what was carried over is carried on.
	for range 2 {
		host.Boot()
		host.Run("verify").Want(t, 0)
		for name, text := range map[string]string{
			"/etc/motd": "edited", "/etc/late": "after staging", "/etc/app.d/mine": "mine",
			"/etc/app.d/new": "new", "/etc/x": "the image's", savedDir + "/etc/x": "the host's",
		} {
			root.WantFile(name, text)
		}
		root.WantAbsent("/etc/issue")
		root.WantAbsent("/etc/app.d/old")
		note := make([]byte, len("noted"))
		if _, err := unix.Getxattr(root.Path("/etc/late"), "trusted.note", note); string(note) != "noted" {
			t.Errorf("the xattr is %q (%v)", note, err)
		}
		if passwd := root.Read("/etc/passwd"); !strings.Contains(passwd, "\nann:x:1500:") || !strings.Contains(passwd, "\nbob:") {
			t.Errorf("/etc/passwd lacks ann or bob:\n%s", passwd)
		}
		host.Pull("apply", next, "--force").Want(t, 0)
	}
}

func TestStaleLinkOnTheHostIsRepointed(t *testing.T) {
	t.Parallel()
	const units = "/usr/lib/systemd/system/"
	pipeline := rig.NewPipeline(t, []tarball.File{plain(units+"openvswitch.service", smallbase.Service)}).Light()
	host := rig.Installed(t, pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a")))
	testkit.Must(t, os.MkdirAll(host.Root.Path(wants), 0o755))
	for _, unit := range []string{"openvswitch.service", "chronyd.service", "gone.service"} {
		testkit.Must(t, os.Symlink("/etc/systemd/system/"+unit, host.Root.Path(wants+unit)))
	}
	host.Update(pipeline.Build(rig.Config("80-ovs", "3.1.0", "systemd: {units: [{name: openvswitch.service, enabled: true}]}")))
	host.Root.WantLink(wants+"openvswitch.service", units+"openvswitch.service")
	host.Root.WantLink(wants+"chronyd.service", units+"chronyd.service")
	host.Root.WantAbsent(wants + "gone.service")
	host.Run("verify").Want(t, 0)
}

func TestHardLinkReplacesAFileOfTheHost(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	host := rig.Installed(t, pipeline.Build(rig.FileConfig("50-a", "/etc/a", "a")))
	host.Root.Write(caLink, "local")
	image := pipeline.Build(hardLinkConfig)
	for range 2 {
		host.Update(image, "--force")
		wantHardLink(t, host.Root)
		host.Root.WantFile(savedDir+caLink, "local")
		host.Root.WantAbsent(savedDir + caLink + ".1")
	}
}

func TestStateFilesFollowUpdatesAndRollbacks(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t, []tarball.File{tarball.Symlink("/opt", "var/opt")}).Light()
	host := rig.Installed(t, pipeline.Build(rig.FileConfig("50-a", "/opt/a/b", "one", "/srv/old/conf", "old")))
	root := host.Root
	root.WantLink("/opt", "var/opt")
	root.WantFile("/opt/a/b", "one")
	root.Write("/opt/a/data", "data")
	root.Write("/srv/old/data", "data")
	root.Write("/var/lib/new", "local")

	host.Update(pipeline.Build(rig.FileConfig("50-a", "/opt/a/b", "two", "/var/lib/new", "new")))
	root.WantFile("/opt/a/b", "two")
	root.WantFile("/var/lib/new", "new")
	root.WantFile(savedDir+"/var/lib/new", "local")
	root.WantAbsent("/srv/old/conf")

	host.Run("rollback").Want(t, 0)
	host.Boot()
	root.WantFile("/opt/a/b", "one")
	root.WantFile("/srv/old/conf", "old")
	root.WantAbsent("/var/lib/new")
	root.WantFile("/opt/a/data", "data")
	root.WantFile("/srv/old/data", "data")
}

func TestOmittedParentsKeepTheirModesAndOwners(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	owned := tarball.Dir("/etc/private", 0o750)
	owned.UID, owned.GID = 7, 8
	lower := append(smallbase.Files(), owned, tarball.Dir("/usr/share/closed", 0o700), tarball.Dir("/usr/share/opened", 0o700))
	ref := foreignImage(t, smallbase.Image{}, packed(t, lower...),
		rawLayer(t, rawFile("etc/private/a", 0), rawFile("root/a", 0), rawFile("tmp/a", 0), rawFile("usr/share/opened/a", 0), rawFile("usr/new/a", 0)),
		rawLayer(t, rawFile("etc/private/b", 0), rawFile("usr/share/closed/.wh..wh..opq", 0)),
		packed(t, tarball.Dir("/usr/share/opened", 0o755)))
	host := rig.NewHost(t)
	host.Run("install", ref).Want(t, 0)
	host.Boot()
	for name, want := range map[string]fs.FileMode{
		"/etc/private": 0o750, "/root": 0o700, "/tmp": 0o777 | fs.ModeSticky,
		"/usr/share/closed": 0o700, "/usr/share/opened": 0o755, "/usr/new": 0o755,
	} {
		if mode := host.Root.Stat(name).Mode(); mode != want|fs.ModeDir {
			t.Errorf("%s has mode %s, want %s", name, mode, want)
		}
	}
	if stat, _ := host.Root.Stat("/etc/private").Sys().(*syscall.Stat_t); stat.Uid != 7 || stat.Gid != 8 {
		t.Errorf("/etc/private belongs to %d:%d, want 7:8", stat.Uid, stat.Gid)
	}
	host.Root.WantFile("/etc/private/a", "")
}
