package activate

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/hostlayer/hostlayer/applier/internal/native/basestate"
	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// SeedOptions says what kind of host Seed makes.
type SeedOptions struct {
	// Generic is for a disk that many machines start from. Each of them makes
	// its own machine ID at its first boot.
	Generic bool
}

// Seed makes the physical root of a new host from its first deployment. After
// a crash it starts over, and on a seeded host it does nothing.
func Seed(root *sysroot.Root, d *sysroot.Deployment, opts SeedOptions) error {
	if seeded, err := etcmerge.HasIdentity(root); seeded || err != nil {
		return err
	}
	image := layerfs.Image(root, d)
	state, err := layerfs.StateDirs(image)
	if err = cmp.Or(err, makeHome(root)); err != nil {
		return err
	}
	if err := makeStateDirs(root, image, state); err != nil {
		return err
	}
	if err := copyState(root, image, state); err != nil {
		return fmt.Errorf("copy the image's state directories: %w", err)
	}
	if err := makeBootable(root, image); err != nil {
		return err
	}
	if err := durable.SyncFS(root.Path()); err != nil {
		return err
	}
	return etcmerge.NewIdentity(root, opts.Generic)
}

func copyState(root *sysroot.Root, image *layerfs.Stack, state []string) error {
	var copier clone.Copier
	copyOne := func(name string, node tree.Node) error {
		from, err := image.Locate(name)
		if err != nil || basestate.Unshared(name, node) {
			return tree.IgnoreMissing(err)
		}
		return copier.Copy(from, root.StatePath(name))
	}
	for _, dir := range state {
		if err := cmp.Or(copyOne(dir, tree.Node{}), tree.Walk(image, dir, copyOne)); err != nil {
			return err
		}
	}
	return copier.Finish()
}

// makeBootable adds what a stock initramfs expects of a root before it starts
// init there: mount points, and an os-release.
func makeBootable(root *sysroot.Root, image *layerfs.Stack) error {
	for _, dir := range append(APIDirs(), "/etc") {
		if err := os.MkdirAll(root.Dir+dir, 0o755); err != nil {
			return err
		}
	}
	release := []byte("ID=linux\n")
	for _, name := range []string{"/usr/lib/os-release", "/etc/os-release"} {
		if data, err := tree.Read(image, name); err == nil {
			release = data
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// One that is there belongs to a system that shares the filesystem.
	if hasRelease(root) {
		return nil
	}
	return durable.WriteFile(root.Dir+"/etc/os-release", release, 0o644)
}

func hasRelease(root *sysroot.Root) bool {
	info, err := os.Lstat(root.Dir + "/etc/os-release")
	return !errors.Is(err, fs.ErrNotExist) && (err != nil || info.Size() > 0)
}
