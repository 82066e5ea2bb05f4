package upgrade

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
)

// sentinelNote, in /run, names the sentinel that we made. Other programs make the same file.
const sentinelNote = "hostlayer/sentinel"

// request asks kured for a reboot. name is relative to /run.
func request(root *sysroot.Root, name string) error {
	file := root.RunPath(name)
	if _, err := os.Lstat(file); err == nil {
		return nil
	}
	if err := errors.Join(Withdraw(root), os.MkdirAll(filepath.Dir(file), 0o755), root.WriteRun(sentinelNote, name)); err != nil {
		return err
	}
	return os.WriteFile(file, []byte("hostlayer has staged an update\n"), 0o644)
}

// Withdraw removes kured's sentinel, if we made it.
func Withdraw(root *sysroot.Root) error {
	name, err := os.ReadFile(root.RunPath(sentinelNote))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && len(name) > 0 {
		err = os.Remove(root.RunPath(string(name)))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Remove(root.RunPath(sentinelNote))
}
