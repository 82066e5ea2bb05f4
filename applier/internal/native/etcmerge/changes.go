package etcmerge

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// caches describe the image that they were made on. Systemd makes them again.
var caches = []string{"/etc/.updated", "/etc/.pwd.lock", "/etc/ld.so.cache", "/etc/udev/hwdb.bin"}

// LeftBehind returns the sorted paths of the local changes in d's /etc, deletions
// included, that the /etc of older does not have. Caches and the machine ID are left out.
func LeftBehind(root *sysroot.Root, d, older *sysroot.Deployment) ([]string, error) {
	host := layerfs.Host(root, d)
	img, err := readImage(layerfs.Image(root, d), host)
	if err != nil {
		return nil, err
	}
	local, err := compare(img, host, layerfs.Upper(root, d))
	if err != nil {
		return nil, err
	}
	paths := slices.AppendSeq(local.changed, maps.Keys(local.deleted))
	slices.Sort(paths)
	then := &image{Stack: layerfs.Host(root, older)}
	return slices.DeleteFunc(paths, func(name string) bool {
		if _, there := then.Lstat(name); !there {
			return local.deleted[name]
		}
		equal, err := same(host, then, name)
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
func compare(img *image, host *layerfs.Stack, upper string) (*difference, error) {
	c := comparison{image: img, host: host, upper: upper, difference: difference{deleted: map[string]bool{}}}
	if _, err := os.Lstat(upper); errors.Is(err, fs.ErrNotExist) {
		return &c.difference, nil
	}
	err := c.visit("/etc")
	return &c.difference, errors.Join(err, img.Err(), host.Err())
}

type comparison struct {
	difference
	image *image
	host  *layerfs.Stack
	upper string
}

func (c *comparison) visit(name string) error {
	// The last is what a restore that was cut off leaves.
	if name == machineID || slices.Contains(caches, name) || path.Base(name) == durable.TempSuffix {
		return nil
	}
	node, ok := c.host.Lstat(name)
	if !ok {
		if _, had := c.image.Lstat(name); had {
			c.deleted[name] = true
			tree.Walk(c.image, name, func(below string, _ tree.Node) { c.deleted[below] = true })
		}
		return nil
	}
	equal, err := same(c.host, c.image, name)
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
	entries, err := os.ReadDir(inUpper(c.upper, dir))
	var names []string
	for _, entry := range entries {
		// A socket is of no use once its server is gone.
		if entry.Type() != fs.ModeSocket {
			names = append(names, entry.Name())
		}
	}
	if len(c.host.Sources(dir)) == 1 {
		// A replaced directory hides the image's entries without a whiteout for each.
		names = append(names, c.image.List(dir)...)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func inUpper(upper, name string) string { return upper + name[len("/etc"):] }

// same reports whether both trees have the same thing at name. Times do not
// count, nor does what a directory holds.
func same(a *layerfs.Stack, b *image, name string) (bool, error) {
	x, inA := a.Lstat(name)
	y, inB := b.Lstat(name)
	for _, xattrs := range []map[string]string{x.Xattrs, y.Xattrs} {
		maps.DeleteFunc(xattrs, func(name, _ string) bool { return clone.IsLabel(name) })
	}
	if !inA || !inB || x.Type != y.Type || x.Mode != y.Mode || x.UID != y.UID || x.GID != y.GID ||
		x.Size != y.Size || x.Target != y.Target || !maps.Equal(x.Xattrs, y.Xattrs) {
		return false, nil
	}
	switch x.Type {
	case layers.TypeFile:
		sumA, errA := safefs.Sum(a, name)
		sumB, errB := safefs.Sum(b, name)
		return sumA == sumB, errors.Join(errA, errB)
	case tree.TypeOther:
		statA, errA := status(a, name)
		statB, errB := status(b.Stack, name)
		return statA.Mode == statB.Mode && statA.Rdev == statB.Rdev, errors.Join(errA, errB)
	}
	return true, nil
}

func status(stack *layerfs.Stack, name string) (unix.Stat_t, error) {
	var stat unix.Stat_t
	file, _ := stack.Locate(name)
	err := unix.Lstat(file, &stat)
	return stat, os.NewSyscallError("lstat "+name, err)
}
