//go:build compat

package compat_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const hostArgument = "console=ttyS0"

// image has the host programs of the builder that made it.
type image struct {
	rig.Image
	name, programs string
}

// host always runs the applier of its booted image, as a real one does.
type host struct {
	*rig.Host
	t      *testing.T
	booted image
	// notes is for features to remember things by.
	notes map[string]string
}

// factory builds images on a base that boots, with one cache for both builders.
type factory struct {
	t *testing.T
	*rig.Pipeline
	// base is what the small base gets for all images.
	base []tarball.File
	// deltaFrom is for today's builder alone.
	deltaFrom []string
}

func newFactory(t *testing.T) factory {
	t.Helper()
	testkit.NeedOwners(t)
	dir := rig.TreeAt(t, t.TempDir())
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", dir.Path("systemd"), "./testdata/systemd")
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	testkit.RunCommand(t, build).Want(t, 0)
	return factory{t: t, Pipeline: rig.NewPipeline(t), base: []tarball.File{tarball.Regular("/usr/lib/systemd/systemd", 0o755, []byte(dir.Read("systemd")))}}
}

func (f factory) build(programs, name string) image {
	f.t.Helper()
	var configs []string
	var more [][]tarball.File
	for _, feature := range features {
		if feature.base != nil && f.base != nil {
			more = append(more, feature.base(f.t, name))
		}
		if feature.config != nil {
			configs = append(configs, feature.config(name))
		}
	}
	args := []string{rig.Folder(f.t, configs...)}
	for _, from := range f.deltaFrom {
		args = append(args, "--delta-from", from)
	}
	// Only the images that boot have the features' bases.
	if f.base != nil {
		args = append(args, "--base", rig.SmallBase(f.t, append(more, f.base)...))
	}
	result := testkit.Run(f.t, filepath.Join(programs, builder), f.Args(args...)...)
	return image{rig.Built(f.t, result), name, programs}
}

// install makes a host with the image's own applier, and boots it.
func install(t *testing.T, first image) *host {
	t.Helper()
	h := &host{rig.NewHost(t), t, first, map[string]string{}}
	h.run("install", "--tls-verify=false", "--karg", hostArgument, first.Image.Image).Want(t, 0)
	h.start(first)
	h.each(func(f feature) func(*host) { return f.setUp })
	h.useFeatures()
	return h
}

func (h *host) each(step func(feature) func(*host)) {
	for _, feature := range features {
		if do := step(feature); do != nil {
			do(h)
		}
	}
}

func (h *host) useFeatures() {
	if h.booted.programs == testkit.Programs(h.t) {
		h.each(func(f feature) func(*host) { return f.use })
	}
}

// run runs the applier of the booted image.
func (h *host) run(args ...string) testkit.Result {
	h.t.Helper()
	return testkit.Run(h.t, filepath.Join(h.booted.programs, applier), append([]string{"--sysroot", h.Sysroot}, args...)...)
}

func (h *host) apply(next image) testkit.Result {
	h.t.Helper()
	return h.run("apply", "--tls-verify=false", next.Image.Image)
}

// runInit runs the init that the boot loader would, which must be that of want.
func (h *host) runInit(want image) (root, console string) {
	h.t.Helper()
	h.Shutdown()
	program := nextInit(h.t, h.Disk())
	if h.Disk().Read(program) != rig.TreeAt(h.t, want.programs).Read("hostlayer-init") {
		h.t.Fatalf("%s is not the init of %s", program, want.name)
	}
	root, console = runInit(h.t, h.Sysroot, program)
	if !strings.Contains(console, want.Digest) {
		h.t.Fatalf("init did not boot %s:\n%s", want.name, console)
	}
	return root, console
}

