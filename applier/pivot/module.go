package pivot

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/overlay"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// loadFilesystem loads a filesystem's module and those that it asks for later,
// if the kernel lacks it. No overlay can join the layers yet, so modprobe runs
// inside a layer that has the modules. Any deployment's will do, and the newest is tried first.
func (h *host) loadFilesystem(name string, more ...string) error {
	if known, _ := os.ReadFile("/proc/filesystems"); bytes.Contains(known, []byte("\t"+name+"\n")) && len(more) == 0 {
		return nil
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return os.NewSyscallError("uname", err)
	}
	release := unix.ByteSliceToString(system.Release[:])
	failure := fmt.Errorf("no layer has both modprobe and the modules of kernel %s", release)
	numbers, _ := h.root.DeploymentNumbers()
	for _, n := range slices.Backward(numbers) {
		d, err := h.root.Deployment(n)
		if err != nil {
			continue
		}
		image := overlay.Image(h.root, d)
		modules, _, _ := tree.Stat(image, "/lib/modules/"+release)
		modprobe, _, _ := tree.Stat(image, "/sbin/modprobe")
		for _, dir := range slices.Backward(h.root.LayerDirs(d)) {
			if !exists(dir+modules+"/modules.dep") || !exists(dir+modprobe) {
				continue
			}
			if failure = runModprobe(dir, modprobe, append([]string{name}, more...)); failure == nil {
				return nil
			}
		}
	}
	return fmt.Errorf("load the module %s: %w", name, failure)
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
