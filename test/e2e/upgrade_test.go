package e2e_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const sentinel = "run/reboot-required"

// follower is a host that was installed from its pipeline's tag.
func follower(t *testing.T) (*rig.Pipeline, *rig.Host, func(flags ...string) testkit.Result) {
	t.Helper()
	pipeline := softPipeline(t)
	pipeline.Build(livePolicy, appVersion("1"))
	host := rig.Installed(t, rig.Image{Image: pipeline.To})
	return pipeline, host, func(flags ...string) testkit.Result {
		t.Helper()
		return host.Run(append([]string{"upgrade", "--tls-verify=false"}, flags...)...)
	}
}

// window opens that many hours from now, for two hours.
func window(hours time.Duration) string {
	opens := time.Now().UTC().Add(hours * time.Hour)
	return opens.Format("15:04") + opens.Add(2*time.Hour).Format("-15:04")
}

func TestUpgradeFollowsATagInsideItsWindow(t *testing.T) {
	t.Parallel()
	pipeline, host, upgrade := follower(t)
	upgrade("--now").Want(t, 0, "current: ")
	second := pipeline.Build(livePolicy, appVersion("2"))
	upgrade("--dry-run").Want(t, 0, "available: ", second.Digest)
	wantReason(t, host, "Done", "")

	host.Root.Write("/etc/hostlayer/upgrade.json", fmt.Sprintf(`{"now": true, "jitter": "10ms", "window": %q}`, window(5)))
	upgrade().Want(t, 0, "waiting", "staged: ", "waits for the window")
	wantVersion(host, "1")
	upgrade("--window", window(-1), "--now=false").Want(t, 0, "staged for the next boot")
	upgrade("--window", window(-1), "--json").Want(t, 0, `"outcome": "switched"`, second.Digest)
	wantVersion(host, "2")

	host.Root.Write("/etc/app/conf", "edited")
	upgrade().Want(t, 3, "drifted")
}

func TestUpgradeLeavesRebootsAndDrainsToKured(t *testing.T) {
	t.Parallel()
	pipeline, host, upgrade := follower(t)
	pipeline.Build(livePolicy, appVersion("2"))
	upgrade("--kured").Want(t, 0, "reboot-requested")
	host.Disk().Stat(sentinel)
	upgrade("--kured", "--window", window(5)).Want(t, 0, "waits for the window")
	host.Disk().WantAbsent(sentinel)
	upgrade("--kured").Want(t, 0, "reboot-requested")
	upgrade("--kured", "--now").Want(t, 0, "switched")
	host.Disk().WantAbsent(sentinel)

	pipeline.Build(livePolicy, appVersion("3"), rig.FileConfig("60-drained", "/etc/drained", ""))
	upgrade("--kured", "--now", "--sentinel", "/var/run/kured/go").Want(t, 0, "reboot-requested", "be drained")
	wantVersion(host, "2")
	host.Disk().Stat("run/kured/go")
	// The tag moves back, while another program wants a reboot too.
	host.Disk().Write(sentinel, "")
	pipeline.Build(livePolicy, appVersion("2"))
	upgrade("--kured").Want(t, 0, "current")
	wantReason(t, host, "Done", "")
	host.Disk().WantAbsent("run/kured/go")
	host.Disk().Stat(sentinel)
}

func TestUpgradeSkipsFailuresAndWhatAPersonDecided(t *testing.T) {
	t.Parallel()
	pipeline, host, upgrade := follower(t)
	bad := pipeline.Build(livePolicy, appVersion("bad"))
	upgrade().Want(t, 0, "staged")
	// The loader uses up the entry's tries.
	entry := host.Sysroot + "/boot/loader/entries/hostlayer-2-2"
	testkit.Must(t, os.Rename(entry+"+3-0.conf", entry+"+0-3.conf"))
	upgrade("--now").Want(t, 0, "skipped: "+bad.Digest+" failed on this host")
	wantReason(t, host, "Degraded", "RolledBack")

	other := pipeline.Build(livePolicy, appVersion("other"))
	good := pipeline.Build(livePolicy, appVersion("2"))
	host.Disk().Write(forceFile, "")
	upgrade().Want(t, 0, "skipped", "waits for an apply")
	host.Pull("apply", other).Want(t, 0, "removed the force file")
	upgrade("--now").Want(t, 0, "skipped", "not the followed tag")
	host.Update(rig.Image{Image: pipeline.To, Digest: good.Digest})

	host.Run("rollback").Want(t, 0)
	upgrade("--now").Want(t, 0, "skipped: a rollback is staged")
	host.Boot()
	upgrade("--now").Want(t, 0, "skipped: the host was rolled back from "+good.Digest)
	wantVersion(host, "1")
	pipeline.Build(livePolicy, appVersion("3"))
	upgrade("--now").Want(t, 0, "switched")

	host.Update(other)
	upgrade().Want(t, 2, "no tag to follow")
	for text, want := range map[string]string{
		`{"windwo": ""}`: "windwo", `{"format": 2, "new": 1}`: "newer hostlayer-applier", `{} {}`: "text follows",
		`{"jitter": "soon"}`: "no length of time", `{"sentinel": "/run/../etc/x"}`: "not below /run",
		`{"window": "02:00-03:00", "jitter": "1h"}`: "could be missed",
	} {
		host.Root.Write("/etc/hostlayer/upgrade.json", text)
		upgrade().Want(t, 2, "/etc/hostlayer/upgrade.json", want)
	}
}

