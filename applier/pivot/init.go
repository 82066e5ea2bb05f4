// Package pivot is the first process of a native boot. A stock initramfs starts
// it as /hostlayer/deployments/<n>/init, with the physical root as /.
package pivot

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/install/grow"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// The exit codes of hostlayer-init, for when it is not the first process.
const (
	exitFailure = 1
	exitUsage   = 2
)

// Init becomes the deployment's systemd. If it cannot, it says why and falls
// back to another deployment, or stops where there is none. It never returns.
func Init() {
	if os.Getpid() != 1 && len(os.Args) == 2 && os.Args[1] == nextRootArgument {
		os.Exit(nextRoot())
	}
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "hostlayer-init: error: this program only runs as the first process of a boot; to look at a deployment, use `hostlayer-applier mount`")
		os.Exit(exitUsage)
	}
	h := &boot{root: sysroot.Offline("/"), log: notice.New(console{})}
	h.fail(h.run())
}

// boot is the machine that is booting.
type boot struct {
	root     *sysroot.Root
	settings sysroot.Settings
	log      *notice.Log
	// number is the deployment's, or 0 while it is unknown.
	number int
}

// run returns only on an error.
func (h *boot) run() (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("hostlayer-init crashed: %v", cause)
		}
	}()
	if err := mountKernelFilesystems(); err != nil {
		return err
	}
	if h.number, err = deploymentOf(h.root, os.Args[0]); err != nil {
		// An initramfs may pass a name of its own.
		self, _ := os.Executable()
		if h.number, err = deploymentOf(h.root, self); err != nil {
			return err
		}
	}
	if err := preparePhysicalRoot(); err != nil {
		return err
	}
	if h.settings, err = h.root.Settings(); err != nil {
		h.log.Warnf("%v", err)
	}
	h.growRoot()
	d, err := h.root.Deployment(h.number)
	if err != nil {
		return err
	}
	h.log.Infof("booting deployment %d, %s", d.Number, d.Digest)
	systemd, err := findSystemd(layerfs.Image(h.root, d))
	if err != nil {
		return err
	}
	if err := h.loadFilesystem("overlay"); err != nil {
		// The kernel may yet load it by itself, and the mount says if not.
		h.log.Warnf("%v: add the module to the initramfs", err)
	}
	target := activate.Stage(h.root, d)
	if err := activate.Activate(h.root, d, target, h.log); err != nil {
		return err
	}
	if err := h.handOverMounts(layerfs.Host(h.root, d), target); err != nil {
		return err
	}
	h.keepHwdb(d)
	if err := switchRoot(target); err != nil {
		return err
	}
	h.root = sysroot.Offline("/sysroot")
	args := []string{systemd}
	if isOnTrial(h.root, h.number) {
		// A systemd that gives up would freeze, and start no health check.
		args = append(args, "--crash-reboot")
	}
	err = unix.Exec(systemd, append(args, os.Args[1:]...), os.Environ())
	return fmt.Errorf("start %s: %w", systemd, err)
}

// growRoot runs at every boot, so a disk that is enlarged later is used too.
func (h *boot) growRoot() {
	if value, _ := kargs.Lookup(h.settings.KernelArguments, sysroot.GrowArgument); value != "yes" {
		return
	}
	if grown, err := grow.Filesystem(h.root.Dir); err != nil {
		h.log.Warnf("the root filesystem keeps its size: %v", err)
	} else if grown {
		h.log.Infof("the root filesystem now reaches to the end of its disk")
	}
}

// deploymentOf returns the number in the path of a deployment's init.
func deploymentOf(root *sysroot.Root, program string) (int, error) {
	n, err := strconv.Atoi(path.Base(path.Dir(program)))
	if err != nil || n < 1 || path.Clean(program) != root.DeploymentPath(n, sysroot.InitFile) {
		return 0, fmt.Errorf("started as %q: the boot entry must say init=/hostlayer/deployments/NUMBER/init", program)
	}
	return n, nil
}

func findSystemd(image tree.FS) (string, error) {
	for _, name := range []string{"/usr/lib/systemd/systemd", "/lib/systemd/systemd"} {
		if _, node, err := tree.Stat(image, name); err != nil || node.Type == layers.TypeFile && node.Mode&0o111 != 0 {
			return name, err
		}
	}
	return "", errors.New("the image has no program /usr/lib/systemd/systemd: build it on a base that has systemd")
}
