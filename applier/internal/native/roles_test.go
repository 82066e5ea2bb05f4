package native_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestStageReplaceAndUnstage(t *testing.T) {
	a, b, c := image(t, "a"), image(t, "b"), image(t, "c", text(vmlinuz, "new kernel"))
	h := running(t, a)
	h.unchanged(func() { h.apply(a, backend.Unchanged) })
	h.apply(c, backend.Staged)
	h.unchanged(func() { h.apply(c, backend.Unchanged) })
	if next := h.entries()[0]; next.Left != bootloader.Tries || h.count(kernelDirs) != 2 {
		t.Errorf("the update has the entry %+v, and there are %d kernels", next, h.count(kernelDirs))
	}
	h.apply(b, backend.Staged)
	h.want("Working/Staged a b - -")
	if h.count(deploymentDirs) != 2 || h.count(kernelDirs) != 1 || len(h.entries()) != 2 {
		t.Error("the replaced deployment is still there")
	}
	h.apply(a, backend.Unstaged)
	h.want("Done a - - -")
	if h.boot() != "a" || h.count(deploymentDirs) != 1 {
		t.Error("the unstaged deployment is still there")
	}
}

func TestRollbackNeverToggles(t *testing.T) {
	h := running(t, image(t, "a"))
	_, err := h.tryRollback()
	wantError(t, err, errdefs.Failure, "none to roll back to")

	h.edit("/etc/early", "both have this")
	h.apply(image(t, "b"), backend.Staged)
	h.boot()
	h.edit("/etc/late", "only b has this")
	h.apply(image(t, "c"), backend.Staged)
	if left := h.rollback().LeftBehind; !slices.Equal(left, []string{"/etc/late"}) {
		t.Errorf("left behind: %q", left)
	}
	h.unchanged(func() { h.rollback() })
	h.want("Working/Staged b a a -")
	_, err = h.engine.GC(t.Context(), true)
	wantError(t, err, errdefs.Failure, "staged by a rollback")
	h.boot()
	h.want("Done a - b -")
}

func TestRollbackCanBeCalledOff(t *testing.T) {
	b := image(t, "b")
	h := running(t, image(t, "a"), b)
	h.rollback()
	h.apply(b, backend.Unstaged)
	h.want("Done b - a -")

	// An update that replaces the rollback falls back to what was running.
	h.rollback()
	h.apply(image(t, "c"), backend.Staged)
	h.failBoot()
	h.boot()
	h.want("Degraded/RolledBack b - a c")
}

func TestFailedDigestIsRefusedUntilForced(t *testing.T) {
	a, bad := image(t, "a"), image(t, "bad")
	h := running(t, a)
	testkit.Must(t, h.Root.SetFailure(h.apply(bad, backend.Staged).Number, "web.service failed"))
	h.failBoot()
	h.boot()
	for range 2 {
		status := h.want("Degraded/RolledBack a - - bad")
		if !strings.Contains(status.Message, status.Failed.Digest) || !strings.Contains(status.Message, "web.service failed") {
			t.Errorf("the message is %q", status.Message)
		}
		wantError(t, h.try(bad, false), errdefs.Failure, "web.service failed", "failed on this host before")
		h.gc(false)
	}
	if h.count(deploymentDirs) != 1 {
		t.Error("the failed deployment outlasts gc")
	}
	h.apply(a, backend.Unchanged)
	h.want("Done a - - -")
	wantError(t, h.try(bad, false), errdefs.Failure, "failed on this host before")

	testkit.Must(t, h.try(bad, true))
	h.boot()
	h.want("Done bad - a -")
	h.apply(a, backend.Staged)
	h.boot()
	h.apply(bad, backend.Staged)
}

func TestLastTryIsNoFailure(t *testing.T) {
	h := running(t, image(t, "a"))
	number := h.apply(image(t, "b"), backend.Staged).Number
	h.boot()
	testkit.Must(t, os.Remove(h.Root.DeploymentPath(number, "healthy")))
	h.failBoot()
	h.gc(false)
	h.want("Done b - a -")
	_, err := h.engine.GC(t.Context(), true)
	wantError(t, err, errdefs.Failure, "only fallback")
}

