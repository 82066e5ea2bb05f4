// Package pivot is the first process of a native boot. A stock initramfs starts
// it as /hostlayer/deployments/<n>/init, with the physical root as /.
package pivot

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/overlay"
	"github.com/hostlayer/hostlayer/applier/internal/rootfs"
	"github.com/hostlayer/hostlayer/applier/internal/sysroot"
	"github.com/hostlayer/hostlayer/internal/exit"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// readingTime keeps a failure on the console before the reboot clears it.
const readingTime = 10 * time.Second

// Init becomes the deployment's systemd. If it cannot, it records why and
// reboots, so that boot counting falls back. It never returns.
func Init() {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "hostlayer-init: error: this program only runs as the first process of a boot; to look at a deployment, use `hostlayer-applier mount`")
		os.Exit(int(exit.BadInput))
	}
	b := &boot{root: sysroot.Offline("/"), log: notice.New(os.Stderr)}
	err := b.run()
	b.log.Infof("hostlayer-init: error: %v", err)
	if b.number > 0 {
		if err := b.root.SetFailure(b.number, err.Error()); err != nil {
			b.log.Warnf("the cause cannot be recorded: %v", err)
		}
	}
	b.log.Infof("hostlayer-init: rebooting in %v", readingTime)
	unix.Sync()
	time.Sleep(readingTime)
	// The kernel panics when its first process ends, and panic= reboots too.
	b.log.Infof("hostlayer-init: error: reboot: %v", unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
	os.Exit(int(exit.Failure))
}

type boot struct {
	root *sysroot.Root
	log  *notice.Log
	// number is the deployment's, or 0 while it is unknown.
	number int
}

// run returns only on an error.
func (b *boot) run() (err error) {
	if b.number, err = deploymentOf(b.root, os.Args[0]); err != nil {
		// An initramfs may pass a name of its own.
		self, _ := os.Executable()
		if b.number, err = deploymentOf(b.root, self); err != nil {
			return err
		}
	}
	if err := preparePhysicalRoot(); err != nil {
		return err
	}
	d, err := b.root.Deployment(b.number)
	if err != nil {
		return err
	}
	image := overlay.Image(b.root, d)
	systemd, err := findSystemd(image)
	if err != nil {
		return err
	}
	if err := loadOverlay(image, b.root.LayerDirs(d)); err != nil {
		// The kernel may yet load it by itself, and the mount says if not.
		b.log.Warnf("%v", err)
	}
	b.log.Infof("hostlayer-init: booting deployment %d, %s", d.Number, d.Digest)
	target := rootfs.Stage(b.root, d)
	if err := rootfs.Activate(b.root, d, target, b.log); err != nil {
		return err
	}
	if err := switchRoot(target); err != nil {
		return err
	}
	b.root = sysroot.Offline("/sysroot")
	err = unix.Exec(systemd, append([]string{systemd}, os.Args[1:]...), os.Environ())
	return fmt.Errorf("start %s: %w", systemd, err)
}

// deploymentOf returns the number in the path of a deployment's init.
func deploymentOf(root *sysroot.Root, program string) (int, error) {
	n, err := strconv.Atoi(path.Base(path.Dir(program)))
	if err != nil || n < 1 || path.Clean(program) != root.DeploymentPath(n, "init") {
		return 0, fmt.Errorf("started as %q: the boot entry must say init=/hostlayer/deployments/NUMBER/init", program)
	}
	return n, nil
}

func findSystemd(image tree.FS) (string, error) {
	for _, name := range []string{"/usr/lib/systemd/systemd", "/lib/systemd/systemd"} {
		if _, node, ok := tree.Stat(image, name); ok && node.Type == layers.TypeFile && node.Mode&0o111 != 0 {
			return name, nil
		}
	}
	return "", errors.New("the image has no program /usr/lib/systemd/systemd: build it on a base that has systemd")
}
