package rig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// Tree is a folder that stands for a root. Its checks let the test go on.
type Tree struct {
	t   testing.TB
	Dir string
}

// TreeAt returns the tree at dir.
func TreeAt(t testing.TB, dir string) Tree { return Tree{t, dir} }

// Path returns where name is on this machine.
func (r Tree) Path(name string) string { return filepath.Join(r.Dir, name) }

// Read returns a file's text.
func (r Tree) Read(name string) string {
	r.t.Helper()
	data, err := os.ReadFile(r.Path(name))
	testkit.Must(r.t, err)
	return string(data)
}

// Write writes a file and the directories above it.
func (r Tree) Write(name, contents string) {
	r.t.Helper()
	testkit.Must(r.t, os.MkdirAll(filepath.Dir(r.Path(name)), 0o755))
	testkit.Must(r.t, os.WriteFile(r.Path(name), []byte(contents), 0o644))
}

// Stat describes name, without following it.
func (r Tree) Stat(name string) fs.FileInfo {
	r.t.Helper()
	info, err := os.Lstat(r.Path(name))
	testkit.Must(r.t, err)
	return info
}

// WantFile checks a file's text.
func (r Tree) WantFile(name, want string) {
	r.t.Helper()
	if got, err := os.ReadFile(r.Path(name)); err != nil || string(got) != want {
		r.t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

// WantLink checks a symlink's text.
func (r Tree) WantLink(name, want string) {
	r.t.Helper()
	if got, err := os.Readlink(r.Path(name)); err != nil || got != want {
		r.t.Errorf("%s links to %q (%v), want %q", name, got, err, want)
	}
}

// WantAbsent checks that nothing is at name.
func (r Tree) WantAbsent(name string) {
	r.t.Helper()
	if _, err := os.Lstat(r.Path(name)); !errors.Is(err, fs.ErrNotExist) {
		r.t.Errorf("%s should be absent (%v)", name, err)
	}
}

// Listing names every path in the tree, with the sizes of files, for telling
// whether a command left anything behind.
func (r Tree) Listing() string {
	r.t.Helper()
	var out strings.Builder
	testkit.Must(r.t, filepath.Walk(r.Dir, func(name string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		out.WriteString(strings.TrimPrefix(name, r.Dir))
		if info.Mode().IsRegular() {
			fmt.Fprintf(&out, " %d", info.Size())
		}
		out.WriteString("\n")
		return nil
	}))
	return out.String()
}
