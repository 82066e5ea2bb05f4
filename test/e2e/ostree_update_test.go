package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// ostreeTool holds the calls that a tool should get.
type ostreeTool struct{ name, stage, stageSigned, unstage, dropRollback string }

func onBothTools(t *testing.T, test func(*testing.T, ostreeTool, *rig.Pipeline, *ostreeHost, rig.Image)) {
	t.Parallel()
	for _, tool := range []ostreeTool{
		{"bootc", "bootc switch --transport registry ", "bootc switch --transport registry --enforce-container-sigpolicy ", "ostree admin undeploy 0", "ostree admin undeploy 1"},
		{"rpm-ostree", "rpm-ostree rebase --experimental ostree-unverified-image:docker://", "rpm-ostree rebase --experimental ostree-image-signed:docker://", "rpm-ostree cleanup -p", "rpm-ostree cleanup -b -r"},
	} {
		t.Run(tool.name, func(t *testing.T) {
			t.Parallel()
			pipeline := bootcPipeline(t)
			first := pipeline.Build(appConfig("1"))
			test(t, tool, pipeline, newOstreeHost(t, first.Image, tool.name), first)
		})
	}
}

func appConfig(version string) string {
	return rig.FileConfig("50-app", "/etc/app.conf", version, "/usr/local/bin/app", version)
}

func TestOstreeUpdateAndRollback(t *testing.T) {
	onBothTools(t, func(t *testing.T, tool ostreeTool, pipeline *rig.Pipeline, h *ostreeHost, one rig.Image) {
		h.WantStatus("Done", one.Digest, "")
		h.Run("rollback").Want(t, 1, "none to roll back to")
		two, byTag := pipeline.Build(appConfig("2")), rig.Image{Image: pipeline.To}
		h.Apply(byTag, "--dry-run").Want(t, 0, "Would stage", "1 of 4 to pull")
		h.Apply(one).Want(t, 0, "nothing to do")
		h.WantChanges()

		h.Apply(byTag).Want(t, 0, "Staged", two.Digest)
		h.Apply(byTag).Want(t, 0, "nothing to do")
		h.WantChanges(tool.stage + two.Image)
		h.Root.WantAbsent("/run/reboot-required")
		h.WantStatus("Working/Staged", one.Digest, two.Digest)
		h.Apply(one).Want(t, 0, "Unstaged")
		h.WantChanges(tool.unstage)

		h.Apply(byTag, "--now").Want(t, 0, "Action: reboot")
		if !h.systemd.rebootAsked() {
			t.Error("--now asked for no reboot")
		}
		if boots := h.Reboot(); boots != 1 {
			t.Errorf("an update with no local file in its way took %d boots", boots)
		}
		h.Run("gc", "--rollback").Want(t, 1, "has not passed its health check")
		h.Run("health").Want(t, 0, two.Digest)
		h.Root.WantFile("/etc/app.conf", "2")
		h.Root.WantFile("/usr/local/bin/app", "2")
		if status := h.WantStatus("Done", two.Digest, ""); status.Booted.Image != pipeline.To || status.Rollback.ID() != one.Digest {
			t.Errorf("booted is %+v, and rollback %+v", status.Booted, status.Rollback)
		}

		h.Set(func() {})
		h.Root.Write("/etc/later", "mine")
		h.Run("rollback").Want(t, 0, one.Digest, "left behind:\n  /etc/later\n")
		h.Run("rollback").Want(t, 0, "nothing to do")
		h.WantChanges(tool.name + " rollback")
		h.Run("gc", "--rollback").Want(t, 1, "the next boot starts the rollback deployment")
		h.Apply(two).Want(t, 0, "Unstaged")
		h.Run("rollback").Want(t, 0)
		h.Reboot()
		h.WantStatus("Done", one.Digest, "")
		h.Root.WantFile("/usr/local/bin/app", "1")
		h.Run("upgrade", "--tls-verify=false", pipeline.To).Want(t, 0, "skipped: the host was rolled back from")

		h.Run("gc").Want(t, 0, "nothing to remove")
		h.Run("gc", "--rollback").Want(t, 0, "deployments: 1")
		if !slices.Contains(h.calls, tool.dropRollback) || h.Status().Rollback != nil {
			t.Errorf("the rollback deployment remains after %q", h.calls)
		}
	})
}

