package rig

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

// Noise returns bytes that do not compress, the same for the same seed.
func Noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// Names lists a directory. One that is missing is empty.
func (r Tree) Names(dir string) []string {
	entries, _ := os.ReadDir(r.Path(dir))
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

var tries = regexp.MustCompile(`\+[1-9]-\d+\.conf$`)

// UseUpTries does to the counted entries what a boot loader does to those that never come up.
func (h *Host) UseUpTries() (found bool) {
	h.t.Helper()
	dir := h.Disk().Path("boot/loader/entries")
	for _, name := range h.Disk().Names("boot/loader/entries") {
		if tries.MatchString(name) {
			stem, _, _ := strings.Cut(name, "+")
			testkit.Must(h.t, os.Rename(filepath.Join(dir, name), filepath.Join(dir, stem+"+0-3.conf")))
			found = true
		}
	}
	return found
}

// Ext4 mounts a new filesystem with blocks of 4 KiB, on a loop device.
func Ext4(t testing.TB, size string) string {
	t.Helper()
	testkit.NeedRealRoot(t)
	file := filepath.Join(t.TempDir(), "disk")
	testkit.Run(t, testkit.NeedProgram(t, "mkfs.ext4"), "-q", "-b", "4096", "-i", "8192", "-m", "0", file, size).Want(t, 0)
	dir := testkit.Scratch(t)
	testkit.Run(t, "mount", "-t", "ext4", "-o", "loop,noinit_itable", file, dir).Want(t, 0)
	return dir
}

// Used returns what is taken on the tree's filesystem.
func (r Tree) Used() layers.Usage {
	var stat unix.Statfs_t
	if err := unix.Statfs(r.Dir, &stat); err != nil {
		r.t.Errorf("statfs %s: %v", r.Dir, err)
	}
	return layers.Usage{Bytes: int64(stat.Blocks-stat.Bfree) * stat.Bsize, Inodes: int64(stat.Files - stat.Ffree)}
}

// Staging is what `install --json` and `apply --json` print.
type Staging struct {
	Outcome string
	Plan    struct {
		Layers, Missing int
		Download        int64
		Space           []struct {
			Dir    string
			Needed layers.Usage
		}
	}
}
