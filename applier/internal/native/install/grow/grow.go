// Package grow extends a mounted ext4 filesystem and its partition to the end of
// their disk. It needs no outside program, since a minimal base has none for partitions.
package grow

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/install/gpt"
)

// resizeExt4 is EXT4_IOC_RESIZE_FS.
const resizeExt4 = 0x40086610

// Filesystem grows the filesystem that is mounted at dir, and reports whether
// there was room. Each step is safe to cut off, and the next call finishes it.
func Filesystem(dir string) (grown bool, err error) {
	mounted, err := os.Open(dir)
	if err != nil {
		return false, err
	}
	defer func() { _ = mounted.Close() }()
	var stat unix.Stat_t
	var before, after unix.Statfs_t
	if err := errors.Join(unix.Stat(dir, &stat), unix.Statfs(dir, &before)); err != nil {
		return false, err
	}
	if before.Type != unix.EXT4_SUPER_MAGIC {
		return false, errors.New("only ext4 can be grown")
	}
	length, err := partition(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	if err != nil {
		return false, err
	}
	// The kernel journals this, and does nothing at the present size.
	blocks := uint64(length / before.Bsize)
	if err := ioctl(mounted, resizeExt4, unsafe.Pointer(&blocks)); err != nil {
		return false, fmt.Errorf("resize the filesystem: %w", err)
	}
	err = unix.Statfs(dir, &after)
	return after.Blocks > before.Blocks, err
}

// partition extends the partition that has the given directory in sysfs, and returns its bytes.
func partition(sysfs string) (int64, error) {
	known, err := gpt.PartitionAt(sysfs)
	if err != nil {
		return 0, err
	}
	disk, table, err := known.OpenDisk(os.O_RDWR)
	if err != nil {
		return 0, err
	}
	defer func() { _ = disk.Close() }()
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	start, length, err := table.Extend(known.Number, size)
	if err != nil || length <= known.Length {
		return known.Length, err
	}
	if start != known.Start {
		return 0, fmt.Errorf("the partition table of %s has changed since the kernel read it", disk.Name())
	}
	resized := &unix.BlkpgPartition{Start: start, Length: length, Pno: int32(known.Number)}
	request := unix.BlkpgIoctlArg{Op: unix.BLKPG_RESIZE_PARTITION, Datalen: int32(unsafe.Sizeof(*resized)), Data: (*byte)(unsafe.Pointer(resized))}
	err = ioctl(disk, unix.BLKPG, unsafe.Pointer(&request))
	runtime.KeepAlive(resized)
	return length, err
}

func ioctl(file *os.File, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(argument)); errno != 0 {
		return &os.PathError{Op: "ioctl", Path: file.Name(), Err: errno}
	}
	return nil
}
