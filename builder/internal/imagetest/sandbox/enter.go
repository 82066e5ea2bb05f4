package sandbox

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/containers/storage/pkg/archive"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// searchPath is the PATH of the image's programs.
const searchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// imageCapabilities hold only inside the user namespace. They allow neither
// changing a mount nor looking into the first process.
var imageCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID,
	unix.CAP_NET_BIND_SERVICE, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_SYS_CHROOT, unix.CAP_SETFCAP,
}

// Task is a function that runs inside an image.
type Task[In, Out any] struct{ program program[In, Out] }

// Define must be called while a package is initialised. In and Out travel as JSON.
// For run, / is the image, and Command starts its programs.
func Define[In, Out any](name string, run func(in In, report func(Out)) error) Task[In, Out] {
	return Task[In, Out]{define(name, func(p process, in In, report func(Out)) error {
		if err := enter(); err != nil {
			return err
		}
		for _, layer := range p.files {
			if err := p.unpack(layer); err != nil {
				return err
			}
		}
		if err := confineChildren(); err != nil {
			return err
		}
		return run(in, report)
	})}
}

// Run runs the task in a fresh copy of root, and passes on what it reports.
func (t Task[In, Out]) Run(ctx context.Context, root *Root, in In, each func(Out)) error {
	return t.program.run(ctx, root.dir, root.top, in, each)
}

func (p process) becomeRoot() error {
	if os.Getpid() != 1 {
		return errors.New("this is not the first process of a namespace")
	}
	syscall.Umask(0o022)
	var err error
	if p.manyIDs {
		err = errors.Join(syscall.Setgroups(nil), syscall.Setgid(0), syscall.Setuid(0))
	}
	// A change of IDs would undo the last two.
	return refused("become root in the namespace", errors.Join(err,
		unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)))
}

// unpack applies a layer to /, so that no link in it can lead outside.
func (p process) unpack(layer *os.File) error {
	defer layer.Close() //nolint:errcheck // only read
	var stream io.Reader = layer
	if !p.manyIDs {
		read, write := io.Pipe()
		defer read.Close() //nolint:errcheck // it cannot fail
		go func() { write.CloseWithError(disown(tar.NewWriter(write), tar.NewReader(layer))) }()
		stream = read
	}
	_, err := archive.ApplyUncompressedLayer("/", stream, &archive.TarOptions{InUserNS: true, IgnoreChownErrors: true})
	if errdefs.KindOf(err) == errdefs.Failure {
		return errdefs.Errorf(errdefs.BadInput, "a layer of the image cannot be unpacked: %w", err)
	}
	return err
}

// disown gives every entry to root, the only account of an ordinary user's
// namespace. That user may write to each directory, and so remove the cache.
func disown(to *tar.Writer, from *tar.Reader) error {
	buffer := make([]byte, 256<<10)
	for {
		entry, err := from.Next()
		if errors.Is(err, io.EOF) {
			return to.Close()
		} else if err != nil {
			return err
		}
		plain := &tar.Header{Typeflag: entry.Typeflag, Name: entry.Name, Linkname: entry.Linkname, Size: entry.Size, Mode: entry.Mode, ModTime: entry.ModTime}
		if entry.Typeflag == tar.TypeXGlobalHeader {
			continue
		} else if entry.Typeflag == tar.TypeDir {
			plain.Mode |= 0o700
		}
		if err := to.WriteHeader(plain); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(to, from, buffer); err != nil {
			return err
		}
	}
}

