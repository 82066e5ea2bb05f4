//go:build faults

package faults_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/hostlayer/hostlayer/layers"
)

func TestHundredUpdatesLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	m := powerOn(t, blankDisks(t))
	var early layers.Usage
	for i := range 101 {
		// Each has a kernel of its own.
		next := build(t, base(t, byte(i)), fmt.Sprintf("%03d", i))
		if i == 0 {
			m.Run("install", next.ref).Want(t, 0)
		} else {
			m.Boot()
			m.Run("apply", next.ref).Want(t, 0)
		}
		if i == 5 {
			early = m.Disk().Used()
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
	if late := m.Disk().Used(); late.Inodes != early.Inodes || late.Bytes > early.Bytes+16<<10 {
		t.Errorf("%+v was in use after 5 updates, and %+v after 100", early, late)
	}
}
