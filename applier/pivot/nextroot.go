package pivot

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
)

const (
	// nextRootArgument is how hostlayer-next-root.service runs this program.
	nextRootArgument = "next-root"
	// nextRootDir is where systemd looks for the root of a soft reboot.
	nextRootDir = "/run/nextroot"
)

// nextRoot does for a soft reboot what Init does for a boot. On a failure its
// unit makes that a real reboot.
func nextRoot() int {
	root, err := sysroot.Running("/")
	if err != nil {
		fmt.Fprintf(os.Stderr, "hostlayer-init: error: %v\n", err)
		return exitUsage
	}
	h := &boot{root: root, log: notice.New(console{})}
	if err := h.mountNextRoot(); err != nil {
		h.log.Infof("error: %v; a soft reboot will not do", err)
		return exitFailure
	}
	return 0
}

func (h *boot) mountNextRoot() (err error) {
	var next sysroot.NextRoot
	if err := host.ReadDocument(h.root.RunPath(sysroot.NextRootFile), &next); err != nil {
		return err
	}
	d, err := h.root.Deployment(next.Number)
	if err != nil {
		return err
	}
	if d.Digest != next.Digest {
		return fmt.Errorf("deployment %d is no longer %s", d.Number, next.Digest)
	}
	if h.settings, err = h.root.Settings(); err != nil {
		return err
	}
	h.log.Infof("soft reboot into deployment %d, %s", d.Number, d.Digest)
	image := layerfs.Image(h.root, d)
	systemd, err := findSystemd(image)
	if err != nil {
		return err
	}
	// Systemd would stay in the old root, without a word.
	_, inEtc, errEtc := tree.Stat(image, "/etc/os-release")
	if _, inUsr, err := tree.Stat(image, "/usr/lib/os-release"); !inEtc.Exists() && !inUsr.Exists() {
		return cmp.Or(errEtc, err, errors.New("the image has no os-release"))
	}
	if err := activate.Activate(h.root, d, nextRootDir, h.log); err != nil {
		return err
	}
	if err := tryProgram(nextRootDir, systemd, "--version"); err != nil {
		return err
	}
	// The new image may mount by itself what the old one left to us.
	units, _ := filepath.Glob(runtimeUnits + "/*.d/hostlayer.conf")
	for _, name := range append(units, runtimeUnits+"/boot.mount") {
		_ = os.Remove(name)
	}
	h.keepHwdb(d)
	return errors.Join(h.handOverMounts(layerfs.Host(h.root, d), nextRootDir), h.root.ForgetUserspace(), h.root.Expect(d))
}

// tryProgram finds a systemd that cannot start, which after a soft reboot would leave the host frozen.
func tryProgram(root string, args ...string) error {
	process, err := os.StartProcess(args[0], args, &os.ProcAttr{Dir: "/", Sys: &syscall.SysProcAttr{Chroot: root}, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		return err
	}
	state, err := process.Wait()
	if err == nil && !state.Success() {
		err = fmt.Errorf("%s does not run: %s", args[0], state)
	}
	return err
}
