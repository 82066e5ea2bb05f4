// Package qemu boots a host's disk in an x86-64 virtual machine with UEFI.
package qemu

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const program = "qemu-system-x86_64"

// HostAddress is where a guest finds the loopback address of QEMU's network namespace.
const HostAddress = "10.0.2.2"

// Installation is QEMU as this machine has it.
type Installation struct {
	// KVM is false where the processor is emulated.
	KVM      bool
	program  string
	firmware firmware
}

// Find names the package of each part that is missing. It uses KVM if a guest
// really runs with it, or as HOSTLAYER_VM_KVM, 0 or 1, says.
func Find(ctx context.Context) (Installation, error) {
	var (
		found             Installation
		noProgram, noUEFI error
	)
	if found.program, noProgram = exec.LookPath(program); noProgram != nil {
		noProgram = fmt.Errorf("the program %s is not in PATH: install the package qemu-system-x86", program)
	}
	found.firmware, noUEFI = findFirmware(descriptorDirs)
	if err := errors.Join(noProgram, noUEFI); err != nil {
		return Installation{}, err
	}
	if choice := os.Getenv("HOSTLAYER_VM_KVM"); choice != "" {
		found.KVM = choice != "0"
	} else {
		found.KVM = found.kvmWorks(ctx)
	}
	return found, ctx.Err()
}

// kvmWorks runs the firmware until it first writes to the console. Under some
// nested hypervisors /dev/kvm opens, and QEMU then complains and pauses the guest.
func (i Installation) kvmWorks(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	i.KVM = true
	console, complaints := &watcher{then: cancel}, &watcher{phrase: "KVM", then: cancel}
	cmd := i.command(ctx, "-m", "256", "-serial", "stdio", "-drive", i.firmware.NVRAM.drive()+",snapshot=on")
	cmd.Stdout, cmd.Stderr = console, complaints
	// It ends by a kill, whether it works or not.
	_ = cmd.Run()
	return console.seen && !complaints.seen
}

// KernelArguments keep an emulator's slowness from looking like a hang. With
// fixed addresses, it also translates each library only once.
func (i Installation) KernelArguments() []string {
	if i.KVM {
		return []string{"console=ttyS0"}
	}
	return []string{"console=ttyS0", "norandmaps", "hostlayer.health-deadline=900", "rd.timeout=600",
		"systemd.default_timeout_start_sec=600", "systemd.default_device_timeout_sec=600"}
}

func (i Installation) command(ctx context.Context, args ...string) *exec.Cmd {
	// The emulated processor is x86-64-v2. Later extensions are slow to emulate.
	processor := []string{"-accel", "tcg", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt"}
	if i.KVM {
		processor = []string{"-accel", "kvm", "-cpu", "host", "-smp", "2"}
	}
	cmd := exec.CommandContext(ctx, i.program, slices.Concat([]string{
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-machine", "q35,sata=off,smm=off",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny", "-boot", "menu=on,splash-time=0",
		"-drive", i.firmware.Code.drive() + ",readonly=on",
	}, processor, args)...)
	// In a group of its own, it leaves a terminal's signals to the caller.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	cmd.WaitDelay = time.Second
	return cmd
}

// Machine is a virtual machine with one disk, and a network card on QEMU's user network.
type Machine struct {
	Installation
	// Disk is a raw image. Its writes are never synced.
	Disk string
	// Dir keeps the firmware's variables from boot to boot.
	Dir string
	// Console is the file to which the first serial port appends.
	Console   string
	MemoryMiB int
	// Network holds further options of -netdev user, and More further arguments of QEMU.
	Network, More []string
}

// Boot is a run of QEMU, which ends when the guest resets or powers off. After a
// reset within one run, the emulator would take several times as long to start the kernel.
type Boot struct {
	stop context.CancelFunc
	done chan struct{}
	err  error
	cpu  time.Duration
}

// Start boots the machine, in the network namespace of the calling thread. QEMU
// is killed when ctx or that thread ends.
func (m Machine) Start(ctx context.Context) (*Boot, error) {
	nvram := flash{Filename: filepath.Join(m.Dir, "nvram"), Format: m.firmware.NVRAM.Format}
	if _, err := os.Stat(nvram.Filename); err != nil {
		blank, err := os.ReadFile(m.firmware.NVRAM.Filename)
		if err == nil {
			err = os.WriteFile(nvram.Filename, blank, 0o600)
		}
		if err != nil {
			return nil, fmt.Errorf("copy the firmware's variables: %w", err)
		}
	}
	ctx, stop := context.WithCancel(ctx)
	cmd := m.command(ctx, slices.Concat([]string{
		"-m", strconv.Itoa(m.MemoryMiB), "-drive", nvram.drive(),
		// Debian's kernel has NVMe built in, so it can boot without an initramfs too.
		"-drive", "if=none,id=disk,format=raw,cache=unsafe,file.filename=" + escape(m.Disk), "-device", "nvme,drive=disk,serial=root,bootindex=0",
		"-netdev", strings.Join(append([]string{"user,id=net,ipv6=off"}, m.Network...), ","), "-device", "virtio-net-pci,netdev=net,romfile=",
		"-device", "virtio-rng-pci",
	}, SerialPort("console", m.Console), m.More)...)
	complaints := &watcher{phrase: "KVM internal error", then: stop}
	cmd.Stderr = complaints
	if err := cmd.Start(); err != nil {
		stop()
		return nil, err
	}
	boot := &Boot{stop: stop, done: make(chan struct{})}
	go func() {
		defer close(boot.done)
		defer stop()
		if err := cmd.Wait(); err != nil {
			boot.err = fmt.Errorf("%s: %w\n%s", program, err, bytes.TrimSpace(complaints.text))
		}
		boot.cpu = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}()
	return boot, nil
}

// SerialPort returns the arguments for the next serial port, which appends to a file.
func SerialPort(id, file string) []string {
	return []string{"-chardev", "file,id=" + id + ",append=on,path=" + escape(file), "-serial", "chardev:" + id}
}

// Done is closed once QEMU has ended.
func (b *Boot) Done() <-chan struct{} { return b.done }

// Wait returns nil if it was the guest that ended the boot.
func (b *Boot) Wait() error {
	<-b.done
	return b.err
}

// Kill cuts the power, and returns the processor time that the boot took.
func (b *Boot) Kill() time.Duration {
	b.stop()
	<-b.done
	return b.cpu
}

// escape makes text one value in a list of QEMU's options.
func escape(text string) string { return strings.ReplaceAll(text, ",", ",,") }

// watcher keeps the start of a program's output, and calls then once phrase is in it.
type watcher struct {
	phrase string
	then   func()
	text   []byte
	seen   bool
}

func (w *watcher) Write(p []byte) (int, error) {
	if len(w.text) < 4096 {
		w.text = append(w.text, p...)
	}
	if w.seen = bytes.Contains(w.text, []byte(w.phrase)); w.seen {
		w.then()
	}
	return len(p), nil
}
