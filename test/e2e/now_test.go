package e2e_test

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

var livePolicy = rig.DisruptionPolicy(`
	files:
	  - {path: /etc/app, actions: [{type: Restart, restart: {serviceName: app.service}}]}
	  - {path: /etc/drained, actions: [{type: Drain}, {type: Reload, reload: {serviceName: app.service}}]}
	  - {path: /usr/share/app, actions: [{type: None}]}
	  - {path: /opt/app, actions: [{type: None}]}
	  - {path: /var/lib/app, actions: [{type: None}]}
	  - {path: /data, actions: [{type: None}]}
`)

// softPipeline builds on a base whose systemd can do a soft reboot.
func softPipeline(t *testing.T, more ...[]tarball.File) *rig.Pipeline {
	t.Helper()
	return rig.NewPipeline(t, append(more, tarball.WithParents(append(softRebootUnits(), plain("/opt/base", "")), nil))...).Light()
}

func appVersion(version string) string {
	return rig.FileConfig("50-app", "/etc/app/conf", version, "/etc/app/only-"+version, "", "/usr/share/app/data", version, "/opt/app/data", version, "/var/lib/app/data", version)
}

func wantVersion(host *rig.Host, version string) {
	for _, name := range []string{"/etc/app/conf", "/usr/share/app/data", "/opt/app/data", "/var/lib/app/data"} {
		host.Root.WantFile(name, version)
	}
}

func TestTheWayIsKnownAfterADownloadAndLiveOnlyTakesNoOther(t *testing.T) {
	t.Parallel()
	pipeline := softPipeline(t)
	host := rig.Installed(t, pipeline.Build(livePolicy, appVersion("1")))
	for _, c := range []struct {
		config, action string
		drain, moves   bool
	}{
		{rig.FileConfig("60-more", "/etc/drained", ""), "live", true, false},
		{rig.FileConfig("60-more", "/etc/other", ""), "soft-reboot", false, false},
		{rig.KernelConfig("60-more", "quiet"), "reboot", false, false},
		{rig.FileConfig("60-more", "/etc/app/more", ""), "live", false, true},
	} {
		image := pipeline.Build(livePolicy, appVersion("1"), c.config)
		if early := rig.Taken(t, host.Pull("apply", image, "--now", "--dry-run", "--json")); early.Action != "" {
			t.Errorf("before the download the way is %+v", early)
		}
		host.Pull("apply", image, "--download-only").Want(t, 0)
		predicted := rig.Taken(t, host.Pull("apply", image, "--now", "--dry-run", "--json"))
		taken := rig.Taken(t, host.Pull("apply", image, "--live-only", "--json"))
		if predicted.Action != c.action || predicted.Drain != c.drain || predicted.Switched || taken.Action != c.action || (host.Status().Booted.ID() == image.Digest) != c.moves {
			t.Errorf("predicted %+v and took %+v, want %+v", predicted, taken, c)
		}
	}
}

func TestLiveSwitchesGiveTheTreeOfAColdBoot(t *testing.T) {
	t.Parallel()
	pipeline := softPipeline(t)
	first := pipeline.Build(livePolicy, appVersion("1"))
	host := rig.Installed(t, first)
	host.Root.Write("/etc/local", "before")

	for _, version := range []string{"2", "3", "4"} {
		next := pipeline.Build(livePolicy, appVersion(version))
		if said := host.Pull("apply", next, "--now").Want(t, 0, "Layers: ", "Action: live", "The host now runs").Stdout; strings.Contains(said, "next boot") {
			t.Errorf("a live switch speaks of a boot:\n%s", said)
		}
		wantVersion(host, version)
		host.Root.WantAbsent("/etc/app/only-1")
		host.Root.Write("/etc/since-"+version, version)
		host.Run("verify").Want(t, 0)
		if status := host.Status(); status.State != "Done" || status.Booted.ID() != next.Digest {
			t.Fatalf("after the switch to %s: %+v", version, status)
		}
		host.Pull("apply", next, "--now").Want(t, 0, "nothing to do")
	}
	host.Disk().WantAbsent("hostlayer/deployments/4/etc/app")
	// The root is still mounted from the first deployment, so that is no garbage yet.
	host.Run("gc").Want(t, 0)
	host.Disk().Stat("hostlayer/deployments/1/top")

	listing := func() (all string) {
		for _, dir := range []string{"/etc", "/usr", "/opt", "/var/lib/app"} {
			all += rig.TreeAt(t, host.Root.Path(dir)).Listing()
		}
		return all
	}
	switched := listing()
	host.Boot()
	if booted := listing(); booted != switched {
		t.Errorf("a boot gives\n%s\nand the live switches gave\n%s", booted, switched)
	}
	host.Root.WantFile("/etc/local", "before")
	host.Root.WantFile("/etc/since-2", "2")
	host.Run("gc").Want(t, 0, "deployments: 2")

	host.Run("rollback").Want(t, 0, "/etc/since-4")
	host.Boot()
	wantVersion(host, "3")
}