func TestOstreeFollowsATag(t *testing.T) {
	onBothTools(t, func(t *testing.T, tool ostreeTool, pipeline *rig.Pipeline, h *ostreeHost, one rig.Image) {
		upgrade := func(want string, reboot, kured bool, flags ...string) {
			t.Helper()
			h.Run(append([]string{"upgrade", "--tls-verify=false"}, flags...)...).Want(t, 0, want)
			_, err := os.Lstat(h.Root.Path(sentinel))
			if asked := h.systemd.rebootAsked(); asked != reboot || (err == nil) != kured {
				t.Fatalf("after upgrade %q, a reboot is asked of systemd: %v, and of kured: %v", flags, asked, err == nil)
			}
		}
		// The applier's chroot has no time zone.
		opens := time.Now().UTC().Add(5 * time.Hour)
		closed := "--window=" + opens.Format("15:04") + opens.Add(time.Hour).Format("-15:04")
		h.Root.Write("/etc/hostlayer/upgrade.json", `{"now": true, "image": "`+pipeline.To+`"}`)
		upgrade("current: ", false, false)
		h.Apply(one, "--now").Want(t, 0, "nothing to do")

		two := pipeline.Build(appConfig("2"))
		upgrade("available: ", false, false, "--dry-run")
		h.WantChanges()
		upgrade("reboot-requested: ", false, true, "--kured")
		upgrade("waits for the window", false, false, "--kured", closed)
		upgrade("waits for the window", false, false, closed)
		upgrade("restarting: ", true, false)
		h.WantChanges(tool.stage + two.Image)

		// The shutdown does not finish the deployment.
		h.Start(0)
		upgrade("skipped: "+two.Digest+" failed", false, false)
		upgrade("skipped: ", false, false, "--kured", "--now=false")
		upgrade("staged: ", false, false, "--now=false")
		upgrade("restarting: ", true, false)
		h.Reboot()
		h.Run("health").Want(t, 0, two.Digest)
		upgrade("current: ", false, false)
		h.Run("status", "--metrics", "/tmp/h.prom").Want(t, 0)
		if text := h.Root.Read("/tmp/h.prom"); !strings.Contains(text, `role="booted",image="`+pipeline.To+`",digest="`+two.Digest) {
			t.Errorf("the metrics are\n%s", text)
		}
	})
}