// start boots with the real init. The image's applier then stands in for the
// health check with `mount`, which must show the root that init made.
func (h *host) start(want image) {
	h.t.Helper()
	h.t.Log("booting", want.name)
	root, console := h.runInit(want)
	if root == "" {
		h.t.Fatalf("%s did not boot:\n%s", want.name, console)
	}
	h.booted = want
	h.run("mount", h.Root.Dir).Want(h.t, 0)
	wantListing(h.t, "mount, against init", listing(h.t, h.Root.Dir), root)
	if h.Root.Read("/usr/bin/"+applier) != rig.TreeAt(h.t, want.programs).Read(applier) {
		h.t.Fatalf("the host does not have the applier of %s", want.name)
	}
}

// boot expects the next boot to start want, with no drift and with all features whole after a gc.
func (h *host) boot(want image) {
	h.t.Helper()
	h.start(want)
	h.run("gc").Want(h.t, 0)
	h.run("verify").Want(h.t, 0)
	h.each(func(f feature) func(*host) { return f.check })
	h.useFeatures()
}

func (h *host) update(next image) {
	h.t.Helper()
	previous := h.booted
	h.apply(next).Want(h.t, 0)
	h.boot(next)
	if s := h.status(); s.State != "Done" || s.Booted.ID() != next.Digest || s.Rollback.ID() != previous.Digest {
		h.t.Fatalf("after the update from %s to %s: %+v", previous.name, next.name, s)
	}
}

func (h *host) rollBack(to image) {
	h.t.Helper()
	h.run("rollback").Want(h.t, 0)
	h.boot(to)
	if s := h.status(); s.State != "Done" || s.Booted.ID() != to.Digest {
		h.t.Fatalf("after the rollback to %s: %+v", to.name, s)
	}
}

func (h *host) status() rig.Status {
	h.t.Helper()
	return rig.Decode[rig.Status](h.t, h.run("status", "--json").Want(h.t, 0).Stdout)
}

// bothWays runs a story from the release to today's programs, and from today's to the release.
func bothWays(t *testing.T, story func(t *testing.T, first, second string)) {
	release, today := rig.Released(t), testkit.Programs(t)
	t.Run("released first", func(t *testing.T) { story(t, release, today) })
	t.Run("today's first", func(t *testing.T) { story(t, today, release) })
}

func TestMixedUpdateRollbackAndUpdateAgain(t *testing.T) {
	bothWays(t, func(t *testing.T, first, second string) {
		f := newFactory(t)
		one := f.build(first, "one")
		h := install(t, one)
		h.update(f.build(second, "two"))
		// The rollback drops this update, but its layers and records were written.
		h.apply(f.build(second, "dropped")).Want(t, 0)
		h.rollBack(one)
		h.update(f.build(second, "three"))
		h.update(f.build(second, "four"))
		h.update(f.build(first, "five"))
	})
}

func TestMixedOwnersComeRightAfterTheRelease(t *testing.T) {
	release, today, f := rig.Released(t), testkit.Programs(t), newFactory(t)
	h := install(t, f.build(release, "one"))
	h.update(f.build(release, "three"))
	if owner := h.Root.Owner("/etc/db/edited"); owner == "db:db" {
		t.Fatal("the IDs of the two bases do not differ")
	}
	// One copy takes the wrong owner over, and the other is put right by hand.
	h.Root.Write("/etc/db/edited", "edited")
	testkit.Must(t, os.Chown(h.Root.Path("/etc/db/secret"), h.Root.ID("/etc/passwd", "db"), h.Root.ID("/etc/group", "db")))
	h.update(f.build(today, "four"))
	h.Root.WantFile("/etc/db/edited", "edited")

	// The released applier mounts the layer, keeps it, and takes none of it for a local edit.
	h.booted.programs = release
	h.run("gc", "--rollback").Want(t, 0)
	h.Shutdown()
	h.run("mount", h.Root.Dir).Want(t, 0)
	h.run("verify").Want(t, 0)
	h.Root.WantOwner("/usr/bin/db", "root:db")
	h.update(f.build(release, "five"))
}

