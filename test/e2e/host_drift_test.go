package e2e_test

import (
	"os"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const (
	savedDir  = "/var/lib/hostlayer/saved"
	forceFile = "run/machine-config-daemon-force"
)

func wantReason(t *testing.T, host *rig.Host, state, reason string) {
	t.Helper()
	if s := host.Status(); s.State != state || s.Reason != reason {
		t.Fatalf("the host is %s/%s (%s), want %s/%s", s.State, s.Reason, s.Message, state, reason)
	}
}

func TestVerifyShowsAndRestoresEachKindOfDrift(t *testing.T) {
	t.Parallel()
	testkit.NeedOwners(t)
	host := rig.Installed(t, rig.NewPipeline(t).Light().Build(
		rig.FileConfig("50-files", "/etc/text", "image\n", "/etc/mode", "", "/etc/owner", "", "/etc/type", "", "/etc/gone", "back"),
		rig.FileConfig("55-state", "/var/lib/app/conf", "state\n"),
		rig.Config("60-units", "3.4.0", `
			storage:
			  files: [{path: /etc/secret, mode: 0600, contents: {source: "data:,old"}}]
			systemd:
			  units: [{name: chronyd.service, enabled: true}, {name: cups.service, mask: true}]
		`)))
	root := host.Root
	root.Write("/etc/motd", "unmanaged")
	host.Run("verify").Want(t, 0)

	root.Write("/etc/text", "local\n")
	root.Write("/etc/secret", "hunter2")
	root.Write("/var/lib/app/conf", "local state\n")
	testkit.Must(t, os.Chmod(root.Path("/etc/mode"), 0o666))
	testkit.Must(t, os.Chown(root.Path("/etc/owner"), 7, 8))
	for _, name := range []string{"/etc/type", "/etc/gone", wants + "chronyd.service", "/etc/systemd/system/cups.service"} {
		testkit.Must(t, os.Remove(root.Path(name)))
	}
	root.Write("/etc/type/inside", "inside")
	host.Run("verify").Want(t, 3,
		"/etc/text (MachineConfig 50-files): contents differ", "\n-image\n+local\n",
		"/etc/mode (MachineConfig 50-files): mode is 0666", "/etc/owner (MachineConfig 50-files): owner is 7:8",
		"/etc/type (MachineConfig 50-files): type is", "/etc/gone (MachineConfig 50-files): missing",
		"/var/lib/app/conf (MachineConfig 55-state): contents differ", "/etc/secret (MachineConfig 60-units): contents differ (not shown",
		"(MachineConfig 60-units): missing; chronyd.service is disabled", "(MachineConfig 60-units): missing; cups.service is unmasked")
	wantReason(t, host, "Degraded", "Drift")

	host.Run("verify", "--restore").Want(t, 0)
	wantReason(t, host, "Done", "")
	for range 2 {
		root.WantFile("/etc/text", "image\n")
		root.WantFile("/etc/gone", "back")
		root.WantFile("/etc/motd", "unmanaged")
		root.WantFile("/var/lib/app/conf", "state\n")
		root.WantLink(wants+"chronyd.service", "/usr/lib/systemd/system/chronyd.service")
		root.WantLink("/etc/systemd/system/cups.service", "/dev/null")
		host.Run("verify").Want(t, 0)
		host.Boot()
	}
	root.WantFile(savedDir+"/etc/text", "local\n")
	root.WantFile(savedDir+"/etc/type/inside", "inside")
	root.WantFile(savedDir+"/var/lib/app/conf", "local state\n")
	if mode := root.Stat(savedDir).Mode().Perm(); mode != 0o700 {
		t.Errorf("the saved copies are in a folder of mode %o", mode)
	}
}

func TestDriftIsLoggedOnceAndForcedOnce(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	build := func(base64 string) rig.Image {
		return pipeline.Build(rig.Config("50-test", "2.2.0", `
			storage:
			  files: [{path: /etc/test, mode: 420, filesystem: root, contents: {source: "data:text/plain;charset=utf;base64,`+base64+`"}}]
		`))
	}
	one, two := build("b25lCg=="), build("dHdvCg==")
	host := rig.Installed(t, one)
	drift := func(was, text string) {
		t.Helper()
		host.Root.Write("/etc/test", text+"\n")
		wantReason(t, host, "Degraded", "Drift")
		// This is the timer's command.
		host.Run("verify", "--log-once").Want(t, 3, "-"+was+"\n+"+text+"\n")
		if again := host.Run("verify", "--log-once").Want(t, 3); again.Stdout+again.Stderr != "" {
			t.Errorf("the same drift is logged again:\n%s%s", again.Stdout, again.Stderr)
		}
		host.Pull("apply", two).Want(t, 3, "/etc/test")
	}
	drift("one", "edited")

	host.Disk().Write(forceFile, "")
	host.Run("verify").Want(t, 3)
	host.Pull("apply", two, "--dry-run").Want(t, 0)
	wantReason(t, host, "Degraded", "Drift")
	host.Disk().WantFile(forceFile, "")
	host.Pull("apply", two).Want(t, 0)
	host.Disk().WantAbsent(forceFile)
	host.Pull("apply", one).Want(t, 3)
	host.Boot()
	wantReason(t, host, "Done", "")
	host.Root.WantFile(savedDir+"/etc/test", "edited\n")
	drift("two", "again")

	host.Update(two, "--force")
	host.Root.WantFile("/etc/test", "two\n")
	drift("two", "once more")

	// An apply that has no use for the file takes it all the same.
	host.Run("verify", "--restore").Want(t, 0)
	host.Disk().Write(forceFile, "")
	host.Run("apply", "oci:"+t.TempDir()+":absent")
	host.Disk().WantAbsent(forceFile)
}
