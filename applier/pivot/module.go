package pivot

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// loadFilesystem loads a filesystem's module and those that it asks for later,
// if the kernel lacks it. No overlay can join the layers yet, so modprobe runs
// inside its own layer. Any deployment's will do, and the newest is tried first.
func (h *boot) loadFilesystem(name string, more ...string) error {
	if known, _ := os.ReadFile("/proc/filesystems"); bytes.Contains(known, []byte("\t"+name+"\n")) && len(more) == 0 {
		return nil
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return os.NewSyscallError("uname", err)
	}
	release := unix.ByteSliceToString(system.Release[:])
	failure := fmt.Errorf("no deployment has both modprobe and the modules of kernel %s", release)
	numbers, _ := h.root.DeploymentNumbers()
	for _, n := range slices.Backward(numbers) {
		d, err := h.root.Deployment(n)
		if err != nil {
			continue
		}
		image := layerfs.Image(h.root, d)
		modules, _, _ := tree.Stat(image, "/lib/modules/"+release)
		modprobe, _, _ := tree.Stat(image, "/sbin/modprobe")
		for _, from := range holding(h.root.LayerDirs(d), modules+"/modules.dep") {
			for _, dir := range holding(h.root.LayerDirs(d), modprobe) {
				failure = withModules(from, dir, path.Dir(modules), func() error {
					return runModprobe(dir, modprobe, append([]string{name}, more...))
				})
				if failure == nil {
					return nil
				}
			}
		}
	}
	return fmt.Errorf("load the module %s: %w", name, failure)
}

// holding returns the layers that have name, the topmost first.
func holding(layers []string, name string) (found []string) {
	for _, dir := range slices.Backward(layers) {
		if exists(dir + name) {
			found = append(found, dir)
		}
	}
	return found
}

// withModules lends one layer's modules to another while run runs. A kernel from
// kernelType is in a layer above that of modprobe.
func withModules(from, to, modules string, run func() error) error {
	if from != to {
		if err := unix.Mount(from+modules, to+modules, "", unix.MS_BIND, ""); err != nil {
			return &os.PathError{Op: "mount the modules at", Path: to + modules, Err: err}
		}
		defer unix.Unmount(to+modules, unix.MNT_DETACH) //nolint:errcheck // an overlay ignores mounts inside its layers
	}
	return run()
}

func runModprobe(layer, program string, modules []string) error {
	process, err := os.StartProcess(program, append([]string{"modprobe", "--all", "--quiet"}, modules...), &os.ProcAttr{
		Dir:   "/",
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr},
		Sys:   &syscall.SysProcAttr{Chroot: layer},
	})
	if err != nil {
		return err
	}
	state, err := process.Wait()
	if err == nil && !state.Success() {
		err = errors.New("modprobe: " + state.String())
	}
	return err
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}
