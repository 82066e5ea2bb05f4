package drift

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
)

// ForceFile is in the host's /run, and lets one apply pass over drift.
const ForceFile = "machine-config-daemon-force"

// ForcePresent reports whether the force file is there, and leaves it.
func ForcePresent(root *sysroot.Root) bool {
	_, err := os.Lstat(filepath.Join(root.Run, ForceFile))
	return err == nil
}

// ConsumeForce removes the force file, and reports whether it was there. One
// that cannot be removed forces nothing, or it would hide all later drift.
func ConsumeForce(root *sysroot.Root) (bool, error) {
	err := os.Remove(filepath.Join(root.Run, ForceFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err == nil {
		// Under --sysroot, /run is on a disk.
		err = durable.SyncDir(root.Run)
	}
	if err != nil {
		return false, fmt.Errorf("the force file cannot be used up: %w: remove it, and pass --force", err)
	}
	return true, nil
}
