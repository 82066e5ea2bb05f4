// Package writable mounts an overlay on each directory that an image declares
// writable. The upper directories are machine state, which all deployments share.
package writable

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	// home has upper/ and work/, each with a directory at its own path.
	home   = "/var/lib/hostlayer/writable"
	source = "hostlayer-writable"
)

// Mount makes the directories writable in the root that is mounted at top, whose
// /var must be the host's final one. It is safe to repeat.
func Mount(top string, contents *layers.Contents, log *notice.Log) error {
	top, err := filepath.Abs(top)
	if err == nil {
		top, err = filepath.EvalSymlinks(top)
	}
	if err != nil {
		return err
	}
	var failures []error
	for _, dir := range contents.Summary.Writable {
		o := overlay{root: safefs.Dir(top), upper: safefs.Dir(path.Join(top, home, "upper")), dir: dir, log: log}
		if err := o.mount(contents.Managed()); err != nil {
			failures = append(failures, fmt.Errorf("make %s writable: %w", dir, err))
		}
	}
	return errors.Join(failures...)
}

type overlay struct {
	root, upper safefs.Dir
	dir         string
	log         *notice.Log
}

func (o overlay) path(names ...string) string { return path.Join(string(o.root), path.Join(names...)) }

func (o overlay) mount(managed []layers.Managed) error {
	place := o.path(o.dir)
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(place))
	if err != nil || slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return m.Source == source }) {
		return err
	}
	if i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint != place }); i >= 0 {
		return fmt.Errorf("that would hide the mount at %s: declare a directory beside it", mounts[i].Mountpoint)
	}
	if err := o.makeDirs(); err != nil {
		return err
	}
	for _, m := range managed {
		if tree.Within(m.Path, o.dir) {
			if err := o.uncover(m); err != nil {
				return err
			}
		}
	}
	options := activate.OverlayOptions()
	for _, part := range [][2]string{{"lowerdir", place}, {"upperdir", o.path(home, "upper", o.dir)}, {"workdir", o.path(home, "work", o.dir)}} {
		// A descriptor needs none of the quoting that a comma or colon in a path would.
		dir, err := os.Open(part[1])
		if err != nil {
			return err
		}
		defer func() { _ = dir.Close() }()
		options += fmt.Sprintf(",%s=/proc/self/fd/%d", part[0], dir.Fd())
	}
	return os.NewSyscallError("mount an overlay", unix.Mount(source, place, "overlay", 0, options))
}

// makeDirs gives the upper directory and its parents the owners and modes of
// those in the root, since a later image may declare one of the parents.
func (o overlay) makeDirs() error {
	if err := backup.MakeHome(o.path("/var")); err != nil {
		return err
	}
	closed := tree.Node{Type: layers.TypeDir, Mode: 0o700}
	for _, dir := range []string{home, home + "/upper", home + "/work"} {
		if _, err := o.ensure(dir, closed); err != nil {
			return err
		}
	}
	for _, dir := range steps("/", o.dir) {
		// One in /etc may have been deleted.
		model, err := o.ensure(dir, tree.Node{Type: layers.TypeDir, Mode: 0o755})
		if err != nil {
			return err
		}
		_, errUpper := o.ensure(home+"/upper"+dir, model)
		_, errWork := o.ensure(home+"/work"+dir, closed)
		if err := cmp.Or(errUpper, errWork); err != nil {
			return err
		}
	}
	return nil
}

// ensure returns the directory at name, which it makes like model if it is missing.
func (o overlay) ensure(name string, model tree.Node) (tree.Node, error) {
	node, err := tree.Lookup(o.root, name)
	switch {
	case err != nil || node.Type == layers.TypeDir:
		return node, err
	case node.Exists():
		return node, fmt.Errorf("%s is no directory: remove it", name)
	}
	return model, o.root.Put(name, model, nil)
}

// uncover lets a config have the last word on its path, as elsewhere on a host:
// what the upper directory has there, or in the way, is saved and removed.
func (o overlay) uncover(m layers.Managed) error {
	for _, name := range steps(path.Dir(o.dir), m.Path) {
		have, err := tree.Lookup(o.upper, name)
		if err != nil || !have.Exists() {
			return err
		}
		if have.Type != layers.TypeDir || name == m.Path && m.Type != layers.TypeDir {
			saved, err := backup.Keep(o.path("/var"), name, o.upper)
			if saved != "" {
				o.log.Infof("%s is the image's again; the local one is saved as %s", name, saved)
			}
			if err != nil {
				return err
			}
			return o.upper.RemoveAll(name)
		}
		// A directory that was deleted and made again hides the image's.
		_ = unix.Lremovexattr(string(o.upper)+name, "trusted.overlay.opaque")
		_ = unix.Lremovexattr(string(o.upper)+name, "user.overlay.opaque")
	}
	declared, err := o.root.Stat(m.Path)
	if err != nil {
		return err
	}
	return o.upper.Put(m.Path, declared, nil)
}

// steps returns the paths that lead down from the directory top to name, which is the last.
func steps(top, name string) (names []string) {
	for ; len(name) > len(top); name = path.Dir(name) {
		names = append(names, name)
	}
	slices.Reverse(names)
	return names
}
