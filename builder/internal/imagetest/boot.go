package imagetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/builder/internal/imagetest/sandbox"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/qemu"
	"github.com/hostlayer/hostlayer/internal/registry"
)

const (
	registryPort  = ":5000"
	guestRegistry = qemu.HostAddress + registryPort
	// maxRestarts is how often a boot may end by a unit's own wish, before its verdict.
	maxRestarts = 3
)

// ErrNeedsRoot is why an ordinary user cannot have a boot.
var ErrNeedsRoot = errors.New("installing the image on a disk takes root")

// Booter boots images on this machine.
type Booter struct {
	MemoryMiB int
	qemu      qemu.Installation
	applier   string
}

// NewBooter names all that this machine lacks for a boot.
func NewBooter(ctx context.Context) (*Booter, error) {
	found, noQEMU := qemu.Find(ctx)
	applier, err := findTools()
	if err = errors.Join(noQEMU, err); os.Geteuid() != 0 {
		err = errors.Join(err, ErrNeedsRoot)
	}
	return &Booter{qemu: found, applier: applier}, err
}

// Boot installs img on a disk and boots it. With from, it installs and boots that,
// and has it update to img. The scripts run on the host once it is healthy.
func (b *Booter) Boot(ctx context.Context, img, from *registry.Image, opts Options) error {
	images := []*registry.Image{img}
	if from != nil {
		images = []*registry.Image{from, img}
	}
	// The disk is sparse. This is room for the layers, packed and unpacked.
	size := int64(4 << 30)
	for _, one := range images {
		if arch := one.Config.Architecture; arch != "amd64" || runtime.GOARCH != "amd64" {
			return errdefs.Errorf(errdefs.BadInput, "%s is for %s and this machine is %s, and only amd64 on amd64 can be booted", one.Ref, arch, runtime.GOARCH)
		}
		for _, layer := range one.Manifest.Layers {
			size += 8 * layer.Size
		}
	}
	dir, err := makeScratch()
	if err != nil {
		return err
	}
	defer os.RemoveAll(string(dir)) //nolint:errcheck // nothing more can be done
	t := &bootTest{Options: opts, images: layout{dir: dir.path(imagesDir)}}

	opts.Log.Infof("installing %s on a disk", images[0].Ref)
	if t.first, _, err = t.images.add(ctx, images[0], nil); err != nil {
		return err
	}
	var updateFiles []string
	if from != nil {
		if t.update, updateFiles, err = t.images.add(ctx, img, from.Config.RootFS.DiffIDs); err != nil {
			return err
		}
	}
	refusal, err := dir.install(ctx, b.applier, t.first, size, b.qemu.KernelArguments())
	if err != nil {
		return err
	} else if refusal != "" {
		return t.runSteps(ctx, func(context.Context) (Result, error) { return Result{Outcome: Failed, Output: refusal}, nil })
	}
	if err := dir.equip(ctx, opts.Scripts, t.update, updateFiles); err != nil {
		return err
	}
	if t.guest.port, err = os.Create(dir.path("port")); err != nil {
		return err
	}
	defer t.guest.port.Close() //nolint:errcheck // only read
	t.guest.machine = qemu.Machine{
		Installation: b.qemu, Disk: dir.path(diskFile), Dir: string(dir), Console: dir.path("console"), MemoryMiB: b.MemoryMiB,
		More: qemu.SerialPort("agent", t.guest.port.Name()),
	}
	if !b.qemu.KVM {
		opts.Log.Infof("notice: the processor is emulated, for want of a working KVM, so a boot takes a minute or more")
	}
	// QEMU can pass the guest's packets only to this namespace, which has the registry and nothing else.
	return sandbox.InThread(unix.CLONE_NEWNET, func() error { return t.run(ctx) })
}

// makeScratch prefers /var/tmp, since /tmp may be memory.
func makeScratch() (scratch, error) {
	parent := os.TempDir()
	if os.Getenv("TMPDIR") == "" && unix.Access("/var/tmp", unix.W_OK) == nil {
		parent = "/var/tmp"
	}
	dir, err := os.MkdirTemp(parent, "hostlayer-test-")
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	return scratch(dir), err
}

// bootTest is the steps on one machine.
type bootTest struct {
	Options
	images layout
	// first is the installed image. update is empty where that is the one under test.
	first, update digest.Digest
	guest         guest
}

// step is one test. Its result needs no name.
type step func(ctx context.Context) (Result, error)

func (t *bootTest) run(ctx context.Context) error {
	if err := sandbox.LoopbackUp(); err != nil {
		return err
	}
	listener, err := net.Listen("tcp4", "127.0.0.1"+registryPort)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: &t.images, ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // it ends by Close
	defer server.Close()      //nolint:errcheck // nothing is waiting for it

	ctx, cancel := context.WithTimeoutCause(ctx, t.Timeout, guestError(fmt.Sprintf("the time limit of %v has passed", t.Timeout)))
	defer cancel()
	defer t.guest.stop()
	return t.runSteps(ctx, t.bootFirst)
}

