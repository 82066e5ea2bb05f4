//go:build real

package real_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// leaveFree fills a filesystem until it offers just bytes, and returns what undoes that.
func leaveFree(t *testing.T, disk rig.Tree, bytes int64) (release func()) {
	t.Helper()
	dir := disk.Path("filler")
	testkit.Must(t, os.Mkdir(dir, 0o700))
	// A large file takes blocks for its index too, so each is a little smaller than the surplus.
	for {
		testkit.Must(t, durable.SyncFS(disk.Dir))
		var stat unix.Statfs_t
		testkit.Must(t, unix.Statfs(disk.Dir, &stat))
		surplus := int64(stat.Bavail)*stat.Bsize - bytes
		if surplus < stat.Bsize {
			return func() { testkit.Must(t, os.RemoveAll(dir)) }
		}
		file, err := os.CreateTemp(dir, "")
		testkit.Must(t, err)
		size := max(1, surplus/stat.Bsize*9/10) * stat.Bsize
		testkit.Must(t, errors.Join(unix.Fallocate(int(file.Fd()), 0, 0, size), file.Close()))
	}
}

// settled returns what is in use once nothing is on its way to the disk. Until
// then, ext4 counts a block both as promised and as taken.
func settled(t *testing.T, disk rig.Tree) layers.Usage {
	t.Helper()
	testkit.Must(t, durable.SyncFS(disk.Dir))
	return disk.Used()
}

func TestSpaceEstimateOnDebian(t *testing.T) {
	host := rig.HostAt(t, rig.Ext4(t, "1500m"))
	registry := rig.DockerRegistry(t)
	pipeline := rig.PipelineOn(t, rig.DebianBase(t, registry), registry+"/node:latest")
	var fixed []string
	for i := range 20 {
		fixed = append(fixed, rig.FileConfig(fmt.Sprintf("10-%02d", i), fmt.Sprintf("/etc/app/%d.conf", i), "fixed"))
	}
	build := func(text string, seed byte) rig.Image {
		state := rig.FileConfig("40-state", "/var/lib/app/model", string(rig.Noise(seed, 1<<20)), "/root/.profile", "profile")
		return pipeline.Build(append(fixed, state, rig.FileConfig("50-a", "/etc/a", text))...)
	}
	check := func(what, command string, image rig.Image, flags ...string) {
		t.Helper()
		flags = append(flags, "--json", "--min-free", "0")
		// The boot partition is a folder of the root here, so the plan has one filesystem.
		planned := rig.Decode[rig.Staging](t, host.Pull(command, image, append(flags, "--dry-run")...).Want(t, 0).Stdout).Plan.Space[0].Needed
		// With no more room than it planned, the host would run out at any higher peak.
		release := leaveFree(t, host.Disk(), planned.Bytes)
		before := settled(t, host.Disk())
		host.Pull(command, image, flags...).Want(t, 0)
		if log := host.Boot().Stderr; strings.Contains(log, "no space") || len(host.Disk().Names("hostlayer/reserve")) == 0 {
			t.Errorf("%s: the activation ran out of room:\n%s", what, log)
		}
		after := settled(t, host.Disk())
		release()

		used := layers.Usage{Bytes: after.Bytes - before.Bytes, Inodes: after.Inodes - before.Inodes}
		t.Logf("%s: planned %d KiB and %d inodes; used %d KiB and %d inodes", what, planned.Bytes>>10, planned.Inodes, used.Bytes>>10, used.Inodes)
		if planned.Bytes < used.Bytes || planned.Inodes < used.Inodes {
			t.Errorf("%s: the plan is below what was used", what)
		}
		if planned.Bytes > used.Bytes*115/100 || planned.Inodes > used.Inodes*115/100 {
			t.Errorf("%s: the plan is over 15%% above what was used", what)
		}
		// The next apply would collect garbage, and so hide some of its growth.
		host.Run("gc", "--rollback").Want(t, 0)
	}

	check("install", "install", build("1", 1))
	check("one file", "apply", build("2", 1))
	// A state file is written beside its old self. A second name keeps that one in the count.
	held := 0
	hold := func() {
		held++
		testkit.Must(t, os.Link(host.Disk().Path("hostlayer/var/var/lib/app/model"), host.Disk().Path(fmt.Sprint("held", held))))
	}
	hold()
	check("a state file", "apply", build("2", 2))
	for i := range 50 {
		host.Root.Write(fmt.Sprintf("/etc/local/%d", i), string(rig.Noise(3, 30_000)))
	}
	check("one file, with local changes", "apply", build("3", 2))
	host.Root.Write("/var/lib/app/model", string(rig.Noise(4, 2<<20)))
	hold()
	check("forced over a changed state file", "apply", build("4", 2), "--force")
}
