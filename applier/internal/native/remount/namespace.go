package remount

import (
	"errors"
	"os"
	"strconv"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// namespace is a mount namespace, as a process with a given root sees it.
type namespace struct{ mounts, root *os.File }

// open takes a process's directory in /proc.
func open(proc *os.File, process string) (*namespace, error) {
	mounts, err := openAt(proc, process+"/ns/mnt", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	root, err := openAt(proc, process+"/root", unix.O_PATH)
	if err != nil {
		return nil, errors.Join(err, mounts.Close())
	}
	return &namespace{mounts, root}, nil
}

func openAt(dir *os.File, name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(int(dir.Fd()), name, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: dir.Name() + "/" + name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (n *namespace) close() {
	_ = n.mounts.Close()
	_ = n.root.Close()
}

// enter moves the calling thread, which must be one of its own.
func (n *namespace) enter() error {
	err := unix.Setns(int(n.mounts.Fd()), unix.CLONE_NEWNS)
	if err == nil {
		err = unix.Fchdir(int(n.root.Fd()))
	}
	if err == nil {
		err = unix.Chroot(".")
	}
	return os.NewSyscallError("enter a mount namespace", err)
}

// identity is the same for processes that see the same mounts at the same places.
type identity struct{ namespace, rootMount, rootInode uint64 }

func (n *namespace) identity() identity {
	root := stat(int(n.root.Fd()))
	return identity{stat(int(n.mounts.Fd())).Ino, root.Mnt_id, root.Ino}
}

// owner tells the user namespace to which the mount namespace belongs.
func (n *namespace) owner() uint64 {
	fd, err := unix.IoctlRetInt(int(n.mounts.Fd()), unix.NS_GET_USERNS)
	if err != nil {
		return 0
	}
	defer closeAll(fd)
	return stat(fd).Ino
}

func stat(fd int) (st unix.Statx_t) {
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_MNT_ID, &st)
	return st
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

// table lists the mounts that the calling thread sees.
func table(proc *os.File) ([]*mountinfo.Info, error) {
	file, err := openAt(proc, "thread-self/mountinfo", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return mountinfo.GetMountsFromReader(file, nil)
}

// Processes lists every process of the machine.
func Processes() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}