// runSteps reports on every step. Those after a failed boot or update are skipped.
func (t *bootTest) runSteps(ctx context.Context, first step) error {
	names, steps := []string{"boot"}, []step{first}
	if t.update != "" {
		names, steps = []string{"boot-from", "update", "boot"}, []step{first, t.stage, t.bootUpdate}
	}
	setUp := len(steps)
	for _, script := range t.Scripts {
		names, steps = append(names, script.Name), append(steps, t.awaitScript)
	}
	var stoppedBy string
	for i, name := range names {
		if stoppedBy != "" {
			t.Report(Result{Name: name, Outcome: Skipped, Output: "not run, since " + stoppedBy + " failed"})
			continue
		}
		start := time.Now()
		result, err := steps[i](ctx)
		if errors.As(err, new(guestError)) {
			result = Result{Outcome: Failed, Output: lines(err.Error()+"; the console's last lines:", indented(t.guest.console()))}
		} else if err != nil {
			return err
		}
		if result.Outcome == Failed && (i < setUp || err != nil) {
			stoppedBy = name
		}
		result.Name = name
		t.Report(result.timed(start))
	}
	return nil
}

func (t *bootTest) bootFirst(ctx context.Context) (Result, error) {
	t.Log.Infof("booting")
	if err := t.guest.start(ctx); err != nil {
		return Result{}, err
	}
	result, err := t.awaitVerdict(ctx, t.first)
	if result.Outcome == Failed && t.update != "" {
		result.Output = lines(result.Output, "an update is judged only from a healthy host: if the new image is the fix, boot it alone")
	}
	return result, err
}

func (t *bootTest) bootUpdate(ctx context.Context) (Result, error) {
	t.Log.Infof("rebooting into the update")
	if err := t.guest.restart(ctx); err != nil {
		return Result{}, err
	}
	return t.awaitVerdict(ctx, t.update)
}

// stage waits for the guest's applier, which pulls over the network if it can, and else from the disk.
func (t *bootTest) stage(ctx context.Context) (Result, error) {
	m, err := t.guest.await(ctx, "network")
	if err != nil || m.ok {
		return Result{Outcome: Passed}, err
	}
	offline := m.output
	if m, err = t.guest.await(ctx, "update"); err != nil || !m.ok {
		return Result{Outcome: Failed, Output: m.output}, err
	}
	t.Report(Result{Name: "network", Outcome: Skipped, Output: lines(
		"the first image cannot pull here, so the update came from the disk, and a loss of the network will go unseen:", indented(offline))})
	return Result{Outcome: Passed}, nil
}

// hostStatus is a part of `hostlayer-applier status --json`.
type hostStatus struct {
	State, Message string
	Booted         struct{ Digest digest.Digest }
}

// awaitVerdict passes if the host's health check does, with the wanted image running.
func (t *bootTest) awaitVerdict(ctx context.Context, wanted digest.Digest) (Result, error) {
	var (
		failedUnits string
		status      hostStatus
	)
	for restarts := 0; ; {
		m, err := t.guest.next(ctx)
		switch {
		case err != nil:
			return Result{}, err
		case m.name == "units":
			failedUnits = m.output
		case m.name == "status":
			// Without a status, the digest below is not the wanted one.
			_ = json.Unmarshal([]byte(m.output), &status)
		case m.name == "shutdown" && restarts == maxRestarts:
			return Result{}, guestError("the host keeps shutting down before its health check ends")
		case m.name == "shutdown":
			restarts++
			if err := t.guest.restart(ctx); err != nil {
				return Result{}, err
			}
		case m.name != "health":
		case !m.ok:
			return Result{Outcome: Failed, Output: lines(m.output, failedUnits)}, nil
		case status.Booted.Digest != wanted:
			return Result{Outcome: Failed, Output: lines(fmt.Sprintf("the host runs %q, and not %s", status.Booted.Digest, wanted), status.Message)}, nil
		case status.State == "Degraded":
			return Result{Outcome: Passed, Output: lines("the host is Degraded: "+status.Message, failedUnits)}, nil
		default:
			return Result{Outcome: Passed, Output: failedUnits}, nil
		}
	}
}

func (t *bootTest) awaitScript(ctx context.Context) (Result, error) {
	m, err := t.guest.await(ctx, "script", "shutdown")
	switch {
	case err != nil:
		return Result{}, err
	case m.name == "shutdown":
		return Result{}, guestError("the host shut down")
	case m.ok:
		return Result{Outcome: Passed, Output: m.output}, nil
	}
	return Result{Outcome: Failed, Output: m.output}, nil
}

func indented(text string) string {
	return "  " + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n  ")
}