func TestOstreeChecksComeBeforeTheTool(t *testing.T) {
	onBothTools(t, func(t *testing.T, tool ostreeTool, pipeline *rig.Pipeline, h *ostreeHost, one rig.Image) {
		two := pipeline.Build(appConfig("2"))
		h.Root.Write("/etc/containers/policy.json", `{"default": [{"type": "reject"}]}`)
		h.Apply(two, "--force").Want(t, 5, "/etc/containers/policy.json")
		testkit.Must(t, os.Remove(h.Root.Path("/etc/containers/policy.json")))
		h.Apply(two, "--min-free", "1T").Want(t, 4, "/sysroot", "needed")
		config := h.disk.Read("ostree/repo/config")
		h.disk.Write("ostree/repo/config", strings.Replace(config, "[core]", "[core]\nmin-free-space-size=1GB", 1))
		h.Apply(two, "--min-free", "0").Want(t, 4, "ostree's own is 1")
		h.disk.Write("ostree/repo/config", config)
		h.Apply(rig.PipelineOn(t, rig.SmallBase(t), pipeline.To).Light().Build(appConfig("2"))).Want(t, 2, "no label containers.bootc")
		h.Run("apply", "dir:/var/media").Want(t, 2, "cannot read")

		large := bootcBase(t, tarball.Regular("/usr/lib/modules/6.1.0/initramfs.img", 0o644, make([]byte, 3<<20)))
		testkit.Must(t, unix.Mount("", h.disk.Path("boot"), "", unix.MS_REMOUNT, "size=3m"))
		h.Apply(rig.PipelineOn(t, large, pipeline.To).Light().Build(appConfig("2"))).Want(t, 4, "/boot")

		h.Root.Write("/etc/app.conf", "edited")
		h.Apply(two).Want(t, 3, "/etc/app.conf")
		h.Run("verify").Want(t, 3, "+edited", "50-app")
		h.Root.Write("/run/machine-config-daemon-force", "")
		h.Apply(two, "--dry-run").Want(t, 0)
		h.WantStatus("Degraded/Drift", one.Digest, "")
		h.WantChanges()

		// Someone has staged the image without the enforcement that the host has.
		testkit.Must(t, h.pull(&checkout{transport: "registry", name: two.Image, kargs: h.booted.kargs}))
		h.Set(func() { h.booted.signature = "containerPolicy" })
		h.Root.Write("/etc/hostlayer/auth.json", `{"auths": {}}`)
		h.Apply(two).Want(t, 0, "force file")
		if last := h.staged; last.signature != "containerPolicy" || !slices.Contains(h.calls, tool.stageSigned+two.Image) {
			t.Errorf("%+v is staged after %q", last, h.calls)
		}
		h.Set(func() {})
		if h.logins != `{"auths": {}}` {
			t.Errorf("the tool found the logins %q", h.logins)
		}
		h.Root.WantAbsent("/run/ostree/auth.json")
		h.Apply(two).Want(t, 3)
		h.Reboot()
		h.WantStatus("Working/Checking", two.Digest, "")
		h.Run("health").Want(t, 0)
		h.WantStatus("Done", two.Digest, "")
		h.Root.WantFile("/var/lib/hostlayer/saved/etc/app.conf", "edited")

		// Neither tool stages the booted image again.
		h.Root.Write("/usr/local/bin/app", "edited")
		h.Reboot()
		h.Apply(two, "--force").Want(t, 0, "Staged")
		h.WantStatus("Degraded/Drift", two.Digest, two.Digest)
		h.Reboot()
		h.WantStatus("Done", two.Digest, "")
		h.WantChanges()
		h.Root.Write("/etc/app.conf", "edited again")
		if result := h.Run("verify", "--restore").Want(t, 0, "Restored /etc/app.conf"); strings.Contains(result.Stderr, "restored") {
			t.Errorf("the path is reported twice:\n%s", result.Stderr)
		}
		h.Root.WantFile("/etc/app.conf", "2")
	})
}

func TestOstreeKernelArguments(t *testing.T) {
	onBothTools(t, func(t *testing.T, tool ostreeTool, pipeline *rig.Pipeline, h *ostreeHost, _ rig.Image) {
		with := func(args ...string) rig.Image { return pipeline.Build(rig.KernelConfig("60-kernel", args...)) }
		boot := func(image rig.Image, want string) {
			t.Helper()
			h.Update(image)
			h.Root.WantFile("/proc/cmdline", fromGRUB(kargs.Split(ownArguments+" "+want))+"\n")
		}
		h.Apply(with("never=booted")).Want(t, 0)
		boot(with("a=1 b=1", "hugepages=32", `c="d e"`), `a=1 b=1 hugepages=32 c="d e"`)
		boot(with("b=1", "hugepages=4"), "b=1 hugepages=4")
		const pages = "hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=4"
		if tool.name == "bootc" {
			h.Apply(with(pages)).Want(t, 0, "bootc keeps only the first")
		} else {
			h.Set(func() { h.refuse = "rpm-ostree kargs --" })
			h.Apply(with(pages)).Want(t, 1, "told to refuse", "was unstaged")
			if h.Set(func() { h.refuse = "" }); h.Status().Staged != nil {
				t.Error("a deployment with the wrong arguments is staged")
			}
			cutOff := func() {
				h.Set(func() { h.killAt = "rpm-ostree kargs" })
				h.Apply(with(pages)).Want(t, -1)
				h.Set(func() { h.killAt = "" })
			}
			cutOff()
			h.Reboot()
			if h.Run("health"); !h.systemd.rebootAsked() {
				t.Fatal("the host stays on an image that lacks its arguments")
			}
			h.Reboot()
			cutOff()
			boot(with(pages), pages)
		}
		boot(pipeline.Build(appConfig("2")), "")
	})
}

