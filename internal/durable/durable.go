// Package durable changes files so that a power cut leaves the old or the new, whole.
package durable

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// TempSuffix ends the name of a file that is not complete yet. A cut-off write
// leaves one behind, which the next write to the same name replaces.
const TempSuffix = ".hostlayer-tmp"

// WriteFile replaces name with data. The caller keeps other writers of name away.
func WriteFile(name string, data []byte, mode fs.FileMode) error {
	return Write(name, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Write is WriteFile for contents that fill streams.
func Write(name string, mode fs.FileMode, fill func(io.Writer) error) error {
	temp := name + TempSuffix
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	// This only undoes the umask, and FAT has no modes to set.
	_ = file.Chmod(mode)
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = Rename(temp, name)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}

// Rename renames and then syncs the destination's directory.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// Remove deletes a file, if it is there, and syncs its directory.
func Remove(name string) error {
	if err := os.Remove(name); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return SyncDir(filepath.Dir(name))
}

// SyncDir makes the names in dir last.
func SyncDir(dir string) error { return withOpen(dir, (*os.File).Sync) }

// SyncFS makes all that was written to dir's filesystem last.
func SyncFS(dir string) error {
	return withOpen(dir, func(file *os.File) error { return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd()))) })
}

func withOpen(name string, do func(*os.File) error) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(do(file), file.Close())
}
