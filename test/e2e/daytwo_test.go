package e2e_test

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func TestADownloadIsAppliedWithNoRegistry(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	var asked atomic.Int32
	pipeline := softPipeline(t)
	pipeline.To = testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if asked.Add(1); down.Load() {
				panic(http.ErrAbortHandler)
			}
			next.ServeHTTP(w, r)
		})
	}) + "/node:latest"
	tag := rig.Image{Image: pipeline.To}
	host := rig.Installed(t, pipeline.Build(livePolicy, appVersion("1")))
	entries := host.Disk().Names("boot/loader/entries")

	replaced := pipeline.Build(livePolicy, appVersion("replaced"))
	host.Pull("apply", tag, "--download-only", "--min-free", "1P").Want(t, 4)
	host.Pull("apply", tag, "--download-only", "--now").Want(t, 2)
	host.Pull("apply", tag, "--download-only").Want(t, 0, "Downloaded", replaced.Digest)
	two := pipeline.Build(livePolicy, appVersion("2"))
	host.Pull("apply", tag, "--download-only", "--json").Want(t, 0, `"outcome": "downloaded"`)
	host.Run("gc").Want(t, 0, "nothing to remove")
	host.Run("status").Want(t, 0, "Done", "Download: "+tag.Image, two.Digest)
	if now := host.Disk().Names("boot/loader/entries"); !slices.Equal(now, entries) {
		t.Errorf("the boot entries are %q", now)
	}

	// A policy that has changed since decides anew.
	host.Root.Write("/etc/containers/policy.json", `{"default": [{"type": "reject"}]}`)
	host.Pull("apply", two).Want(t, 5)
	testkit.Must(t, os.Remove(host.Root.Path("/etc/containers/policy.json")))
	down.Store(true)
	asked.Store(0)
	if host.Pull("apply", two, "--dry-run").Want(t, 0, "0 of"); asked.Load() != 0 {
		t.Error("the registry was asked for a digest that is downloaded")
	}
	host.Pull("apply", tag, "--now").Want(t, 0, "cannot be reached", two.Digest)
	wantVersion(host, "2")
	host.Run("status", "--json").Want(t, 0, `"downloaded": null`)

	// A tag that has moved since the download is followed.
	down.Store(false)
	pipeline.Build(livePolicy, appVersion("3"))
	host.Pull("apply", tag, "--download-only").Want(t, 0)
	four := pipeline.Build(livePolicy, appVersion("4"))
	host.Pull("apply", tag).Want(t, 0, four.Digest)
}

func TestAPinnedDeploymentOutlastsUpdates(t *testing.T) {
	t.Parallel()
	pipeline := softPipeline(t)
	one := pipeline.Build(livePolicy, appVersion("1"), rig.FileConfig("60-large", "/usr/share/app/large", strings.Repeat("x", 2<<20)))
	host := rig.Installed(t, one)
	host.Root.Write("/etc/local", "as it was")
	host.Run("pin").Want(t, 0, "Pinned deployment 1")
	var last rig.Image
	for _, version := range []string{"2", "3", "4"} {
		last = pipeline.Build(livePolicy, appVersion(version))
		host.Update(last)
	}
	host.Root.Write("/etc/local", "changed")
	host.Run("gc").Want(t, 0)
	host.Pull("apply", pipeline.Build(appVersion("5")), "--min-free", "1P").Want(t, 4, "the pinned deployments hold 2", "unpin 1")

	host.Run("rollback", "--to", "2").Want(t, 2, "this host has 4, 3, 1")
	host.Run("rollback", "--to", "1").Want(t, 0, one.Digest, "/etc/local")
	host.Pull("apply", last).Want(t, 0, "Unstaged")
	host.Boot()
	wantVersion(host, "4")
	host.Run("status").Want(t, 0, "Rollback: "+host.Status().Rollback.Image+" (deployment 3)")

	host.Run("rollback", "--to", "1", "--now").Want(t, 0, "Action: live", "The host now runs deployment 1")
	wantVersion(host, "1")
	host.Root.WantFile("/etc/local", "as it was")
	host.Boot()
	wantVersion(host, "1")
}

