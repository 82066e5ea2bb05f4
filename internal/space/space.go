// Package space checks, before the first write, that each filesystem has room.
package space

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	units "github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	reservePercent = 3
	maxReserve     = 1 << 30
)

// Need is an amount that will be written below Dir, which need not exist yet.
type Need struct {
	Dir string
	layers.Usage
}

// Filesystem is the sum of the needs on one filesystem, beside what it has.
type Filesystem struct {
	// Dir is the first directory asked for on it.
	Dir     string       `json:"dir"`
	Needed  layers.Usage `json:"needed"`
	Reserve int64        `json:"reserve"`
	// FreeBytes is nil where the filesystem cannot report its space.
	FreeBytes *int64 `json:"freeBytes"`
	// FreeInodes is nil where it has no fixed number, as FAT and btrfs.
	FreeInodes *int64 `json:"freeInodes"`
}

// Plan lists the filesystems that an operation will write to.
type Plan []Filesystem

// Measure sums needs by filesystem. A nil minFree means the default reserve: 3%
// of the filesystem, at most 1 GiB. A need of nothing is left out.
func Measure(needs []Need, minFree *int64) Plan {
	var plan Plan
	byDevice := map[uint64]int{}
	for _, need := range needs {
		if need.Usage == (layers.Usage{}) {
			continue
		}
		dir, device, found := nearest(need.Dir)
		i, seen := byDevice[device]
		if !seen || !found {
			i = len(plan)
			byDevice[device] = i
			plan = append(plan, probe(dir, minFree))
			plan[i].Dir = need.Dir
		}
		plan[i].Needed = plan[i].Needed.Plus(need.Usage)
	}
	return plan
}

// nearest returns the closest directory at or above dir that exists.
func nearest(dir string) (string, uint64, bool) {
	for {
		var stat unix.Stat_t
		if unix.Stat(dir, &stat) == nil {
			return dir, stat.Dev, true
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			return dir, 0, false
		}
		dir = parent
	}
}

func probe(dir string, minFree *int64) Filesystem {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil || stat.Blocks == 0 {
		return Filesystem{}
	}
	unit := stat.Frsize
	if unit == 0 {
		unit = stat.Bsize
	}
	fs := Filesystem{
		FreeBytes: new(int64(stat.Bavail) * unit),
		Reserve:   min(int64(stat.Blocks)*unit/100*reservePercent, maxReserve),
	}
	if minFree != nil {
		fs.Reserve = *minFree
	}
	if stat.Files != 0 {
		fs.FreeInodes = new(int64(stat.Ffree))
	}
	return fs
}

// InodeBytes returns what an inode takes from the free bytes of dir's filesystem.
// Ext4 and tmpfs count theirs apart; others, as XFS, make them on demand.
func InodeBytes(dir string) int64 {
	var stat unix.Statfs_t
	if dir, _, _ = nearest(dir); unix.Statfs(dir, &stat) == nil && (stat.Type == unix.EXT4_SUPER_MAGIC || stat.Type == unix.TMPFS_MAGIC) {
		return 0
	}
	return 512
}

// shortfall returns what the filesystem lacks. An unknown one lacks nothing.
func (f Filesystem) shortfall() layers.Usage {
	var short layers.Usage
	if f.FreeBytes != nil {
		short.Bytes = max(0, f.Needed.Bytes+f.Reserve-*f.FreeBytes)
	}
	if f.FreeInodes != nil {
		short.Inodes = max(0, f.Needed.Inodes-*f.FreeInodes)
	}
	return short
}

// String gives the needed and free figures in one line.
func (f Filesystem) String() string {
	needed := fmt.Sprintf("%s: needed %s and %d inodes", f.Dir, Format(f.Needed.Bytes), f.Needed.Inodes)
	if f.FreeBytes == nil {
		return needed + "; free space is unknown, since the filesystem does not report it"
	}
	line := fmt.Sprintf("%s, plus a reserve of %s; free %s", needed, Format(f.Reserve), Format(*f.FreeBytes))
	if f.FreeInodes != nil {
		line += fmt.Sprintf(" and %d inodes", *f.FreeInodes)
	}
	short := f.shortfall()
	if short.Bytes > 0 {
		line += "; short by " + Format(short.Bytes)
	}
	if short.Inodes > 0 {
		line += fmt.Sprintf("; short by %d inodes", short.Inodes)
	}
	return line
}

// Unknown returns the filesystems that cannot report. Each deserves a warning.
func (p Plan) Unknown() []Filesystem {
	var unknown []Filesystem
	for _, fs := range p {
		if fs.FreeBytes == nil {
			unknown = append(unknown, fs)
		}
	}
	return unknown
}

// Err names every filesystem that is too small, with errdefs.NoSpace. The caller adds the fix.
func (p Plan) Err() error {
	var lines []string
	for _, fs := range p {
		if fs.shortfall() != (layers.Usage{}) {
			lines = append(lines, "not enough space in "+fs.String())
		}
	}
	if lines == nil {
		return nil
	}
	return errdefs.With(errdefs.NoSpace, errors.New(strings.Join(lines, "\n")))
}

// Format writes a number of bytes for people.
func Format(bytes int64) string {
	return units.CustomSize("%.4g %s", float64(bytes), 1024, []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"})
}