func TestStatusWritesMetrics(t *testing.T) {
	t.Parallel()
	pipeline, host, upgrade := follower(t)
	next := pipeline.Build(livePolicy, appVersion("2"))
	upgrade().Want(t, 0)
	dir := rig.TreeAt(t, t.TempDir())
	host.Run("status", "--metrics", dir.Path("missing/h.prom")).Want(t, 1, "textfile collector")
	host.Run("status", "--metrics", dir.Path("h.prom")).Want(t, 0, "Working")
	text := dir.Read("h.prom")
	for _, line := range []string{
		`hostlayer_state{state="Done"} 0`, `hostlayer_state{state="Working"} 1`, `hostlayer_reason_info{reason="Staged"} 1`,
		`hostlayer_deployment_info{role="staged",image="` + pipeline.To + `",digest="` + next.Digest + `"} 1`,
	} {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("%s is not in\n%s", line, text)
		}
	}
	if files, _ := os.ReadDir(dir.Dir); len(files) != 1 || dir.Stat("h.prom").Mode() != 0o644 {
		t.Errorf("the directory holds %v, want one file that all can read", files)
	}
}

func TestKuredIsNotAskedForAnImageWithTheSameFiles(t *testing.T) {
	t.Parallel()
	pipeline, host, upgrade := follower(t)
	pipeline.Flags = append(pipeline.Flags, "--revision", "abc123")
	next := pipeline.Build(livePolicy, appVersion("1"))
	upgrade("--kured").Want(t, 0, "switched", next.Digest)
	host.Disk().WantAbsent(sentinel)
	wantReason(t, host, "Done", "")
}

func TestNoConfigLeavesAHostUnableToUpdate(t *testing.T) {
	t.Parallel()
	pipeline, host, _ := follower(t)
	for name, text := range map[string]string{
		"/etc/containers/policy.json":                 `{"default": [{"type": "insecureAcceptAnything"},]}`,
		"/etc/containers/registries.conf":             "[[registry]]\nlocation = \"https://registry.example.com\"\n",
		"/etc/containers/registries.conf.d/50-a.conf": "[[registry]\n",
		"/etc/containers/registries.d/a.yaml":         "docker: [a]\n",
		"/etc/hostlayer/auth.json":                    `{"auths": {"a": {"auth": "user:secret"}}}`,
		"/etc/hostlayer/upgrade.json":                 `{"window": "02:00-03:00", "jitter": "1h"}`,
		"/etc/hostlayer/health.json":                  `{"ignoreUnit": []}`,
	} {
		built := pipeline.Try(rig.Folder(t, rig.FileConfig("50-settings", name, text))).Want(t, 2, "0000.yaml", name, "could never update again")
		// Such a file can also come with a base, or from an older builder.
		image := softPipeline(t, tarball.WithParents([]tarball.File{plain(name, text)}, nil)).Build(appVersion("2"))
		refused := host.Pull("apply", image).Want(t, 2, name, "could not update after it")
		if wantReason(t, host, "Done", ""); strings.Contains(built.Stderr+refused.Stderr, "secret\"") {
			t.Errorf("a login was printed:\n%s%s", built.Stderr, refused.Stderr)
		}
		host.Pull("apply", image, "--force", "--dry-run").Want(t, 0)
	}
}

func TestTheWindowIsInTheHostsTimeZone(t *testing.T) {
	t.Parallel()
	pipeline, host, upgrade := follower(t)
	pipeline.Build(livePolicy, appVersion("2"))
	// This is a zone file of version 1, with one type of time: nine hours east of UTC.
	host.Root.Write("/etc/east", "TZif"+strings.Repeat("\x00", 35)+"\x01\x00\x00\x00\x04"+"\x00\x00\x7e\x90\x00\x00"+"JST\x00")
	testkit.Must(t, os.Symlink("/etc/east", host.Root.Path("/etc/localtime")))
	upgrade("--now", "--window", window(-1)).Want(t, 0, "waits for the window")
	upgrade("--now", "--window", window(8)).Want(t, 0, "switched")
}