func TestMixedDeltas(t *testing.T) {
	release, today, f := rig.Released(t), testkit.Programs(t), newFactory(t)
	one := f.build(release, "one")
	h := install(t, one)
	f.deltaFrom = []string{one.Image.Image}
	two := f.build(today, "two")
	if result := h.apply(two).Want(t, 0); !strings.Contains(two.Log, "delta from") || strings.Contains(result.Stdout+result.Stderr, "delta") {
		t.Fatalf("the build said:\n%sand the released applier:\n%s%s", two.Log, result.Stdout, result.Stderr)
	}
	h.boot(two)

	// The released applier has unpacked all that this delta reads.
	f.deltaFrom = []string{two.Image.Image}
	three := f.build(today, "three")
	if result := h.apply(three).Want(t, 0, "deltas save"); strings.Contains(result.Stderr, "delta") {
		t.Fatal(result.Stderr)
	}
	h.boot(three)

	// It keeps and mounts the layers that came by a delta.
	h.booted.programs = release
	h.run("gc", "--rollback").Want(t, 0)
	h.Shutdown()
	h.run("mount", h.Root.Dir).Want(t, 0)
	h.run("verify").Want(t, 0)
	h.Root.WantFile(rig.LibraryPath("three"), string(rig.Library("three")))
}

func TestMixedFallback(t *testing.T) {
	bothWays(t, func(t *testing.T, first, second string) {
		f := newFactory(t)
		one := f.build(first, "one")
		h := install(t, one)

		// The small base's own systemd cannot start.
		broken := factory{t: t, Pipeline: rig.NewPipeline(t)}.build(second, "broken")
		h.apply(broken).Want(t, 0)
		const cause = "start /usr/lib/systemd/systemd"
		if _, console := h.runInit(broken); !strings.Contains(console, cause) {
			t.Fatalf("init did not fail at systemd:\n%s", console)
		}
		h.UseUpTries()
		h.boot(one)
		if s := h.status(); s.Reason != "RolledBack" || s.Failed.ID() != broken.Digest || !strings.Contains(s.Message, cause) {
			t.Fatalf("after the fallback: %+v", s)
		}
		h.apply(broken).Want(t, 1, cause)
		h.update(f.build(second, "two"))
		h.apply(broken).Want(t, 1, cause)
	})
}

func TestMixedBuildersReadEachOthersImages(t *testing.T) {
	bothWays(t, func(t *testing.T, first, second string) {
		f := factory{t: t, Pipeline: rig.NewPipeline(t).Light()}
		one, two := f.build(first, "one"), f.build(second, "two")
		reader := filepath.Join(first, builder)
		testkit.Run(t, reader, "inspect", "--tls-verify=false", two.Image.Image, "/etc/app").Want(t, 0, "50-files")
		testkit.Run(t, reader, "diff", "--tls-verify=false", "--cache-dir", f.CacheDir, one.Image.Image, two.Image.Image).Want(t, 0, "-one", "+two")
	})
}

// The release need not read newer entries, but it must build the same image beside them.
func TestMixedBuildersShareACacheRepository(t *testing.T) {
	release, today := rig.Released(t), testkit.Programs(t)
	f := factory{t: t, Pipeline: rig.NewPipeline(t).Light()}
	fresh := func(programs string) string {
		f.CacheDir = t.TempDir()
		return f.build(programs, "one").Digest
	}
	wantRelease, wantToday := fresh(release), fresh(today)
	f.Flags = append(f.Flags, "--cache-repo", testkit.Registry(t)+"/cache")
	fresh(release)

	// The registry has the base by now, so only an index that is missing makes a build read it.
	layout := rig.TreeAt(t, strings.Split(f.Base, ":")[1])
	workspace{Tree: layout, t: t}.spoil(".", "latest")
	if got := fresh(today); got != wantToday {
		t.Errorf("with the release's entries, today's builder gives %s, want %s", got, wantToday)
	}
	if got := fresh(release); got != wantRelease {
		t.Errorf("beside today's entries, the release gives %s, want %s", got, wantRelease)
	}
}
