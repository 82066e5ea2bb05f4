package etcmerge

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/longpath"
	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/derived"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// caches describe the image that they were made on. Systemd makes them again.
var caches = []string{"/etc/.updated", "/etc/.pwd.lock"}

// LeftBehind returns the sorted paths of the local changes in d's /etc, deletions
// included, that the /etc of older does not have. Caches and the machine ID are left out.
func LeftBehind(root *sysroot.Root, d, older *sysroot.Deployment) ([]string, error) {
	host, img, err := readHost(root, d)
	if err != nil {
		return nil, err
	}
	local, err := compare(img, host, layerfs.Upper(root, d))
	if err != nil {
		return nil, err
	}
	paths := slices.AppendSeq(local.changed, maps.Keys(local.deleted))
	slices.Sort(paths)
	then := &view{Stack: layerfs.Host(root, older)}
	// What cannot be read in the older one is listed, and does not stop a rollback.
	return slices.DeleteFunc(paths, func(name string) bool {
		if _, err := then.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			return local.deleted[name]
		}
		equal, err := same(&view{Stack: host.Stack}, then, name)
		return equal && err == nil
	}), nil
}

// difference is how a host's /etc differs from its image.
type difference struct {
	// changed holds added and altered paths, parents first.
	changed []string
	// deleted holds every path that is gone, also those below a deleted directory.
	deleted map[string]bool
	// touched holds files that the host has a copy of, equal to the image's.
	touched []string
}

// compare visits what the upper directory holds or hides, and no other part of the image.
func compare(img *image, host *view, upper string) (*difference, error) {
	c := comparison{image: img, host: host, upper: upper, difference: difference{deleted: map[string]bool{}}}
	if _, err := os.Lstat(upper); errors.Is(err, fs.ErrNotExist) {
		return &c.difference, nil
	}
	return &c.difference, c.visit("/etc")
}

type comparison struct {
	difference
	image *image
	host  *view
	upper string
}

func (c *comparison) visit(name string) error {
	// The last is what a restore that was cut off leaves.
	if name == machineID || slices.Contains(caches, name) || path.Base(name) == durable.TempSuffix {
		return nil
	}
	node, err := tree.Lookup(c.host, name)
	if (derived.Is(c.host, name) || !node.Exists() && derived.Is(c.image, name)) && !c.image.managed[name] {
		return err
	}
	if err != nil {
		return err
	}
	if !node.Exists() {
		if had, err := tree.Lookup(c.image, name); !had.Exists() {
			return err
		}
		c.deleted[name] = true
		return tree.Walk(c.image, name, func(below string, _ tree.Node) error {
			c.deleted[below] = true
			return nil
		})
	}
	equal, err := same(c.host, c.image.view, name)
	if equal && err == nil {
		// No image has such a flag, so it is a change of its own.
		file, _ := c.host.Locate(name)
		flags, _ := clone.FlagsOf(file)
		equal = !flags.Protected()
	}
	switch {
	case err != nil:
		return err
	case !equal:
		c.changed = append(c.changed, name)
	case node.Type != layers.TypeDir:
		c.touched = append(c.touched, name)
	}
	if node.Type != layers.TypeDir {
		return nil
	}
	children, err := c.children(name)
	for _, child := range children {
		if err == nil {
			err = c.visit(path.Join(name, child))
		}
	}
	return err
}

func (c *comparison) children(dir string) ([]string, error) {
	entries, err := longpath.Call(os.ReadDir, inUpper(c.upper, dir))
	var names []string
	for _, entry := range entries {
		// A socket is of no use once its server is gone.
		if entry.Type() != fs.ModeSocket {
			names = append(names, entry.Name())
		}
	}
	sources, errSources := c.host.Sources(dir)
	if err = cmp.Or(err, errSources); err == nil && len(sources) == 1 {
		// A replaced directory hides the image's entries without a whiteout for each.
		var hidden []string
		hidden, err = c.image.List(dir)
		names = append(names, hidden...)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func inUpper(upper, name string) string { return upper + name[len("/etc"):] }

// same reports whether both trees have the same thing at name. Times do not
// count, nor does what a directory holds.
func same(a, b *view, name string) (bool, error) {
	x, errA := tree.Lookup(a, name)
	y, errB := tree.Lookup(b, name)
	for _, xattrs := range []map[string]string{x.Xattrs, y.Xattrs} {
		maps.DeleteFunc(xattrs, func(name, _ string) bool { return clone.IsLabel(name) })
	}
	if !x.Exists() || x.Type != y.Type || x.Mode != y.Mode || x.UID != y.UID || x.GID != y.GID ||
		x.Size != y.Size || x.Target != y.Target || !maps.Equal(x.Xattrs, y.Xattrs) {
		return false, cmp.Or(errA, errB)
	}
	switch x.Type {
	case layers.TypeFile:
		sumA, errA := safefs.Sum(a, name)
		sumB, errB := safefs.Sum(b, name)
		return sumA == sumB, errors.Join(errA, errB)
	case tree.TypeOther:
		statA, errA := status(a.Stack, name)
		statB, errB := status(b.Stack, name)
		return statA.Mode == statB.Mode && statA.Rdev == statB.Rdev, errors.Join(errA, errB)
	}
	return true, nil
}

func status(stack *layerfs.Stack, name string) (unix.Stat_t, error) {
	var stat unix.Stat_t
	file, err := stack.Locate(name)
	file, done := longpath.Shorten(file)
	defer done()
	if err == nil {
		err = os.NewSyscallError("lstat "+name, unix.Lstat(file, &stat))
	}
	return stat, err
}

// LocalChanges returns how each path in d's /etc differs from the image. Caches and the machine ID are left out.
func LocalChanges(root *sysroot.Root, d *sysroot.Deployment) (map[string]disruption.Kind, error) {
	host, img, err := readHost(root, d)
	if err != nil {
		return nil, err
	}
	local, err := compare(img, host, layerfs.Upper(root, d))
	changes := map[string]disruption.Kind{}
	for name := range local.deleted {
		changes[name] = disruption.Removed
	}
	for _, name := range local.changed {
		changes[name] = disruption.Changed
		if _, err := img.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			changes[name] = disruption.Added
		}
	}
	return changes, err
}
