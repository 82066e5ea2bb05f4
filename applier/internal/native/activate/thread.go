package activate

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// inDirectory runs do with dir as its working directory, which the rest of the
// process does not notice. The thread that it runs on is discarded.
func inDirectory(dir string, do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot be discarded, and /proc/self describes it.
			// While we hold it, the next goroutine gets another.
			defer runtime.UnlockOSThread()
			done <- inDirectory(dir, do)
			return
		}
		err := os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_FS))
		if err == nil {
			if err = os.Chdir(dir); err == nil {
				err = do()
			}
			// The thread may outlive this call, and would keep the filesystem busy.
			_ = os.Chdir("/")
		}
		done <- err
	}()
	return <-done
}

// inOwnNamespace runs do in a mount namespace of its own, so that not even a kill
// leaves a mount behind. It must be called from within inDirectory.
func inOwnNamespace(do func() error) error {
	if outer, err := os.Open("/proc/thread-self/ns/mnt"); err == nil {
		// Going back frees the namespace now, and not when the thread is gone.
		defer func() {
			_ = unix.Setns(int(outer.Fd()), unix.CLONE_NEWNS)
			_ = outer.Close()
		}()
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", explain(err))
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w (in a chroot, bind its root onto itself first)", err)
	}
	return do()
}
