//go:build faults

package faults_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func TestHundredUpdatesLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	m := powerOn(t, blankDisks(t))
	// The history grows until it is full.
	used := func() layers.Usage {
		usage := m.Disk().Used()
		for _, name := range m.Disk().Names("hostlayer") {
			if strings.HasPrefix(name, "history.json") {
				usage.Bytes -= int64(len(m.Disk().Read("hostlayer/" + name)))
			}
		}
		return usage
	}
	var early layers.Usage
	for i := range 104 {
		// Each has a kernel of its own. The rest takes turns, since what a base gives /var is the host's to keep.
		kernel := []tarball.File{tarball.Regular("/usr/lib/modules/6.1.0/vmlinuz", 0o644, rig.Noise(byte(i), 40_000))}
		next := build(t, base(t, byte(i%2), kernel), fmt.Sprintf("%03d", i))
		if i == 0 {
			m.Run("install", next.ref).Want(t, 0)
		} else {
			m.Boot()
			m.Run("apply", next.ref).Want(t, 0)
		}
		if i == 5 {
			early = used()
		}
	}
	for _, dir := range []string{"hostlayer/deployments", "boot/loader/entries"} {
		if names := m.Disk().Names(dir); len(names) != 3 {
			t.Errorf("%s holds %q, want the booted, the staged and the rollback deployment", dir, names)
		}
	}
	if kernels, _ := filepath.Glob(m.Disk().Path("boot/hostlayer/kernel-*")); len(kernels) != 3 {
		t.Errorf("the kernels are %q, want 3", kernels)
	}
	if late := used(); late.Inodes != early.Inodes || late.Bytes > early.Bytes+16<<10 {
		t.Errorf("%+v was in use after 5 updates, and %+v at the end", early, late)
	}
	if moves := strings.Count(m.Run("history", "--json").Stdout, `"command"`); moves != 100 {
		t.Errorf("the history has %d moves, want the last 100", moves)
	}
}