const forceFile = "machine-config-daemon-force"

func TestForceFileWorksOnce(t *testing.T) {
	a, b := image(t, "a"), image(t, "b")
	h := running(t, a)
	force := func() { testkit.Must(t, os.WriteFile(filepath.Join(h.Root.Run, forceFile), nil, 0o644)) }
	h.edit(managed, "edited")
	h.want("Degraded/Drift a - - -")
	wantError(t, h.try(b, false), errdefs.Drift, managed)

	force()
	dry := a
	dry.DryRun = true
	h.unchanged(func() { h.apply(dry, backend.Staged) })
	h.apply(a, backend.Staged)
	wantError(t, h.try(b, false), errdefs.Drift)
	if h.boot() != "a" {
		t.Error("the forced deployment keeps the edit")
	}

	force()
	b.Ref.Name += "-absent"
	if h.try(b, false) == nil || h.count("run/"+forceFile) > 0 {
		t.Error("an apply that fails leaves the force file")
	}

	testkit.Must(t, os.MkdirAll(filepath.Join(h.Root.Run, forceFile, "stuck"), 0o755))
	wantError(t, h.try(a, false), errdefs.Failure, "cannot be used up")
}

func TestManyUpdatesLeaveThreeDeployments(t *testing.T) {
	h := running(t, image(t, "a"))
	for i := range 12 {
		h.apply(image(t, fmt.Sprint(i), text(vmlinuz, fmt.Sprint(i))), backend.Staged)
		h.boot()
	}
	h.apply(image(t, "last"), backend.Staged)
	// The base, the applier, and each deployment's own.
	if got := [4]int{h.count(deploymentDirs), len(h.entries()), h.count(kernelDirs), h.count(layerDirs)}; got != [4]int{3, 3, 3, 2 + 2 + 2 + 1} {
		t.Errorf("deployments, entries, kernels and layers number %v", got)
	}
	if removed := h.gc(true); len(removed.Deployments) != 1 || removed.Layers != 2 || removed.Kernels != 1 || removed.Freed.Bytes == 0 {
		t.Errorf("gc --rollback removed %+v", removed)
	}
	h.want("Working/Staged 11 last - -")
}

func TestMissingBootPartitionLosesNothing(t *testing.T) {
	h := running(t, image(t, "a"), image(t, "b"))
	h.Root.Boot = t.TempDir()
	h.unchanged(func() {
		_, err := h.engine.GC(t.Context(), false)
		wantError(t, err, errdefs.Failure, "no boot entry")
		wantError(t, h.install(image(t, "c")), errdefs.BadInput, "already installed")
	})
}

func TestSecondApplierWaits(t *testing.T) {
	h, b := running(t, image(t, "a")), image(t, "b")
	dir, err := os.Open(h.Root.Path())
	testkit.Must(t, err)
	testkit.Must(t, unix.Flock(int(dir.Fd()), unix.LOCK_EX))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = h.engine.GC(cancelled, false)
	wantError(t, err, errdefs.Failure, "lock")
	if !h.log.has(fmt.Sprintf("waiting for process %d ", os.Getpid())) {
		t.Errorf("the holder is not named:\n%s", &h.log.text)
	}

	h.log.text.Reset()
	done := make(chan error)
	go func() { done <- h.try(b, false) }()
	for !h.log.has("waiting for") {
		time.Sleep(time.Millisecond)
	}
	h.want("Done a - - -")
	testkit.Must(t, dir.Close())
	testkit.Must(t, <-done)
	h.want("Working/Staged a b - -")
}

// A link to itself stands in for a bad sector: a lookup through it fails, and not for absence.
func TestAnUnreadableMarkIsNotAnAbsentOne(t *testing.T) {
	h := running(t, image(t, "a"), image(t, "b"))
	testkit.Must(t, os.MkdirAll(h.Root.RunPath("hostlayer"), 0o755))
	testkit.Must(t, os.Symlink("in-use", h.Root.RunPath("hostlayer/in-use")))
	h.unchanged(func() {
		_, err := h.engine.GC(t.Context(), true)
		wantError(t, err, errdefs.Failure, "in-use")
	})
}
