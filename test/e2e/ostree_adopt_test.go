package e2e_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const (
	unitsDir = "/etc/systemd/system/"
	wantsDir = unitsDir + "multi-user.target.wants/"
)

func (h *ostreeHost) link(name, target string) {
	h.t.Helper()
	testkit.Must(h.t, os.MkdirAll(filepath.Dir(h.Root.Path(name)), 0o755))
	testkit.Must(h.t, os.Symlink(target, h.Root.Path(name)))
}

func TestOstreeTakesOverWhatIgnitionWrote(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	h := newOstreeHost(t, pipeline.Base, "bootc")
	for name, contents := range map[string]string{
		"/etc/app.conf": "ignition", "/etc/same": "same", "/etc/motd": "ignition", "/etc/mine": "mine", "/var/usrlocal/bin/app": "ignition",
	} {
		h.Root.Write(name, contents)
	}
	testkit.Must(t, os.Remove(h.Root.Path("/etc/os-release")))
	h.link(unitsDir+"app.service", "/dev/null")
	h.link(wantsDir+"gone.service", "/usr/lib/systemd/system/gone.service")
	h.link(wantsDir+"chronyd.service", unitsDir+"chronyd.service")

	one := pipeline.Build(appConfig("1"), rig.UnitConfig("60-unit", "app.service", smallbase.Service),
		rig.FileConfig("70-more", "/etc/same", "same", "/etc/motd", "ours", "/etc/os-release", "ID=ours\n", "/opt/a/b", "b", "/etc/app.d/a", "a"))
	h.Root.Write("/etc/app.d", "in the way")
	h.Apply(one).Want(t, 1, "/etc/app.d", "move it away", "was unstaged")
	testkit.Must(t, os.Remove(h.Root.Path("/etc/app.d")))
	h.Apply(one).Want(t, 0)
	h.Shutdown()
	h.Start(0)
	// This is what ostree makes of it.
	h.Root.WantFile("/etc/app.conf", "ignition")
	h.Root.WantAbsent("/etc/os-release")
	h.Root.WantAbsent("/opt/a/b")

	if boots := h.Reboot(); boots != 2 {
		t.Errorf("the takeover took %d boots, want 2", boots)
	}
	for name, contents := range map[string]string{
		"/etc/app.conf": "1", "/etc/motd": "ours", "/etc/os-release": "ID=ours\n", "/etc/mine": "mine", unitsDir + "app.service": smallbase.Service,
		"/usr/local/bin/app": "1", "/opt/a/b": "b", savedDir + "/etc/app.conf": "ignition", savedDir + "/var/usrlocal/bin/app": "ignition",
	} {
		h.Root.WantFile(name, contents)
	}
	h.Root.WantAbsent(savedDir + "/etc/same")
	h.Root.WantAbsent(wantsDir + "gone.service")
	h.Root.WantLink(wantsDir+"chronyd.service", "/usr/lib/systemd/system/chronyd.service")
	for _, name := range []string{"/etc/app.conf", "/var/usrlocal/bin/app", "/var/usrlocal/bin", "/var/opt/a/b"} {
		if !slices.Contains(h.labelled, name) {
			t.Errorf("%s is not among the labelled %q", name, h.labelled)
		}
	}
	h.WantStatus("Working/Checking", one.Digest, "")

	// A later edit is drift, which a boot leaves and a forced update removes.
	h.Root.Write("/etc/motd", "edited")
	h.Reboot()
	h.Run("verify").Want(t, 3, "/etc/motd")
	two := pipeline.Build(appConfig("2"))
	h.Apply(two, "--force").Want(t, 0)
	h.Shutdown()
	h.Start(0)
	// Ostree itself now follows the image for what was taken over.
	h.Root.WantFile("/etc/app.conf", "2")
	h.Root.WantAbsent("/etc/same")
	h.Root.WantAbsent(unitsDir + "app.service")
	// Ignition would run again after a reboot at this point.
	h.Root.Write("/proc/cmdline", "ignition.firstboot\n")
	if h.Run("adopt").Want(t, 0, "at the next boot"); h.systemd.rebootAsked() {
		t.Error("adopt rebooted a host that Ignition is still setting up")
	}
	h.Root.WantFile("/etc/motd", "Example Linux\n")
	h.Root.WantFile(savedDir+"/etc/motd.1", "edited")
	h.Root.WantFile("/etc/mine", "mine")
	h.Root.WantAbsent("/opt/a")
	h.WantStatus("Working/Checking", two.Digest, "")
}

