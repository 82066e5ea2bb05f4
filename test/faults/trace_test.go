//go:build faults

package faults_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// Calls that change a file which they name, and calls that change the file of a descriptor.
var (
	byName = map[uint64]string{
		unix.SYS_OPENAT: "create", unix.SYS_MKDIRAT: "mkdir", unix.SYS_MKNODAT: "mknod", unix.SYS_UNLINKAT: "unlink",
		unix.SYS_RENAMEAT: "rename", unix.SYS_RENAMEAT2: "rename", unix.SYS_LINKAT: "link", unix.SYS_SYMLINKAT: "symlink",
		unix.SYS_FCHMODAT: "chmod", unix.SYS_FCHMODAT2: "chmod", unix.SYS_FCHOWNAT: "chown", unix.SYS_UTIMENSAT: "utimes",
		unix.SYS_SETXATTR: "setxattr", unix.SYS_LSETXATTR: "setxattr", unix.SYS_MOUNT: "mount", unix.SYS_UMOUNT2: "umount",
	}
	byDescriptor = map[uint64]string{
		unix.SYS_WRITE: "write", unix.SYS_PWRITE64: "write", unix.SYS_WRITEV: "write", unix.SYS_SENDFILE: "write",
		unix.SYS_COPY_FILE_RANGE: "write", unix.SYS_FTRUNCATE: "truncate", unix.SYS_FALLOCATE: "allocate",
		unix.SYS_FCHMOD: "chmod", unix.SYS_FCHOWN: "chown", unix.SYS_FSETXATTR: "setxattr",
		unix.SYS_FSYNC: "sync", unix.SYS_FDATASYNC: "sync", unix.SYS_SYNCFS: "sync",
	}
)

// syscallInfo is the kernel's struct ptrace_syscall_info.
type syscallInfo struct {
	op uint8
	_  [23]byte
	// number is the return value when the call ends.
	number uint64
	args   [6]uint64
	_      uint64
}

// trace runs the applier, and returns the calls by which it and its children
// changed files. It kills them all right after call number limit, unless that is 0.
func trace(t *testing.T, limit int, args ...string) (calls []string, killed bool) {
	t.Helper()
	// A tracee answers only to the thread that started it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testkit.Must(t, err)
	cmd := exec.Command(rig.Applier(t), args...)
	cmd.Env = append(os.Environ(), "TMPDIR="+filepath.Dir(log.Name()))
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	testkit.Must(t, cmd.Start())
	leader := cmd.Process.Pid
	defer func() { _, _ = cmd.Process.Release(), log.Close() }()

	var status, end unix.WaitStatus
	_, err = unix.Wait4(leader, &status, unix.WALL, nil)
	testkit.Must(t, err)
	testkit.Must(t, unix.PtraceSetOptions(leader, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL|
		unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACEFORK|unix.PTRACE_O_TRACEVFORK|unix.PTRACE_O_TRACEEXEC))
	testkit.Must(t, unix.PtraceSyscall(leader, 0))
	underWay := map[int]string{}
	for {
		thread, err := unix.Wait4(-leader, &status, unix.WALL, nil)
		if err == unix.EINTR {
			continue
		}
		if err != nil {
			break
		}
		if !status.Stopped() {
			if thread == leader {
				end = status
			}
			continue
		}
		signal := status.StopSignal()
		if signal == unix.SIGTRAP|0x80 && !killed {
			if call := finishedCall(thread, underWay); call != "" {
				calls = append(calls, call)
			}
			if killed = limit > 0 && len(calls) == limit; killed {
				testkit.Must(t, unix.Kill(-leader, unix.SIGKILL))
			}
		}
		if signal&^0x80 == unix.SIGTRAP || signal == unix.SIGSTOP {
			signal = 0
		}
		// The thread may be gone by now.
		_ = unix.PtraceSyscall(thread, int(signal))
	}
	if !killed && end != 0 {
		output, _ := os.ReadFile(log.Name())
		t.Fatalf("%s: wait status %#x\n%s", cmd, end, output)
	}
	return calls, killed
}

// finishedCall names the call that a stopped thread has just made, if that changed a file.
func finishedCall(thread int, underWay map[int]string) string {
	var info syscallInfo
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	call := underWay[thread]
	delete(underWay, thread)
	switch {
	case errno != 0:
	case info.op == unix.PTRACE_SYSCALL_INFO_ENTRY:
		underWay[thread] = changingCall(thread, &info)
	case int64(info.number) >= 0:
		return call
	}
	return ""
}

func changingCall(thread int, info *syscallInfo) string {
	if info.number == unix.SYS_OPENAT && info.args[2]&(unix.O_CREAT|unix.O_TRUNC) == 0 {
		return ""
	}
	if call, ok := byDescriptor[info.number]; ok {
		// This leaves out pipes, sockets and the log.
		file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", thread, info.args[0]))
		if info.args[0] > 2 && filepath.IsAbs(file) {
			return call
		}
	}
	return byName[info.number]
}
