// Package sandbox runs an untrusted image's programs, as root or as an ordinary
// user. This program starts itself again as the first process of new user,
// mount, PID, network, IPC and UTS namespaces, and enters a throw-away copy of
// the image. No file, login or environment variable of the caller is in there.
package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/containers/storage/pkg/reexec"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// ErrNoNamespace marks the refusals of the kernel, or of a container's runtime.
var ErrNoNamespace = errors.New("no private namespace can be had")

// Under the real root, the image's IDs become these, which neither systemd nor
// useradd gives out. Even so the image's root is nobody in particular outside.
const (
	firstSpareID = 0x70000000
	spareIDs     = 1 << 24
)

// ids is how the IDs inside map to those outside. An ordinary user has just one.
type ids struct{ uid, gid, count int }

func outerIDs() ids {
	whole, _ := os.ReadFile("/proc/self/uid_map")
	if os.Geteuid() == 0 && strings.Join(strings.Fields(string(whole)), " ") == "0 0 4294967295" {
		return ids{firstSpareID, firstSpareID, spareIDs}
	}
	return ids{os.Geteuid(), os.Getegid(), 1}
}

// program is a function that runs in new namespaces, and reports values of type Out.
type program[In, Out any] struct{ name string }

type request[In any] struct {
	In     In
	ManyID bool
	Files  int
}

type reply[Out any] struct {
	Out   Out
	Error string
	Kind  errdefs.Kind
	// Refused stands for ErrNoNamespace.
	Refused bool
}

// process is what a program knows of its process.
type process struct {
	manyIDs bool
	files   []*os.File
}

// define must be called while the package is initialised.
func define[In, Out any](name string, run func(p process, in In, report func(Out)) error) program[In, Out] {
	name = "hostlayer-" + name
	reexec.Register(name, func() {
		// Capabilities and keyrings belong to a thread, and children get those of this one.
		runtime.LockOSThread()
		var asked request[In]
		replies := json.NewEncoder(os.Stdout)
		err := json.NewDecoder(os.Stdin).Decode(&asked)
		p := process{manyIDs: asked.ManyID}
		for i := range asked.Files {
			p.files = append(p.files, os.NewFile(uintptr(3+i), "layer"))
		}
		if err == nil {
			err = closeInherited(3 + asked.Files)
		}
		if err == nil {
			err = p.becomeRoot()
		}
		if err == nil {
			err = run(p, asked.In, func(out Out) { _ = replies.Encode(reply[Out]{Out: out}) })
		}
		if err != nil {
			_ = replies.Encode(reply[Out]{Error: err.Error(), Kind: errdefs.KindOf(err), Refused: errors.Is(err, ErrNoNamespace)})
		}
	})
	return program[In, Out]{name}
}

// closeInherited closes the descriptors from first on that the caller's own parent
// left open. This process follows the image's links, which could reach them through /proc/self/fd.
func closeInherited(first int) error {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		// What Go opens is closed on exec.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd >= first && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	return err
}

// run starts the program in dir, and passes on each value that it reports.
func (p program[In, Out]) run(ctx context.Context, dir *os.File, files []*os.File, in In, each func(Out)) error {
	outer := outerIDs()
	input, err := json.Marshal(request[In]{in, outer.count > 1, len(files)})
	if err != nil {
		return err
	}
	var crash bytes.Buffer
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Env, cmd.ExtraFiles = []string{p.name}, []string{}, files
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &crash
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP,
		UidMappings: []syscall.SysProcIDMap{{HostID: outer.uid, Size: outer.count}},
		GidMappings: []syscall.SysProcIDMap{{HostID: outer.gid, Size: outer.count}},
		// It changes its IDs only once it runs, since the spare ones may not read this program.
		AmbientCaps: append([]uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP}, imageCapabilities...),
		Setsid:      true, GidMappingsEnableSetgroups: outer.count > 1,
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	return InThread(unix.CLONE_FS, func() error {
		// Only a working directory follows a process into a new mount namespace.
		if err := dir.Chdir(); err != nil {
			return err
		}
		if err := cmd.Start(); err != nil {
			return errors.Join(ctx.Err(), refused("make a user namespace", err))
		}
		var failure error
		for replies := json.NewDecoder(output); ; {
			var next reply[Out]
			if replies.Decode(&next) != nil {
				break
			}
			if next.Error == "" {
				each(next.Out)
			} else if failure = errdefs.With(next.Kind, errors.New(next.Error)); next.Refused {
				failure = errdefs.Mark(ErrNoNamespace, failure)
			}
		}
		if err := cmd.Wait(); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return fmt.Errorf("the sandbox ended early: %w\n%.2000s", err, &crash)
		}
		return failure
	})
}

// refused is nil for nil.
func refused(step string, err error) error {
	if err == nil {
		return nil
	}
	// A limit of no namespaces gives ENOSPC, and no disk is full.
	return errdefs.Mark(ErrNoNamespace, errdefs.Errorf(errdefs.Failure, "cannot %s: %w", step, err))
}

// InThread calls run in a thread of its own, which has unshared what flags name.
// The processes that run starts and the sockets that it opens take after that thread.
func InThread(flags int, run func() error) error {
	done := make(chan error)
	go func() {
		// Never unlocked, so the thread ends with the goroutine.
		runtime.LockOSThread()
		if err := unix.Unshare(flags); err != nil {
			done <- refused("make a namespace", err)
			return
		}
		done <- run()
	}()
	return <-done
}

// LoopbackUp gives a new network namespace its 127.0.0.1.
func LoopbackUp() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	return refused("bring up the loopback interface", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
}