func TestOstreeKeepsHardLinksInEtc(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	h := newOstreeHost(t, pipeline.Base, "bootc")
	h.Root.Write(caLink, "old")
	h.Apply(pipeline.Build(hardLinkConfig)).Want(t, 0)
	h.Reboot()
	wantHardLink(t, h.Root)
	h.Root.WantFile(savedDir+caLink, "old")

	h.Apply(pipeline.Build(hardLinkConfig, appConfig("2"))).Want(t, 0)
	if boots := h.Reboot(); boots != 1 {
		t.Errorf("the update took %d boots, want 1", boots)
	}
	wantHardLink(t, h.Root)
}

func TestOstreeTakeoverOutlastsItsOwnReboot(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	h := newOstreeHost(t, pipeline.Base, "bootc")
	h.Root.Write("/etc/app.conf", "ignition")
	h.Apply(pipeline.Build(appConfig("1"))).Want(t, 0)
	h.Shutdown()
	h.Start(0)
	stop := func() {
		h.Set(func() { _ = h.applier.Signal(unix.SIGTERM) })
		time.Sleep(500 * time.Millisecond)
	}
	h.systemd.beforeAnswer.Store(&stop)
	h.Run("adopt").Want(t, 0, "rebooting once more")
	// The health check would take this for a verdict on the image.
	h.Root.WantAbsent("/run/hostlayer/adopted")
}

func TestOstreeFallsBackWhereFilesCannotBePlaced(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	one := pipeline.Build(appConfig("1"))
	h := newOstreeHost(t, one.Image, "bootc")
	h.Apply(pipeline.Build(appConfig("2"))).Want(t, 0)
	h.Shutdown()
	h.Start(0)
	h.Set(func() { h.refuse = "restorecon" })
	h.Run("adopt").Want(t, 1, "SELinux labels")
	if h.Run("health"); !h.systemd.rebootAsked() {
		t.Fatal("the host does not fall back")
	}
	h.Set(func() { h.refuse = "" })
	h.Reboot()
	h.WantStatus("Degraded/RolledBack", one.Digest, "")
}

func TestOstreeUnderTheMCO(t *testing.T) {
	t.Parallel()
	const current = "/etc/machine-config-daemon/currentconfig"
	pipeline := bootcPipeline(t)
	one := pipeline.Build(rig.FileConfig("50-app", "/usr/local/bin/shared", "ours"))
	h := newOstreeHost(t, one.Image, "rpm-ostree")
	two := pipeline.Build(appConfig("2"), rig.UnitConfig("60-unit", "kubelet.service", smallbase.Service), rig.FileConfig("70-more",
		"/etc/shared", "ours", "/usr/local/bin/shared", "ours", "/etc/motd", "ours", unitsDir+"kubelet.service.d/ours.conf", "ours"))

	// The MCO writes its files, deletes those of a config that has left the cluster, and rebases.
	h.Root.Write(current, `{"spec": {"config": {
		"storage": {"files": [{"path": "/etc/shared"}, {"path": "/usr/local/bin/shared"}]},
		"systemd": {"units": [{"name": "kubelet.service"}, {"name": "absent.service"}]}}}}`)
	theirs := []string{"/etc/shared", "/usr/local/bin/shared", unitsDir + "kubelet.service"}
	for _, name := range theirs {
		h.Root.Write(name, "theirs")
	}
	h.link(wantsDir+"absent.service", unitsDir+"absent.service")
	testkit.Must(t, os.Remove(h.Root.Path("/etc/motd")))
	testkit.Must(t, h.pull(&checkout{transport: "registry", name: two.Image, kargs: h.booted.kargs}))
	h.Reboot()
	for _, name := range theirs {
		h.Root.WantFile(name, "theirs")
	}
	h.Root.WantLink(wantsDir+"absent.service", unitsDir+"absent.service")
	h.Root.WantFile("/etc/motd", "ours")
	h.Root.WantFile("/usr/local/bin/app", "2")
	h.Root.WantFile(unitsDir+"kubelet.service.d/ours.conf", "ours")
	testkit.Must(t, os.Remove(h.Root.Path(wantsDir+"kubelet.service")))
	h.Run("verify", "--restore").Want(t, 0, "matches")
	h.Root.WantAbsent(wantsDir + "kubelet.service")

	h.Root.Write("/run/machine-config-daemon-force", "")
	for _, args := range [][]string{{"apply", one.Image}, {"apply", "--force", one.Image}, {"rollback"}, {"gc"}, {"firstboot"}} {
		h.Run(args...).Want(t, 2, "Machine Config Operator")
	}
	h.Root.WantFile("/run/machine-config-daemon-force", "")
	h.systemd.failed.Store(new("kubelet.service"))
	h.Run("health").Want(t, 1, "the host stays up")
	h.WantStatus("Degraded/Unhealthy", two.Digest, "")
	h.WantChanges()

	// With no new image, the MCO lets go of a path, and removes two of ours as stale.
	h.Root.Write(current, `{"spec": {"config": {"storage": {"files": [{"path": "/usr/local/bin/shared"}]}}}}`)
	testkit.Must(t, os.Remove(h.Root.Path("/etc/app.conf")))
	testkit.Must(t, os.Remove(h.Root.Path("/usr/local/bin/app")))
	h.Root.Write("/etc/motd", "edited")
	h.Shutdown()
	h.Start(0)
	if h.Run("adopt").Want(t, 0); !h.systemd.rebootAsked() {
		t.Error("the host goes on with what it read from the old /etc")
	}
	// What removes a file at every boot causes no loop.
	testkit.Must(t, os.Remove(h.Root.Path("/etc/app.conf")))
	if boots := h.Reboot(); boots != 1 {
		t.Errorf("%d more boots followed", boots)
	}
	for name, contents := range map[string]string{"/etc/shared": "ours", "/etc/app.conf": "2", "/usr/local/bin/app": "2", "/usr/local/bin/shared": "theirs", "/etc/motd": "edited"} {
		h.Root.WantFile(name, contents)
	}

	h.Root.Write(current, "{")
	h.Run("verify", "--restore").Want(t, 1, current, "none is touched")
	h.Root.WantFile("/etc/motd", "edited")
}