func TestKernelArgumentsOfTheHostHaveATrial(t *testing.T) {
	t.Parallel()
	pipeline := softPipeline(t)
	one := pipeline.Build(livePolicy, appVersion("1"), rig.KernelConfig("60-args", "theirs=1"))
	host := rig.NewHost(t)
	host.Pull("install", one, "--karg", "console=tty0 quiet").Want(t, 0)
	host.Boot()
	host.Root.Write("/etc/local", "mine")
	// wantNext checks the arguments of the entry with the highest version, and those that an older applier would write.
	wantNext := func(entry, settings string) string {
		t.Helper()
		names := host.Disk().Names("boot/loader/entries")
		name := "boot/loader/entries/" + names[len(names)-1]
		stored := rig.Decode[struct{ KernelArguments []string }](t, host.Disk().Read("hostlayer/host.json")).KernelArguments
		if text := host.Disk().Read(name); !strings.Contains(text, "options "+entry+" theirs=1 init=") || strings.Join(stored, " ") != settings {
			t.Fatalf("the settings have %q, and the entry is\n%s", stored, text)
		}
		return host.Disk().Path(name)
	}
	host.Run("kargs").Want(t, 0, "console=tty0 quiet\n")
	host.Run("kargs", "--append", "quiet", "--json").Want(t, 0, `"outcome": "unchanged"`)
	host.Run("kargs", "--delete", "theirs").Want(t, 2, "its configs")
	host.Run("kargs", "--append", "init=/bin/sh").Want(t, 2, "init=")

	host.Run("kargs", "--append", "bad").Want(t, 0, "Staged")
	trial := wantNext("console=tty0 quiet bad", "console=tty0 quiet")
	testkit.Must(t, os.Rename(trial, strings.Replace(trial, "+3-0", "+0-3", 1)))
	host.Boot()
	wantReason(t, host, "Degraded", "RolledBack")
	host.Run("history").Want(t, 0, "kargs by ", "rolled-back")
	host.Run("upgrade", "--tls-verify=false", pipeline.To).Want(t, 0, "current")
	wantReason(t, host, "Degraded", "RolledBack")

	change := []string{"kargs", "--delete", "console", "--append", "console=ttyS0"}
	host.Run(change...).Want(t, 0)
	host.Run("upgrade", "--tls-verify=false", pipeline.To).Want(t, 0, "current")
	host.Pull("apply", one).Want(t, 0, "Unstaged")
	host.Run(change...).Want(t, 0)
	two := pipeline.Build(livePolicy, appVersion("2"), rig.KernelConfig("60-args", "theirs=1"))
	host.Run("upgrade", "--tls-verify=false", pipeline.To).Want(t, 0, "skipped")
	host.Pull("apply", two).Want(t, 0, "kernel arguments is called off")
	wantNext("console=tty0 quiet", "console=tty0 quiet")
	host.Run(change...).Want(t, 1, "would be blamed")
	host.Boot()
	host.Run(change...).Want(t, 0)
	wantNext("quiet console=ttyS0", "console=tty0 quiet")
	host.Boot()
	wantNext("quiet console=ttyS0", "quiet console=ttyS0")
	host.Root.WantFile("/etc/local", "mine")

	host.Pull("apply", one).Want(t, 0)
	wantNext("quiet console=ttyS0", "quiet console=ttyS0")
	host.Run("rollback", "--now").Want(t, 0, "Action: reboot", "own kernel arguments")
	wantNext("console=tty0 quiet", "quiet console=ttyS0")
	host.Boot()
	host.Run("kargs").Want(t, 0, "console=tty0 quiet\n")
}

func TestOstreeNamesWhatItsToolsCannotDo(t *testing.T) {
	onBothTools(t, func(t *testing.T, _ ostreeTool, pipeline *rig.Pipeline, h *ostreeHost, _ rig.Image) {
		h.Apply(pipeline.Build(appConfig("2")), "--download-only").Want(t, 2, "cannot download one for later")
		h.Run("kargs", "--append", "quiet").Want(t, 2, "rpm-ostree kargs")
		h.WantChanges()
	})
}
