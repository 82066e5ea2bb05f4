//go:build real

package real_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// growth returns how much more of a filesystem is in use after do, and at the highest meanwhile.
func growth(t *testing.T, disk rig.Tree, do func()) (final, peak layers.Usage) {
	t.Helper()
	testkit.Must(t, durable.SyncFS(disk.Dir))
	before := disk.Used()
	sample := func() {
		now := disk.Used()
		final = layers.Usage{Bytes: now.Bytes - before.Bytes, Inodes: now.Inodes - before.Inodes}
		peak = layers.Usage{Bytes: max(peak.Bytes, final.Bytes), Inodes: max(peak.Inodes, final.Inodes)}
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for tick := time.Tick(time.Millisecond); ; sample() {
			select {
			case <-stop:
				return
			case <-tick:
			}
		}
	}()
	func() {
		defer func() { close(stop); <-stopped }()
		do()
	}()
	testkit.Must(t, durable.SyncFS(disk.Dir))
	sample()
	return final, peak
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
		var planned layers.Usage
		final, peak := growth(t, host.Disk(), func() {
			// The boot partition is a folder of the root here, so the plan has one filesystem.
			planned = rig.Decode[rig.Staging](t, host.Pull(command, image, append(flags, "--json")...).Want(t, 0).Stdout).Plan.Space[0].Needed
			host.Boot()
		})
		t.Logf("%s: planned %d KiB and %d inodes; used %d KiB and %d inodes; at the peak %d KiB and %d inodes",
			what, planned.Bytes>>10, planned.Inodes, final.Bytes>>10, final.Inodes, peak.Bytes>>10, peak.Inodes)
		if planned.Bytes < peak.Bytes || planned.Inodes < peak.Inodes {
			t.Errorf("%s: the plan is below what was used", what)
		}
		// A sample may miss the peak, so the upper bound goes by what stays.
		if planned.Bytes > final.Bytes*115/100 || planned.Inodes > final.Inodes*115/100 {
			t.Errorf("%s: the plan is over 15%% above what was used", what)
		}
		// The next apply would collect garbage, and so hide some of its growth.
		host.Run("gc", "--rollback").Want(t, 0)
	}

	check("install", "install", build("1", 1))
	check("one file", "apply", build("2", 1))
	// A state file is written beside its old self. Held open, that one stays in the count.
	hold := func() {
		old, err := os.Open(host.Disk().Path("hostlayer/var/var/lib/app/model"))
		testkit.Must(t, err)
		t.Cleanup(func() { _ = old.Close() })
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