func TestOstreeKeepsAConfigThatReturnsToTheMCO(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	one := pipeline.Build(rig.FileConfig("50-app", "/etc/app.d/a", "1", "/etc/motd", "ours", "/etc/gone", "1"),
		rig.UnitConfig("60-unit", "app.service", smallbase.Service), rig.UnitConfig("70-unit", "other.service", smallbase.Service))
	h := newOstreeHost(t, one.Image, "rpm-ostree")
	// What the MCO writes is what the image has already. To other.service it only adds a drop-in.
	h.Root.Write("/etc/machine-config-daemon/currentconfig", `{"spec": {"config": {
		"storage": {"files": [{"path": "/etc/app.d/a"}, {"path": "/etc/motd"}]},
		"systemd": {"units": [{"name": "app.service", "enabled": true, "contents": "text"}, {"name": "other.service", "dropins": [{"name": "a.conf"}]}]}}}}`)
	// It has taken each for the OS's own.
	const orig, noOrig = "/etc/machine-config-daemon/orig", "/etc/machine-config-daemon/noorig"
	h.Root.Write(orig+"/etc/motd.mcdorig", "ours")
	h.Root.Write(orig+unitsDir+"app.service.mcdorig", smallbase.Service)
	h.Root.Write(orig+"/etc/app.d/a.mcdorig", "from before any image")
	rebase := func(transport, name string) {
		testkit.Must(t, h.pull(&checkout{transport: transport, name: name, kargs: h.booted.kargs}))
		h.Shutdown()
		h.Start(0)
	}
	wantTheirs := func() {
		t.Helper()
		h.Root.WantFile("/etc/app.d/a", "1")
		h.Root.WantFile("/etc/motd", "ours")
		h.Root.WantFile(unitsDir+"app.service", smallbase.Service)
		h.Root.WantLink(wantsDir+"app.service", unitsDir+"app.service")
		h.Root.WantAbsent("/etc/gone")
		h.Root.WantAbsent(unitsDir + "other.service")
	}
	rebase("registry", pipeline.Build(rig.Config("00-empty", "3.4.0", "")).Image)
	// This is what ostree makes of it.
	h.Root.WantAbsent("/etc/app.d")
	h.Root.WantFile("/etc/motd", "Example Linux\n")
	if boots := h.Reboot(); boots != 2 {
		t.Errorf("that took %d boots, want 2", boots)
	}
	wantTheirs()
	h.Root.WantFile(orig+"/etc/motd.mcdorig", "Example Linux\n")
	h.Root.WantAbsent(orig + unitsDir + "app.service.mcdorig")
	h.Root.WantFile(noOrig+unitsDir+"app.service.mcdnoorig", "")
	h.Root.WantFile(orig+"/etc/app.d/a.mcdorig", "from before any image")
	// They are local files now, and need no applier.
	rebase("oci", pipeline.Base[len("oci:"):])
	wantTheirs()
}

