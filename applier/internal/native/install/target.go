package install

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// signatureSpan is how far from a device's ends partition tables, filesystems and RAID sign it.
const signatureSpan = 8 * mib

// target is a disk that may be overwritten.
type target struct {
	path string
	// size is 0 where it is ours to choose.
	size, sector int64
	// mayGrow is true for a file that is replaced, and keeps its size only if that is enough.
	mayGrow bool
	// device is nil for a file. While it is open, nobody can mount the disk.
	device *os.File
}

func refuse(why error, format string, args ...any) error {
	return errdefs.Mark(why, errdefs.Errorf(errdefs.BadInput, format, args...))
}

// openTarget makes every check of the disk, and writes nothing.
func openTarget(opts Options) (*target, error) {
	path, err := resolve(opts.Path)
	if err != nil {
		return nil, err
	}
	to := &target{path: path, sector: 512}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err = nil; strings.HasPrefix(path, "/dev/") && !strings.HasPrefix(path, "/dev/shm/") {
			err = errdefs.Errorf(errdefs.BadInput, "there is no device %s: `lsblk` lists the disks", path)
		}
	case err != nil:
	case info.Mode().IsRegular():
		err = to.checkFile(info, opts.Wipe)
	case info.Mode().Type() == fs.ModeDevice && opts.Size != nil:
		err = refuse(ErrDeviceSize, "%s is a device, all of which is used", path)
	case info.Mode().Type() == fs.ModeDevice:
		err = to.checkDevice(info, opts.Wipe)
	default:
		err = refuse(ErrNotADisk, "%s is neither a file nor a block device: name a disk", path)
	}
	if err != nil {
		to.close()
		return nil, err
	}
	if opts.Size != nil {
		to.size, to.mayGrow = roundUp(max(*opts.Size, 1), mib), false
	}
	return to, nil
}

// resolve follows symlinks, so that a link to a disk is never replaced by a file.
func resolve(name string) (string, error) {
	if name == "" {
		return "", ErrNoPath
	}
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved, nil
	}
	if _, err := os.Lstat(name); err == nil {
		return "", errdefs.Errorf(errdefs.BadInput, "%s is a link that leads nowhere: name the disk itself", name)
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(name))
	if err != nil {
		return "", errdefs.Errorf(errdefs.BadInput, "cannot make %s: %w: name a file in a directory that exists", name, err)
	}
	return filepath.Join(dir, filepath.Base(name)), nil
}

func (t *target) checkFile(info fs.FileInfo, wipe bool) error {
	file, err := os.Open(t.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := t.checkUnused(file, info); err != nil {
		return err
	}
	if t.size, t.mayGrow = info.Size(), wipe; wipe {
		return nil
	}
	return t.checkBlank(file, 0, info.Size())
}

// checkWritable finds before the pull that a file could not be made.
func (t *target) checkWritable() error {
	if err := unix.Access(filepath.Dir(t.path), unix.W_OK); err != nil && t.device == nil {
		return errdefs.Errorf(errdefs.BadInput, "cannot make %s: %w: name a file in another directory", t.path, err)
	}
	return nil
}

func (t *target) checkDevice(info fs.FileInfo, wipe bool) (err error) {
	var stat unix.Stat_t
	if err := unix.Stat(t.path, &stat); err != nil {
		return err
	}
	if _, err := os.Stat(fmt.Sprintf("/sys/dev/block/%d:%d/partition", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))); err == nil {
		return refuse(ErrPartition, "%s is a partition: name the whole disk", t.path)
	}
	if err := t.claim(); err != nil {
		return err
	}
	if err := t.checkUnused(t.device, info); err != nil {
		return err
	}
	fd := int(t.device.Fd())
	if readOnly, _ := unix.IoctlGetUint32(fd, unix.BLKROGET); readOnly != 0 {
		return errdefs.Errorf(errdefs.BadInput, "%s is read-only: name a disk that can be written", t.path)
	}
	sector, err := unix.IoctlGetUint32(fd, unix.BLKSSZGET)
	if err != nil {
		return fmt.Errorf("read the sector size of %s: %w", t.path, err)
	}
	t.sector = int64(sector)
	if t.size, err = t.device.Seek(0, io.SeekEnd); err != nil || t.size == 0 {
		return errors.Join(err, errdefs.Errorf(errdefs.BadInput, "%s has no medium: name another disk", t.path))
	}
	if wipe {
		return nil
	}
	if err := t.checkBlank(t.device, 0, min(t.size, signatureSpan)); err != nil {
		return err
	}
	return t.checkBlank(t.device, max(0, t.size-signatureSpan), t.size)
}

// claim asks the kernel, which knows of mounts in every namespace, of partitions, swap, RAID and LVM.
func (t *target) claim() (err error) {
	t.device, err = os.OpenFile(t.path, os.O_RDONLY|unix.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return refuse(ErrInUse, "%s or a partition of it is mounted or in use: `lsblk %[1]s` shows by what", t.path)
	}
	return err
}

// checkUnused finds the users that make no claim: QEMU, which locks, and loop devices.
func (t *target) checkUnused(file *os.File, info fs.FileInfo) error {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK {
		return errdefs.Errorf(errdefs.BadInput, "%s is in use by another program, such as a virtual machine: stop that first", t.path)
	}
	loops, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, loop := range loops {
		name, _ := os.ReadFile(loop)
		if backing, err := os.Stat(strings.TrimSuffix(string(name), "\n")); err == nil && os.SameFile(backing, info) {
			return errdefs.Errorf(errdefs.BadInput, "%s is in use by /dev/%s: detach that with `losetup -d`", t.path, strings.Split(loop, "/")[3])
		}
	}
	return nil
}

func (t *target) checkBlank(file *os.File, from, to int64) error {
	chunk, zeros := make([]byte, mib), make([]byte, mib)
	for ; from < to; from += mib {
		if next, err := file.Seek(from, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			break
		} else if err == nil {
			from = next
		}
		n, err := file.ReadAt(chunk, from)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if !bytes.Equal(chunk[:n], zeros[:n]) {
			return refuse(ErrHoldsData, "%s holds data: name another disk", t.path)
		}
	}
	return nil
}

func (t *target) close() {
	if t.device != nil {
		_ = t.device.Close()
	}
}
