package pivot

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/tree"
)

// loadOverlay loads the overlay module, if the kernel lacks it. No overlay can
// join the layers yet, so modprobe runs inside a layer that has the modules.
func loadOverlay(image tree.FS, layerDirs []string) error {
	if known, _ := os.ReadFile("/proc/filesystems"); bytes.Contains(known, []byte("\toverlay\n")) {
		return nil
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return os.NewSyscallError("uname", err)
	}
	release := unix.ByteSliceToString(system.Release[:])
	modules, _, _ := tree.Stat(image, "/lib/modules/"+release)
	modprobe, _, _ := tree.Stat(image, "/sbin/modprobe")
	failure := fmt.Errorf("no layer has both modprobe and the modules of kernel %s: add the module `overlay` to the initramfs", release)
	for _, dir := range slices.Backward(layerDirs) {
		if !exists(dir+modules+"/modules.dep") || !exists(dir+modprobe) {
			continue
		}
		if failure = runModprobe(dir, modprobe); failure == nil {
			return nil
		}
	}
	return fmt.Errorf("load the module overlay: %w", failure)
}

func runModprobe(layer, program string) error {
	process, err := os.StartProcess(program, []string{"modprobe", "overlay"}, &os.ProcAttr{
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
