package pivot

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
)

// keptFlags pairs what statfs reports with what a remount must repeat.
var keptFlags = map[uint64]uintptr{
	unix.ST_NOSUID:      unix.MS_NOSUID,
	unix.ST_NODEV:       unix.MS_NODEV,
	unix.ST_NOATIME:     unix.MS_NOATIME,
	unix.ST_NODIRATIME:  unix.MS_NODIRATIME,
	unix.ST_SYNCHRONOUS: unix.MS_SYNCHRONOUS,
}

// mountKernelFilesystems mounts those that no initramfs has, with systemd's options.
func mountKernelFilesystems() error {
	var top unix.Stat_t
	if err := unix.Stat("/", &top); err != nil {
		return os.NewSyscallError("stat /", err)
	}
	const closed = unix.MS_NOSUID | unix.MS_NODEV
	for _, fs := range []struct {
		dir, kind string
		flags     uintptr
		options   string
	}{
		{"/proc", "proc", closed | unix.MS_NOEXEC, ""},
		{"/sys", "sysfs", closed | unix.MS_NOEXEC, ""},
		{"/dev", "devtmpfs", unix.MS_NOSUID, "mode=0755"},
		{"/run", "tmpfs", closed, "mode=0755,size=20%,nr_inodes=800k"},
	} {
		var stat unix.Stat_t
		if unix.Stat(fs.dir, &stat) == nil && stat.Dev != top.Dev {
			continue
		}
		if err := unix.Mount(fs.kind, fs.dir, fs.kind, fs.flags, fs.options); err != nil {
			return fmt.Errorf("mount %s: %w", fs.dir, err)
		}
	}
	return nil
}

// preparePhysicalRoot makes / writable, and private, as pivot_root demands.
func preparePhysicalRoot() error {
	var stat unix.Statfs_t
	if err := unix.Statfs("/", &stat); err != nil {
		return os.NewSyscallError("statfs /", err)
	}
	if stat.Flags&unix.ST_RDONLY != 0 {
		flags := uintptr(unix.MS_REMOUNT)
		for reported, flag := range keptFlags {
			if uint64(stat.Flags)&reported != 0 {
				flags |= flag
			}
		}
		if err := unix.Mount("", "/", "", flags, ""); err != nil {
			return fmt.Errorf("make the root filesystem writable: %w (it may need fsck)", err)
		}
	}
	return os.NewSyscallError("make the mounts private", unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
}

// switchRoot makes target the root. The physical root stays mounted at its /sysroot.
func switchRoot(target string) error {
	for _, dir := range activate.APIDirs() {
		if err := unix.Mount(dir, target+dir, "", unix.MS_MOVE, ""); err != nil {
			return fmt.Errorf("move %s into the deployment: %w", dir, err)
		}
	}
	if err := os.Chdir(target); err != nil {
		return err
	}
	// This stacks the old root on the new one, so it needs no directory of its own.
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return os.NewSyscallError("detach the old root", err)
	}
	return os.Chdir("/")
}