func TestNowTakesTheWayThatDiffPredicts(t *testing.T) {
	t.Parallel()
	// A host keeps a repeated layer once, and adds one of its own to an image without an applier.
	twice := []tarball.File{tarball.Regular("/twice", 0o644, nil)}
	pipeline := softPipeline(t, twice, twice)
	pipeline.Flags = []string{"--no-applier"}
	running := pipeline.Build(livePolicy, appVersion("1"))
	host := rig.Installed(t, running)
	for _, c := range []struct {
		action  string
		configs []string
	}{
		{"none", []string{appVersion("1"), rig.FileConfig("60-empty")}},
		{"live", []string{appVersion("2")}},
		{"soft-reboot", []string{appVersion("2"), rig.FileConfig("60-unruled", "/etc/unruled", "")}},
		{"soft-reboot", []string{appVersion("2"), rig.FileConfig("60-outside", "/data/x", "")}},
		{"reboot", []string{appVersion("2"), rig.KernelConfig("60-args", "quiet")}},
	} {
		next := pipeline.Build(append(c.configs, livePolicy)...)
		taken, predicted := rig.Taken(t, host.Pull("apply", next, "--now", "--json")), pipeline.Predict(running, next)
		predicted.Switched = c.action == "none" || c.action == "live"
		if taken.Action != c.action || !reflect.DeepEqual(taken, predicted) {
			t.Fatalf("apply took %+v, and diff predicts %+v; want %s", taken, predicted, c.action)
		}
		if taken.Switched {
			running = next
		}
		if status := host.Status(); status.Booted.ID() != running.Digest || (status.Staged == nil) != taken.Switched {
			t.Fatalf("after %s: %+v", c.action, status)
		}
	}
}

func TestNowRebootsWhereTheHostCannotSwap(t *testing.T) {
	t.Parallel()
	pipeline := softPipeline(t)
	first, second := pipeline.Build(livePolicy, appVersion("1")), pipeline.Build(livePolicy, appVersion("2"))
	host := rig.Installed(t, first)
	wantReboot := func(image rig.Image, why, version string) {
		t.Helper()
		host.Pull("apply", image, "--now").Want(t, 0, "Action: reboot", why)
		wantVersion(host, version)
	}

	usr := host.Root.Path("/usr")
	testkit.Run(t, "cp", "-a", usr, host.Sysroot+"/extension").Want(t, 0)
	testkit.Run(t, "mount", "--bind", host.Sysroot+"/extension", usr).Want(t, 0)
	wantReboot(second, "cannot swap /usr", "1")
	testkit.Run(t, "umount", usr).Want(t, 0)

	record := "hostlayer/deployments/1/deployment.json"
	whole := host.Disk().Read(record)
	host.Disk().Write(record, strings.Replace(whole, `"diffIDs"`, `"unknown"`, 1))
	wantReboot(second, "cannot be compared", "1")
	host.Disk().Write(record, whole)

	host.Root.Write("/etc/app/only-1", "edited")
	host.Pull("apply", first, "--now", "--force").Want(t, 0, "Action: reboot", "has drifted")
	host.Run("verify", "--restore").Want(t, 0)

	host.Pull("apply", second, "--now").Want(t, 0, "Action: live")
	host.Run("rollback").Want(t, 0)
	wantReboot(first, "deployment 1 is still mounted", "2")
	host.Pull("apply", second).Want(t, 0, "Unstaged")

	// This is what a killed switch leaves.
	testkit.Must(t, os.WriteFile(host.Sysroot+"/run/hostlayer/switching", nil, 0o600))
	wantReason(t, host, "Degraded", "Interrupted")
	wantReboot(second, "did not finish", "2")
	host.Boot()
	wantReason(t, host, "Done", "")
}

func TestABaseThatChangesTheNetworkTakesARealReboot(t *testing.T) {
	t.Parallel()
	on := func(network, other string) rig.Image {
		files := []tarball.File{plain("/usr/lib/systemd/network/80-wired.network", network), plain("/usr/share/other", other)}
		return softPipeline(t, tarball.WithParents(files, nil)).Build(appVersion("1"))
	}
	host := rig.Installed(t, on("Name=eth0", "1"))
	host.Pull("apply", on("Name=eth0", "2"), "--now").Want(t, 0, "Action: soft-reboot")
	host.Pull("apply", on("Name=eth9", "2"), "--now").Want(t, 0, "Action: reboot", "80-wired.network")
}