func TestOstreeFailedUpdates(t *testing.T) {
	onBothTools(t, func(t *testing.T, _ ostreeTool, pipeline *rig.Pipeline, h *ostreeHost, one rig.Image) {
		wantFailed := func(image rig.Image, cause string) {
			t.Helper()
			if status := h.WantStatus("Degraded/RolledBack", one.Digest, ""); status.Failed.ID() != image.Digest || !strings.Contains(status.Message, cause) {
				t.Fatalf("failed is %+v: %s", status.Failed, status.Message)
			}
		}
		two := pipeline.Build(appConfig("2"))
		h.Apply(two).Want(t, 0)
		h.Start(0)
		wantFailed(two, "power cut")
		h.Root.Write("/boot/ostree/finalize-failure.stamp", "No space left on device")
		h.Run("adopt").Want(t, 0)
		// So does ostree-boot-complete.service.
		testkit.Must(t, os.Remove(h.Root.Path("/boot/ostree/finalize-failure.stamp")))
		wantFailed(two, "No space left on device")

		// The image never comes up, and someone picks the old entry in the menu.
		h.Apply(two).Want(t, 0)
		h.Shutdown()
		h.Start(1)
		h.Run("adopt").Want(t, 0)
		h.Run("health").Want(t, 0)
		wantFailed(two, "the loader started the one before it")
		h.Apply(two).Want(t, 1, "failed on this host before")

		broken := pipeline.Build(appConfig("3"), rig.UnitConfig("60-unit", "app.service", "[Service]\nExecStart=/bin/false\n[Install]\nWantedBy=multi-user.target\n"))
		h.Apply(broken).Want(t, 0)
		h.Reboot()
		h.systemd.failed.Store(new("app.service"))
		if result := h.Run("health"); !strings.Contains(result.Stderr, "rebooting to fall back") || !h.systemd.rebootAsked() {
			t.Fatalf("the host does not fall back: %+v", result)
		}
		// A loader that ignores the new order causes no loop.
		h.Start(1)
		h.Run("adopt").Want(t, 0)
		h.Run("health").Want(t, 1, "the host stays up")
		h.systemd.failed.Store(nil)
		h.Reboot()
		h.Run("health").Want(t, 0)
		wantFailed(broken, "app.service")
		h.Root.WantFile("/usr/local/bin/app", "1")
		h.Run("rollback").Want(t, 1, "failed on this host")
		h.Run("upgrade", "--tls-verify=false", pipeline.To).Want(t, 0, "skipped", "failed on this host before")
		h.Apply(one).Want(t, 0)
		h.WantStatus("Done", one.Digest, "")
		h.Update(two, "--force")
		h.WantStatus("Done", two.Digest, "")
	})
}

func TestOstreeLocalImages(t *testing.T) {
	onBothTools(t, func(t *testing.T, tool ostreeTool, pipeline *rig.Pipeline, h *ostreeHost, _ rig.Image) {
		pipeline.To = "oci:" + h.Root.Path("/var/media/os") + ":latest"
		build := func(version string) rig.Image {
			return rig.Image{Image: "oci:/var/media/os:latest", Digest: pipeline.Build(appConfig(version)).Digest}
		}
		h.Update(build("2"))
		// The next image is the older one.
		h.Set(func() { h.booted.created = time.Now().Add(time.Hour) })
		three := build("3")
		h.Update(three)
		h.WantChanges(map[string]string{"bootc": "bootc upgrade", "rpm-ostree": "rpm-ostree upgrade --allow-downgrade"}[tool.name])

		testkit.Must(t, os.Chmod(h.Root.Path("/var/media"), 0o700))
		h.Set(func() { h.refuse = tool.name + " upgrade" })
		h.Apply(build("closed")).Want(t, 1, "without privilege", `"/var/media" is closed`)
		h.Set(func() { h.refuse = "" })

		// The tools take no digest for a layout, so its tag can move after our checks.
		four := build("4")
		h.Set(func() { h.beforePull = func() { build("5") } })
		h.Apply(four).Want(t, 1, "the image that passed the checks is "+four.Digest, "was unstaged")
		h.WantStatus("Done", three.Digest, "")
	})
}

