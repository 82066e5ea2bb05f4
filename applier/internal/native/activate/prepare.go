// Package activate turns a deployment into a mounted root filesystem. Init uses
// it, so it stays clear of the containers libraries.
package activate

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Names in a deployment's directory.
const (
	// skeletonDir is the highest layer: the root's mode, and mount points that the image lacks.
	skeletonDir = "top"
	// workDir is the scratch space of the overlay on /etc.
	workDir = "work"
	// stageDir is where init mounts the root before it pivots.
	stageDir = "root"
	// spareFile holds an inode for recording a boot on a full disk.
	spareFile = "spare"
	trialDir  = "trial"
)

// APIDirs returns the mount points that an initramfs hands over.
func APIDirs() []string { return []string{"/dev", "/proc", "/sys", "/run"} }

// Stage returns an empty directory on which d can be mounted, even on a full disk.
func Stage(root *sysroot.Root, d *sysroot.Deployment) string {
	return root.DeploymentPath(d.Number, stageDir)
}

// Prepare makes all that mounting d needs, so that a boot creates nothing. It
// is safe to repeat, and leaves syncing to the caller.
func Prepare(root *sysroot.Root, d *sysroot.Deployment) error {
	image := layerfs.Image(root, d)
	if node, err := tree.Lookup(image, "/etc"); node.Type != layers.TypeDir {
		return cmp.Or(err, errdefs.Errorf(errdefs.BadInput, "the image has no directory /etc: build it on the image of a whole system"))
	}
	state, err := layerfs.StateDirs(image)
	if err = cmp.Or(err, makeHome(root)); err != nil {
		return err
	}
	for _, dir := range []string{sysroot.LinksDir, skeletonDir, workDir, stageDir} {
		if err := makeDir(root.DeploymentPath(d.Number, dir), 0o755); err != nil {
			return err
		}
	}
	if err := root.LinkLayers(d); err != nil {
		return err
	}
	if err := makeSkeleton(image, state, root.DeploymentPath(d.Number, skeletonDir)); err != nil {
		return err
	}
	if _, err := coverUsr(root, d, image); err != nil {
		return err
	}
	if err := makeStateDirs(root, image, state); err != nil {
		return err
	}
	return os.WriteFile(root.DeploymentPath(d.Number, spareFile), nil, 0o600)
}

// makeHome closes hostlayer's directory to all but root. Every user sees it
// below /sysroot, and old layers hold old secrets and unpatched setuid programs.
func makeHome(root *sysroot.Root) error { return makeDir(root.Path(), 0o700) }

func makeSkeleton(image *layerfs.Stack, state []string, skeleton string) error {
	for _, dir := range slices.Concat(APIDirs(), []string{"/sysroot", "/boot", "/tmp"}, state) {
		node, err := tree.Lookup(image, dir)
		if err != nil {
			return err
		}
		// A link at /sysroot would lead our mount out of the target.
		if node.Exists() && (node.Type == layers.TypeDir || dir == "/tmp") {
			continue
		}
		if err := makeDir(skeleton+dir, defaultMode(dir)); err != nil {
			return err
		}
	}
	return nil
}

// makeStateDirs adds the state directories that the host does not have yet, empty.
func makeStateDirs(root *sysroot.Root, image *layerfs.Stack, state []string) error {
	for _, dir := range state {
		place := root.StatePath(dir)
		if _, err := os.Lstat(place); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		// Made aside, or a crash could leave it with the wrong mode for good.
		temp := place + ".new"
		model, err := image.Locate(dir)
		if err = cmp.Or(tree.IgnoreMissing(err), makeDir(temp, defaultMode(dir))); err == nil && model != "" {
			err = clone.Metadata(model, temp)
		}
		if err == nil {
			err = os.Rename(temp, place)
		}
		if err != nil {
			return fmt.Errorf("make the host's %s: %w", dir, err)
		}
	}
	return nil
}

func defaultMode(dir string) fs.FileMode {
	switch dir {
	case "/root":
		return 0o700
	case "/tmp":
		return 0o777 | fs.ModeSticky
	}
	return 0o755
}

// makeDir sets the mode whatever the umask is.
func makeDir(dir string, mode fs.FileMode) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.Chmod(dir, mode)
}

// Missing lists what Prepare or Seed has made for d, and is gone or has changed. Restore makes it again.
func Missing(root *sysroot.Root, d *sysroot.Deployment) (paths []string) {
	for i, layer := range d.Layers {
		link := root.DeploymentPath(d.Number, sysroot.LayerLink(i))
		if target, _ := os.Readlink(link); target != layer.LinkTarget() {
			paths = append(paths, link)
		}
	}
	image := layerfs.Image(root, d)
	state, _ := layerfs.StateDirs(image)
	var dirs []string
	for _, dir := range []string{skeletonDir, workDir, stageDir} {
		dirs = append(dirs, root.DeploymentPath(d.Number, dir))
	}
	for _, dir := range slices.Concat(APIDirs(), []string{"/sysroot", "/boot"}, state) {
		if node, err := tree.Lookup(image, dir); err == nil && node.Type != layers.TypeDir {
			dirs = append(dirs, root.DeploymentPath(d.Number, skeletonDir, dir))
		}
	}
	for _, dir := range APIDirs() {
		dirs = append(dirs, root.Dir+dir)
	}
	for _, dir := range state {
		dirs = append(dirs, root.StatePath(dir))
	}
	for _, dir := range dirs {
		if _, err := os.Lstat(dir); err != nil {
			paths = append(paths, dir)
		}
	}
	if !hasRelease(root) {
		paths = append(paths, root.Dir+"/etc/os-release")
	}
	return paths
}

// Restore is Prepare for a deployment that may be mounted.
func Restore(root *sysroot.Root, d *sysroot.Deployment) error {
	if err := Prepare(root, d); err != nil {
		return err
	}
	return makeBootable(root, layerfs.Image(root, d))
}
