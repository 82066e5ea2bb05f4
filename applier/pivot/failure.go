package pivot

import (
	"errors"
	"math"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
)

const (
	// readingTime keeps a failure on the console before the reboot clears it.
	readingTime = 5 * time.Second
	bootDir     = "/run/hostlayer/boot"
	// rebootsFile, in a deployment's directory, is as long as init has rebooted away from it.
	rebootsFile = "reboots"
)

// fail reports why the deployment cannot start, and never returns.
func (h *boot) fail(cause error) {
	h.log.Infof("error: %v", cause)
	if h.number > 0 && h.fallsBack(cause) {
		h.log.Infof("rebooting in %v to fall back", readingTime)
		unix.Sync()
		time.Sleep(readingTime)
		h.log.Infof("error: reboot: %v", unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
		// The kernel panics when its first process ends, and panic= reboots too.
		os.Exit(exitFailure)
	}
	h.log.Infof("there is no deployment to fall back to, so the host stops here: mount its partitions on a rescue system, and run `hostlayer-applier --sysroot DIR repair`")
	unix.Sync()
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_CAD_ON)
	for {
		time.Sleep(time.Hour)
	}
}

// fallsBack records the failure, and reports whether a reboot leads to another deployment.
func (h *boot) fallsBack(cause error) bool {
	err := h.root.EvenIfFull(func() error { return h.root.SetFailure(h.number, cause.Error()) })
	if err != nil {
		h.log.Warnf("the cause cannot be recorded: %v", err)
	}
	var other bool
	if err = h.mountBoot(bootDir); err == nil {
		other, err = markBad(h.root, bootloader.Partition{Dir: bootDir}, h.number)
		_ = unix.Unmount(bootDir, 0)
	}
	if err != nil {
		h.log.Warnf("cannot mark the boot entry bad: %v", err)
		other = isOnTrial(h.root, h.number)
	}
	return other && countReboot(h.root, h.number)
}

// markBad marks the entries of deployment n bad, if the loader has another deployment to start.
func markBad(root *sysroot.Root, partition bootloader.Partition, n int) (other bool, err error) {
	entries, err := partition.Entries()
	if err == nil && len(entries) == 0 {
		err = errors.New("the boot partition has no entries")
	}
	other = slices.ContainsFunc(entries, func(e bootloader.Entry) bool {
		return e.Deployment != n && !e.Bad() && exists(root.DeploymentPath(e.Deployment, sysroot.InitFile))
	})
	for _, entry := range entries {
		if other && entry.Deployment == n {
			err = errors.Join(err, partition.MarkBad(entry))
		}
	}
	return other, err
}

// isOnTrial reports whether deployment n is an update, whose tries the loader counts down by itself.
func isOnTrial(root *sysroot.Root, n int) bool {
	healthy, err := root.Healthy(n)
	other, _ := root.LastHealthy(math.MaxInt)
	return !healthy && err == nil && other > 0
}

// countReboot reports whether one more reboot can help. A loader with a fixed
// default starts the same deployment for ever.
func countReboot(root *sysroot.Root, n int) bool {
	file, err := os.OpenFile(root.DeploymentPath(n, rebootsFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		// A disk that is full or read-only must not keep the host from its fallback.
		return true
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return true
	}
	// The length takes no block.
	_ = file.Truncate(info.Size() + 1)
	return info.Size() < bootloader.Tries
}