func TestOstreeToolIsChosenByTheHost(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	one, two := pipeline.Build(appConfig("1")), pipeline.Build(appConfig("2"))
	h := newOstreeHost(t, one.Image, "bootc", "rpm-ostree")
	h.Apply(two).Want(t, 0)
	h.WantChanges("bootc switch --transport registry " + two.Image)
	h.Set(func() { h.unstage(); h.booted.layered = true })
	h.Apply(two).Want(t, 0)
	h.WantChanges("rpm-ostree rebase --experimental ostree-unverified-image:docker://" + two.Image)
	h.Set(func() { h.refuse = "rpm-ostree rebase" })
	h.Apply(pipeline.Build(appConfig("3"))).Want(t, 1, "`rpm-ostree rebase", "told to refuse")

	h.Set(func() {})
	for _, dir := range []string{"/sysroot", "/"} {
		for _, args := range [][]string{{"apply", two.Image, "--now"}, {"status"}, {"verify"}, {"rollback"}, {"gc"}, {"firstboot"}, {"upgrade"}, {"health"}, {"adopt"}} {
			h.Run(append(args, "--sysroot", dir)...).Want(t, 2, "without --sysroot")
		}
	}
	h.Run("status", "--sysroot", "/var/other").Want(t, 2, "no host is installed")
	if len(h.calls) > 0 || h.systemd.rebootAsked() {
		t.Errorf("--sysroot reached the running host: %q", h.calls)
	}
	for _, remaining := range []string{"rpm-ostree", "bootc"} {
		testkit.Must(t, unix.Unmount(h.Root.Path("/run/stand-ins/"+remaining), unix.MNT_DETACH))
		testkit.Must(t, os.Remove(h.Root.Path("/run/stand-ins/"+remaining)))
		h.Run("status").Want(t, 1, "/usr/bin/rpm-ostree")
	}
}

func TestOstreeFirstBoot(t *testing.T) {
	onBothTools(t, func(t *testing.T, tool ostreeTool, pipeline *rig.Pipeline, h *ostreeHost, _ rig.Image) {
		two := pipeline.Build(appConfig("2"))
		h.Root.Write("/boot/hostlayer/seed/secrets/token", "secret")
		h.Root.Write("/etc/pivot/image-pullspec", pipeline.To+"\n")
		h.Set(func() { h.refuse = tool.name })
		h.Run("firstboot", "--seed-only").Want(t, 0, "/etc/credstore/token")
		if h.Set(func() { h.refuse = "" }); !slices.Contains(h.labelled, "/etc/credstore/token") {
			t.Errorf("only %q were labelled", h.labelled)
		}
		h.Run("firstboot", "--tls-verify=false").Want(t, 0, "Staged", two.Digest)
		h.WantChanges(tool.stage + two.Image)
		if !h.systemd.rebootAsked() {
			t.Error("firstboot asked for no reboot")
		}
		h.Reboot()
		h.Run("firstboot").Want(t, 0, "ends once")
		h.Run("health").Want(t, 0)
		h.Run("firstboot").Want(t, 0, "is done", two.Digest)
		h.Root.WantFile("/etc/credstore/token", "secret")
	})
}

