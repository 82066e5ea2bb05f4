// Package treetest makes a tree's reads fail, for tests.
package treetest

import (
	"errors"
	"io/fs"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tree"
)

// Fault fails one read with EIO, in all the trees that it wraps.
type Fault struct {
	skip int
	hit  error
}

// Wrap returns fsys with the fault.
func (f *Fault) Wrap(fsys tree.FS) tree.FS { return failing{fsys, f} }

// Hit reports whether a read has failed.
func (f *Fault) Hit() bool { return f.hit != nil }

// EachRead calls run once for each read that it makes, with that read failing,
// and then once with none. Every failure must come back from run.
func EachRead(t *testing.T, run func(*Fault) error) {
	t.Helper()
	for n := 0; ; n++ {
		f := &Fault{skip: n}
		err := run(f)
		if !f.Hit() {
			if err != nil || n == 0 {
				t.Fatalf("with no fault, after %d reads: %v", n, err)
			}
			return
		}
		if !errors.Is(err, syscall.EIO) {
			t.Fatalf("%v was lost: got %v", f.hit, err)
		}
	}
}

func (f *Fault) next(op, name string) error {
	if f.skip--; f.skip != -1 {
		return nil
	}
	f.hit = &fs.PathError{Op: op, Path: name, Err: syscall.EIO}
	return f.hit
}

type failing struct {
	fsys tree.FS
	*Fault
}

func (f failing) Lstat(name string) (tree.Node, error) {
	if err := f.next("lstat", name); err != nil {
		return tree.Node{}, err
	}
	return f.fsys.Lstat(name)
}

func (f failing) List(dir string) ([]string, error) {
	if err := f.next("list", dir); err != nil {
		return nil, err
	}
	return f.fsys.List(dir)
}

func (f failing) ReadFile(name string) ([]byte, error) {
	if err := f.next("read", name); err != nil {
		return nil, err
	}
	return f.fsys.ReadFile(name)
}
