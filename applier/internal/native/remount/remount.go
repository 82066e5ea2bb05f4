// Package remount puts one directory tree in the place of another under running
// processes, by mounts alone. Propagation would not do: it misses containers,
// and in a service's sandbox it makes /etc writable and uncovers hidden paths.
package remount

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// Swapper takes trees from a private namespace, the bench, which no swap changes.
type Swapper struct {
	proc  *os.File
	bench *namespace
	// Main is the process whose namespace must be swapped. In those of Others, a failure is a warning.
	Main   int
	Others func() []int
	Log    *notice.Log
}

// FromThisThread returns a Swapper whose bench is the namespace of the calling thread.
func FromThisThread() (*Swapper, error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	bench, err := open(proc, "thread-self")
	if err != nil {
		return nil, errors.Join(err, proc.Close())
	}
	return &Swapper{proc: proc, bench: bench, Main: os.Getpid(), Others: func() []int { return nil }}, nil
}

// Close frees the bench. What was swapped in stays.
func (s *Swapper) Close() {
	s.bench.close()
	_ = s.proc.Close()
}

// Replace shows the bench's directory next wherever its directory old, or a part
// of it, is visible. Each place keeps its flags and the mounts below it. It is safe to repeat.
func (s *Swapper) Replace(old, next string) error {
	return activate.OnOwnThread(func() error {
		main, err := open(s.proc, strconv.Itoa(s.Main))
		if err != nil {
			return err
		}
		defer main.close()
		r := &replacement{Swapper: s, next: next, main: main}
		if err := r.identify(old); err != nil {
			return err
		}
		seen := map[identity]bool{main.identity(): true}
		// Sandboxes go first, so that what propagates from Main lands beneath their own mounts.
		r.inOthers(main, seen)
		if err := r.in(main); err != nil {
			return fmt.Errorf("replace %s: %w", old, err)
		}
		// These are the ones that started meanwhile.
		r.inOthers(main, seen)
		return nil
	})
}

func (r *replacement) inOthers(main *namespace, seen map[identity]bool) {
	// Others may need /proc.
	if r.bench.enter() != nil {
		return
	}
	for _, pid := range r.Others() {
		other, err := open(r.proc, strconv.Itoa(pid))
		if err != nil {
			continue // It has ended.
		}
		// The owner of another user namespace could lift the flags of a mount that we give it.
		if id := other.identity(); !seen[id] && other.owner() == main.owner() {
			seen[id] = true
			if err := r.in(other); err != nil {
				r.Log.Warnf("process %d keeps some of the old files until it is restarted: %v", pid, err)
			}
		}
		other.close()
	}
}

// DropCaches has the overlays of the root at top forget the names that nothing
// holds open. A reconfiguration that changes nothing does that, for one filesystem alone.
func DropCaches(top string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("overlay"))
	for _, mount := range mounts {
		if mount.Source != "hostlayer" || top != "/" && !tree.Within(mount.Mountpoint, top) {
			continue
		}
		fd, failure := unix.Fspick(unix.AT_FDCWD, mount.Mountpoint, unix.FSPICK_CLOEXEC)
		if failure == nil {
			if strings.HasPrefix(mount.VFSOptions, "ro") {
				failure = unix.FsconfigSetFlag(fd, "ro")
			}
			failure = cmp.Or(failure, unix.FsconfigReconfigure(fd))
			closeAll(fd)
		}
		err = cmp.Or(err, os.NewSyscallError("refresh "+mount.Mountpoint, failure))
	}
	return err
}