func TestOstreeFirstBootLeavesAnExistingHostAlone(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	stale, ours := pipeline.Build(appConfig("1")), pipeline.Build(appConfig("2"))
	h := newOstreeHost(t, pipeline.Base, "bootc")
	h.Root.Write("/etc/pivot/image-pullspec", stale.Image)
	h.Root.Write("/etc/ignition-machine-config-encapsulated.json", `{"spec": {"osImageURL": "`+stale.Image+`"}}`)
	// It comes by `bootc switch`, and loses its way back before firstboot runs.
	testkit.Must(t, h.pull(&checkout{transport: "registry", name: ours.Image, kargs: h.booted.kargs}))
	h.Reboot()
	testkit.Must(t, h.undeploy(h.other()))
	h.Run("firstboot", "--tls-verify=false").Want(t, 0, "ends once", ours.Digest)
	h.Run("health").Want(t, 0)
	h.Run("firstboot", "--tls-verify=false").Want(t, 0, "by other means", ours.Digest)
	h.Root.Stat("/var/lib/hostlayer/firstboot-done.json")
	if h.WantChanges(); h.systemd.rebootAsked() {
		t.Error("firstboot rebooted the host")
	}
}

func TestOstreeFallsBackToWhatBootcCannotRead(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	h := newOstreeHost(t, pipeline.Base, "bootc", "rpm-ostree")
	old := h.booted
	h.Apply(pipeline.Build(rig.UnitConfig("60-unit", "app.service", smallbase.Service))).Want(t, 0)
	h.Reboot()
	h.Set(func() { old.layered = true })
	h.systemd.failed.Store(new("app.service"))
	if result := h.Run("health"); !h.systemd.rebootAsked() || h.order[0] != old {
		t.Fatalf("the host does not fall back: %+v", result)
	}
	h.WantChanges("rpm-ostree rollback")
}

// wrapInIndex moves the pipeline's tag to an index of one image, and returns the index's digest.
func wrapInIndex(t *testing.T, pipeline *rig.Pipeline, image rig.Image) string {
	t.Helper()
	server, _, _ := strings.Cut(pipeline.To, "/")
	manifests := "http://" + server + "/v2/node/manifests/"
	head, err := http.Head(manifests + image.Digest)
	testkit.Must(t, err)
	index := fmt.Sprintf(`{"schemaVersion": 2, "mediaType": %q, "manifests": [{"mediaType": %q, "digest": %q, "size": %d, "platform": {"os": "linux", "architecture": %q}}]}`,
		v1.MediaTypeImageIndex, v1.MediaTypeImageManifest, image.Digest, head.ContentLength, runtime.GOARCH)
	put, err := http.NewRequest(http.MethodPut, manifests+"latest", strings.NewReader(index))
	testkit.Must(t, errors.Join(err, head.Body.Close()))
	put.Header.Set("Content-Type", v1.MediaTypeImageIndex)
	answer, err := http.DefaultClient.Do(put)
	testkit.Must(t, err)
	testkit.Must(t, answer.Body.Close())
	return digest.FromString(index).String()
}

func TestOstreeUpgradeGoesByDigests(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	index := wrapInIndex(t, pipeline, pipeline.Build(appConfig("1")))
	h := newOstreeHost(t, pipeline.To, "bootc")
	upgrade := func() testkit.Result { return h.Run("upgrade", "--tls-verify=false", "--now") }
	// The tool knows the booted image by its index alone.
	h.WantStatus("Done", index, "")
	upgrade().Want(t, 0, "current: ")
	h.WantChanges()

	// The tag moves on during the pull, and the host takes what was checked.
	two := pipeline.Build(appConfig("2"))
	index = wrapInIndex(t, pipeline, two)
	h.Set(func() { h.beforePull = func() { pipeline.Build(appConfig("3")) } })
	upgrade().Want(t, 0, "restarting: "+two.Digest)
	if !h.systemd.rebootAsked() || h.staged.digest != index {
		t.Fatalf("%+v is staged", h.staged)
	}

	// Another program unstages the update before the reboot.
	h.Set(func() {
		h.beforePull = nil
		h.unstage()
		_ = os.Remove(h.Root.Path("/var/lib/hostlayer/history.json"))
		h.beforeCall = func() {
			// The applier writes this once it has staged.
			if _, err := os.Stat(h.Root.Path("/var/lib/hostlayer/history.json")); err == nil {
				h.unstage()
			}
		}
	})
	if upgrade().Want(t, 1, "another command has replaced"); h.systemd.rebootAsked() {
		t.Error("the host reboots into its old image")
	}
}
