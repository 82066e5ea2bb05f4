package native_test

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/update"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

func (h *host) used() layers.Usage {
	var stat unix.Statfs_t
	testkit.Must(h.t, unix.Statfs(h.Root.Dir, &stat))
	return layers.Usage{Bytes: int64(stat.Blocks-stat.Bfree) * stat.Bsize, Inodes: int64(stat.Files - stat.Ffree)}
}

// fill takes the disk's last byte and its last inode.
func (h *host) fill() {
	dir, err := os.MkdirTemp(h.Root.Dir, "filler")
	if err != nil {
		dir = h.Root.Dir
	}
	_ = os.WriteFile(dir+"/bytes", make([]byte, 32*mib), 0o644)
	for i := 0; os.WriteFile(fmt.Sprintf("%s/%d", dir, i), nil, 0o644) == nil; i++ {
		if i > 10_000 {
			h.t.Fatal("the disk has no limit on inodes")
		}
	}
}

func TestPlanCoversWhatIsUsed(t *testing.T) {
	h := newHost(t, "size=32m")
	check := func(stage func() (*backend.Result, error)) {
		t.Helper()
		before := h.used()
		result, err := stage()
		testkit.Must(t, err)
		h.boot()
		if planned := before.Plus(result.Plan.Space[0].Needed); h.used().Bytes > planned.Bytes || h.used().Inodes > planned.Inodes {
			t.Errorf("%+v is in use, and the plan was %+v", h.used(), planned)
		}
	}
	check(func() (*backend.Result, error) {
		return h.Install(t.Context(), native.InstallOptions{Request: image(t, "a", zeros("/usr/z", 3*mib))})
	})
	h.edit("/etc/local", strings.Repeat("x", 2*mib))
	check(func() (*backend.Result, error) {
		return h.applyWith(update.ApplyOptions{Request: image(t, "b", zeros(vmlinuz, 2*mib))})
	})
}

func TestDryRunHasTheSamePlan(t *testing.T) {
	// The first image is garbage that a real run collects before it measures.
	h := running(t, image(t, "a", zeros("/usr/a", 14*mib)), image(t, "b"), image(t, "c"))
	request := image(t, "d", zeros("/usr/d", 20*mib))
	request.DryRun = true
	var dry *backend.Result
	h.unchanged(func() { dry = h.apply(request, backend.Staged) })
	request.DryRun = false
	staged := h.apply(request, backend.Staged)
	if gap := *dry.Plan.Space[0].FreeBytes - *staged.Plan.Space[0].FreeBytes; max(gap, -gap) > 32<<10 {
		t.Errorf("the dry run is off by %d free bytes", gap)
	}
	if gap := dry.Plan.Space[0].Needed.Bytes - staged.Plan.Space[0].Needed.Bytes; gap != 0 || !reflect.DeepEqual(dry.Deployment, staged.Deployment) {
		t.Errorf("the dry run gave %+v, and the real one %+v", dry.Plan, staged.Plan)
	}
}

func TestRefusalSaysWhatWouldHelp(t *testing.T) {
	h := running(t, image(t, "a", zeros("/usr/a", 14*mib)), image(t, "b"))
	request := image(t, "c", zeros("/usr/c", 20*mib))
	h.unchanged(func() {
		err := h.try(request, false)
		wantError(t, err, errdefs.NoSpace, "needed 20.", "free 16.")
		if full := (*backend.SpaceError)(nil); !errors.As(err, &full) || full.GCFrees != "nothing" || !full.HasRollback || !strings.HasPrefix(full.RollbackFrees, "14.") {
			t.Errorf("the refusal is %#v", full)
		}
	})
	h.gc(true)
	request.MinFree = new(int64(16 * mib))
	wantError(t, h.try(request, false), errdefs.NoSpace, "reserve of 16 MiB")
	request.MinFree = nil
	h.apply(request, backend.Staged)
}

func TestDiskFillsDuringThePull(t *testing.T) {
	h := running(t, image(t, "a"))
	img := draft(t, "b", zeros("/usr/z", 40*mib))
	// With no declared sizes, the zeros pass for a small layer.
	img.Annotations = nil
	before := h.used()
	wantError(t, h.try(publish(t, "b", img), false), errdefs.NoSpace)
	h.want("Done a - - -")
	if h.boot() != "a" || h.used().Bytes > before.Bytes+64<<10 {
		t.Errorf("the use of the disk went from %+v to %+v", before, h.used())
	}
}

func TestKernelOfAForeignImageIsCheckedAfterThePull(t *testing.T) {
	h := newHost(t, "size=32m")
	h.Root.Boot = testkit.Mount(t, "tmpfs", "size=4m")
	testkit.Must(t, h.install(image(t, "a")))
	h.boot()
	img := draft(t, "b", zeros(vmlinuz, 8*mib))
	img.Annotations = nil
	wantError(t, h.try(publish(t, "b", img), false), errdefs.NoSpace, "not enough space in "+h.Root.Boot)
	if h.want("Done a - - -"); h.count(layerDirs) != 3 {
		t.Error("the refusal left layers behind")
	}
}

func TestFullDiskCanBeRecovered(t *testing.T) {
	h := newHost(t, "size=16m,nr_inodes=1000")
	testkit.Must(t, h.install(image(t, "a")))
	h.boot()
	h.apply(image(t, "b"), backend.Staged)
	h.boot()
	h.apply(image(t, "bad"), backend.Staged)
	h.failBoot()

	h.fill()
	h.want("Degraded/RolledBack b - a bad")
	wantError(t, h.try(image(t, "c"), false), errdefs.NoSpace)
	h.gc(false)
	h.fill()
	h.rollback()
	h.fill()
	if h.boot() != "a" {
		t.Error("the rollback did not boot")
	}
	if removed := h.gc(true); removed.Layers != 1 {
		t.Errorf("gc removed %+v", removed)
	}
}