func TestOstreeStaysOnADeploymentFromTheLoadersMenu(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	h := newOstreeHost(t, pipeline.Build(appConfig("1")).Image, "rpm-ostree")
	h.Root.Write("/etc/machine-config-daemon/currentconfig", "{}")
	testkit.Must(t, os.Remove(h.Root.Path("/etc/app.conf")))
	testkit.Must(t, h.pull(&checkout{transport: "registry", name: pipeline.Build(appConfig("2")).Image, kargs: h.booted.kargs}))
	h.Shutdown()
	h.Start(1)
	if h.Run("adopt").Want(t, 0, "at the next boot"); h.systemd.rebootAsked() {
		t.Error("adopt rebooted into the deployment that was passed over")
	}
	h.Root.WantFile("/etc/app.conf", "1")
}

func TestOstreeGivesNamedOwnersTheHostsIDs(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	pipeline := bootcPipeline(t)
	h := newOstreeHost(t, pipeline.Base, "bootc")
	// The host has given the image's IDs away, so systemd-sysusers picks others.
	h.Root.Write("/etc/passwd", h.Root.Read("/etc/passwd")+"ann:x:1500:1500::/:/bin/sh\napp:x:1600:1601::/:/bin/sh\n")
	h.Root.Write("/etc/group", h.Root.Read("/etc/group")+"ann:x:1500:\napp:x:1601:\n")
	for i, contents := range []string{"1", "2"} {
		image := pipeline.Build(rig.Config("50-app", "3.4.0", `
			passwd: {users: [{name: app, uid: 1500}]}
			storage:
			  directories: [{path: /etc/app, user: {name: app}, group: {name: app}}]
			  files:
			    - {path: /etc/app/key, mode: 0600, user: {name: app}, group: {name: app}, contents: {source: "data:,`+contents+`"}}
			    - {path: /var/lib/app, user: {name: app}, group: {name: app}, contents: {source: "data:,"}}`))
		// An owner alone is no reason for another boot. It does make the file a local one.
		if boots := h.Update(image); boots != i+1 {
			t.Errorf("version %s took %d boots", contents, boots)
		}
		for _, name := range []string{"/etc/app", "/etc/app/key", "/var/lib/app"} {
			if stat := h.Root.Stat(name).Sys().(*syscall.Stat_t); stat.Uid != 1600 || stat.Gid != 1601 {
				t.Errorf("%s belongs to %d:%d", name, stat.Uid, stat.Gid)
			}
		}
		h.Root.WantFile("/etc/app/key", contents)
		h.WantStatus("Done", image.Digest, "")
	}
}

func TestOstreeDoesNotRebootForATransientEtc(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	h := newOstreeHost(t, pipeline.Base, "bootc")
	h.Apply(pipeline.Build(appConfig("1"))).Want(t, 0)
	h.Shutdown()
	h.Start(0)
	// With no boot entries in sight, only the kind of /etc speaks against a reboot.
	for _, dir := range []string{"/etc", "/boot"} {
		testkit.Must(t, unix.Mount("tmpfs", h.Root.Path(dir), "tmpfs", 0, "mode=755"))
	}
	testkit.Run(t, "cp", "-a", h.Root.Path("/usr/etc")+"/.", h.Root.Path("/etc")).Want(t, 0)
	h.Root.Write("/etc/app.conf", "written by the initramfs")
	if h.Run("adopt").Want(t, 0, "taking"); h.systemd.rebootAsked() {
		t.Error("adopt rebooted into an /etc that will be made anew")
	}
	h.Root.WantFile("/etc/app.conf", "1")
}

func TestOstreeFallsBackFromAnAdoptionThatHangs(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	h := newOstreeHost(t, pipeline.Base, "bootc")
	h.Apply(pipeline.Build(appConfig("1"))).Want(t, 0)
	h.Shutdown()
	h.Start(0)
	// A oneshot unit has no limit by default, and this one holds up the boot and the applier's lock.
	unit := h.Root.Read("/usr/lib/systemd/system/hostlayer-adopt.service")
	if !regexp.MustCompile(`(?m)^\[Service\]\n(?:[^\[].*\n)*TimeoutStartSec=([1-9]|10)min$`).MatchString(unit) {
		t.Errorf("the unit is not stopped within 10 minutes:\n%s", unit)
	}
	// Systemd has stopped it, so it left no result.
	if result := h.Run("health"); !h.systemd.rebootAsked() || !strings.Contains(result.Stderr, "hostlayer-adopt.service did not finish") {
		t.Errorf("the host does not fall back: %+v", result)
	}
}
