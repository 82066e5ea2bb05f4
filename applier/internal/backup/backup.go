// Package backup keeps the local copies that an image replaces, under
// /var/lib/hostlayer/saved. A copy has its original's path there, owner and
// mode; where that name is taken by something else, ".1", ".2" and so on is added.
package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Dir is where a host sees the copies. Only root may enter it.
const Dir = "/var" + inVar

const (
	inVar      = "/lib/hostlayer/saved"
	unfinished = inVar + "/.unfinished"
)

// Keep copies what from has at name, a directory with all that it holds, and
// returns the copy's path as the host sees it. varDir is where the host's /var
// is. An equal copy is not made twice, and no other is overwritten. The path is
// empty if there is nothing to keep: no node, or a device, FIFO or socket.
func Keep(varDir, name string, from tree.FS) (string, error) {
	node, err := tree.Lookup(from, name)
	if !node.Exists() || node.Type == tree.TypeOther {
		return "", err
	}
	store := safefs.Dir(varDir)
	place, done, err := placeFor(store, name, func(place string) bool { return equal(store, place, from, name) })
	if err == nil && !done {
		err = copyWhole(store, place, from, name, node)
	}
	if err != nil {
		return "", fmt.Errorf("save the local %s: %w", name, err)
	}
	return "/var" + place, nil
}

// Move is Keep by one rename, for a directory of any size. It fails across mounts.
func Move(varDir, name string, from safefs.Dir) (string, error) {
	store := safefs.Dir(varDir)
	place, _, err := placeFor(store, name, func(string) bool { return false })
	if err == nil {
		err = from.Move(name, store, place)
	}
	if err != nil {
		return "", fmt.Errorf("save the local %s: %w", name, err)
	}
	return "/var" + place, nil
}

// MakeHome makes /var/lib/hostlayer and its parents.
func MakeHome(varDir string) error {
	if err := os.MkdirAll(varDir, 0o755); err != nil {
		return err
	}
	store := safefs.Dir(varDir)
	for _, parent := range []string{"/lib", path.Dir(inVar)} {
		_, err := store.Lstat(parent)
		if errors.Is(err, fs.ErrNotExist) {
			err = store.Put(parent, safefs.Own(layers.TypeDir, 0o755), nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Prepare makes Dir and its parents.
func Prepare(varDir string) error {
	if err := MakeHome(varDir); err != nil {
		return err
	}
	store := safefs.Dir(varDir)
	if node, err := tree.Lookup(store, inVar); err != nil || node.Exists() && (node.Type != layers.TypeDir || node.Mode == 0o700) {
		return err
	}
	return store.Put(inVar, safefs.Own(layers.TypeDir, 0o700), nil)
}

// placeFor makes the parents of name's copy, and returns a place that is free or holds it already.
func placeFor(store safefs.Dir, name string, holds func(place string) bool) (place string, taken bool, err error) {
	if err := Prepare(string(store)); err != nil {
		return "", false, err
	}
	isDir := func(place string) bool {
		node, _ := store.Lstat(place)
		return node.Type == layers.TypeDir
	}
	place = inVar
	for part := range strings.FieldsFuncSeq(path.Dir(name), func(r rune) bool { return r == '/' }) {
		if place, taken, err = pick(store, place, part, isDir); err == nil && !taken {
			err = store.Put(place, safefs.Own(layers.TypeDir, 0o700), nil)
		}
		if err != nil {
			return "", false, err
		}
	}
	return pick(store, place, path.Base(name), holds)
}

// pick returns the first name for base in dir that is free or fits.
func pick(store safefs.Dir, dir, base string, fits func(place string) bool) (place string, taken bool, err error) {
	place = path.Join(dir, base)
	for n := 1; ; n++ {
		_, err := store.Stat(place)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return place, false, nil
		case err != nil:
			return "", false, err
		case fits(place):
			return place, true, nil
		}
		// A name has at most 255 bytes, the number included.
		place = fmt.Sprintf("%s/%s.%d", dir, base[:min(len(base), 240)], n)
	}
}

// copyWhole fills a directory beside its place, or a crash would leave a part that looks like all of it.
func copyWhole(store safefs.Dir, place string, from tree.FS, name string, node tree.Node) error {
	if node.Type != layers.TypeDir {
		return copyTree(store, place, from, name)
	}
	if err := store.RemoveAll(unfinished); err != nil {
		return err
	}
	if err := copyTree(store, unfinished, from, name); err != nil {
		return errors.Join(err, store.RemoveAll(unfinished))
	}
	return store.Move(unfinished, store, place)
}

func copyTree(store safefs.Dir, place string, from tree.FS, name string) error {
	node, err := tree.Lookup(from, name)
	if !node.Exists() || node.Type == tree.TypeOther {
		return err
	}
	if err := store.Copy(place, node, from, name); err != nil {
		return err
	}
	children, err := from.List(name)
	for _, child := range children {
		if err == nil {
			err = copyTree(store, path.Join(place, child), from, path.Join(name, child))
		}
	}
	return err
}

// equal is false for what cannot be read, so that the copy which follows reports it.
func equal(store safefs.Dir, place string, from tree.FS, name string) bool {
	kept, _ := store.Lstat(place)
	node, err := from.Lstat(name)
	switch {
	case err != nil:
		return false
	case node.Type == tree.TypeOther:
		return true
	case kept.Type != node.Type || kept.UID != node.UID || kept.GID != node.GID:
		return false
	case node.Type == layers.TypeSymlink:
		return kept.Target == node.Target
	case kept.Mode != node.Mode:
		return false
	case node.Type == layers.TypeDir:
		children, err := from.List(name)
		return err == nil && !slices.ContainsFunc(children, func(child string) bool {
			return !equal(store, path.Join(place, child), from, path.Join(name, child))
		})
	case kept.Size != node.Size:
		return false
	}
	a, errA := safefs.Sum(store, place)
	b, errB := safefs.Sum(from, name)
	return errA == nil && errB == nil && a == b
}