// enter makes / an overlay of the unpacked root, with its changes in memory.
// The paths are relative, so the mount table shows none of the caller's.
func enter() error {
	const root = mountDir + "/merged"
	const inert = unix.MS_NOSUID | unix.MS_NODEV
	for _, step := range []struct {
		what string
		do   func() error
	}{
		{"mount a tmpfs", func() error { return unix.Mount("tmpfs", mountDir, "tmpfs", unix.MS_NODEV, "size=25%") }},
		{"mount an overlay", func() error {
			return errors.Join(os.Mkdir(root, 0o755), os.Mkdir(mountDir+"/upper", 0o755), os.Mkdir(mountDir+"/work", 0o755),
				unix.Mount("overlay", root, "overlay", unix.MS_NODEV, "userxattr,lowerdir="+filesDir+",upperdir="+mountDir+"/upper,workdir="+mountDir+"/work"))
		}},
		{"mount /proc", func() error { return mountOver(root+"/proc", "proc", inert|unix.MS_RDONLY, "") }},
		{"mount /run", func() error { return mountOver(root+"/run", "tmpfs", inert, "mode=755,size=10%") }},
		{"mount /tmp", func() error { return mountOver(root+"/tmp", "tmpfs", inert, "size=10%") }},
		{"mount /dev", func() error { return mountOver(root+"/dev", "tmpfs", inert, "mode=755,size=64m") }},
		{"mount the devices", func() error { return addDevices(root) }},
		{"change the root", func() error {
			if err := os.Chdir(root); err != nil {
				return err
			}
			return errors.Join(unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"))
		}},
		{"name the host", func() error { return unix.Sethostname([]byte("localhost")) }},
	} {
		if err := step.do(); err != nil {
			return refused(step.what+" in the user namespace", err)
		}
	}
	return errors.Join(LoopbackUp(), os.Setenv("PATH", searchPath))
}

// mountOver follows no link that the image has at dir.
func mountOver(dir, fstype string, flags uintptr, options string) error {
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
			return err
		}
	}
	return unix.Mount(fstype, dir, fstype, flags, options)
}

func addDevices(root string) (err error) {
	bind := func(device, name string) error {
		return errors.Join(unix.Mount(device, root+name, "", unix.MS_BIND, ""),
			unix.MountSetattr(unix.AT_FDCWD, root+name, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	}
	for _, device := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"} {
		err = errors.Join(err, os.WriteFile(root+device, nil, 0o666), bind(device, device))
	}
	for name, target := range map[string]string{"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "shm": "/tmp"} {
		err = errors.Join(err, os.Symlink(target, root+"/dev/"+name))
	}
	// No namespace hides these.
	for _, name := range []string{"/proc/cmdline", "/proc/keys"} {
		if _, absent := os.Lstat(root + name); absent == nil {
			err = errors.Join(err, bind("/dev/null", name))
		}
	}
	return err
}

// confineChildren keeps the caller's open files and kernel keys, and this
// process's capabilities, from the programs that this thread starts.
func confineChildren() error {
	// Where this is forbidden, so is reading a key.
	_, _ = unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	for capability := uintptr(0); ; capability++ {
		if slices.Contains(imageCapabilities, capability) {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return refused("drop capabilities", err)
		}
	}
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return refused("drop capabilities", err)
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return refused("confine the image's programs", errors.Join(unix.Capset(&header, &sets[0]), unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)))
}

// maxOutput is how much of the end of a program's output is kept.
const maxOutput = 256 << 10

// Command runs a program of the image, from inside a Task, and then ends what
// that has left running. It returns stdout and stderr as one text.
func Command(deadline time.Time, env []string, args ...string) (string, error) {
	if os.Getpid() != 1 {
		return "", errors.New("an image's program may run only in a sandbox")
	}
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	var output tail
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append([]string{"PATH=" + searchPath, "HOME=/root"}, env...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, 500*time.Millisecond
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err := cmd.Run()
	// For the first process of a PID namespace, these are the others in that namespace.
	_ = unix.Kill(-1, unix.SIGKILL)
	switch {
	case ctx.Err() != nil:
		err = errors.New("the time limit has passed")
	case errors.Is(err, exec.ErrWaitDelay):
		err = nil
	}
	return string(output[max(0, len(output)-maxOutput):]), err
}

type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	if *t = append(*t, p...); len(*t) > 2*maxOutput {
		*t = (*t)[len(*t)-maxOutput:]
	}
	return len(p), nil
}
