package rig

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// Snapshot describes each path of a tree: type, mode, owner, bytes or target, and NoteXattr.
type Snapshot map[string]string

// NoteXattr is the xattr that tests set.
const NoteXattr = "user.note"

var held = regexp.MustCompile(`,\s*"held": true`)

// Snapshot describes the tree but for the directories in skip.
func (r Tree) Snapshot(skip ...string) Snapshot {
	r.t.Helper()
	found := Snapshot{}
	testkit.Must(r.t, filepath.Walk(r.Dir, func(file string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(file, r.Dir)
		if err != nil {
			return err
		}
		if slices.Contains(skip, name) {
			return fs.SkipDir
		}
		stat, _ := info.Sys().(*syscall.Stat_t)
		contents, _ := os.Readlink(file)
		if info.Mode().IsRegular() {
			contents = fmt.Sprintf("%d bytes %.6x", info.Size(), sha256.Sum256([]byte(r.Read(name))))
		}
		if path.Base(name) == "ids.json" {
			// Whether an ID is marked as held depends on the boots that came between.
			contents = strings.Join(strings.Fields(held.ReplaceAllString(r.Read(name), "")), "")
		}
		if path.Base(name) == "machine-id" {
			contents = fmt.Sprint(info.Size(), " bytes")
		}
		value := make([]byte, 64)
		size, _ := unix.Lgetxattr(file, NoteXattr, value)
		found[name] = fmt.Sprintf("%s %d:%d %s %s", info.Mode(), stat.Uid, stat.Gid, contents, value[:max(size, 0)])
		return nil
	}))
	return found
}

// Without leaves out the paths that match a pattern.
func (v Snapshot) Without(pattern *regexp.Regexp) Snapshot {
	rest := maps.Clone(v)
	maps.DeleteFunc(rest, func(name, _ string) bool { return pattern.MatchString(name) })
	return rest
}

// Want ends the test unless v equals want.
func (v Snapshot) Want(t testing.TB, what string, want Snapshot) {
	t.Helper()
	var lines []string
	for name := range maps.Keys(v) {
		if v[name] != want[name] {
			lines = append(lines, fmt.Sprintf("%s is %q, want %q", name, v[name], want[name]))
		}
	}
	for name := range maps.Keys(want) {
		if v[name] == "" {
			lines = append(lines, name+" is missing")
		}
	}
	if slices.Sort(lines); len(lines) > 0 {
		t.Fatalf("%s differs at %d paths:\n%s", what, len(lines), strings.Join(lines[:min(len(lines), 12)], "\n"))
	}
}

// Files returns the sorted paths of all but the directories.
func (v Snapshot) Files() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v)), func(name string) bool { return v[name][0] == 'd' })
}
