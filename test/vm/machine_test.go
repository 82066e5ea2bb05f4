//go:build vm

// Package vm_test boots hosts in QEMU. A boot is slow without acceleration, so
// each test is a chain of steps on one machine.
package vm_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const (
	// patience bounds each wait. It is long, since the machine may be loaded.
	patience     = 10 * time.Minute
	firmwareCode = "/usr/share/OVMF/OVMF_CODE_4M.fd"
	firmwareVars = "/usr/share/OVMF/OVMF_VARS_4M.fd"
)

// machine is a virtual machine with one disk.
type machine struct {
	// t is the test of the running step.
	t    *testing.T
	disk string
	// more holds further arguments of QEMU.
	more []string
	dir  string
	// log is the serial console of all boots, and read is how much of it the test has passed.
	log  string
	read int

	on    bool
	qemu  *exec.Cmd
	ended context.Context
	agent *agent
	// busy sums the processor time of the boots that have ended, which load hardly changes.
	busy atomic.Int64
}

// newMachine returns a machine that is switched off. Its console stays in the test cache.
func newMachine(t *testing.T, disk string, more ...string) *machine {
	t.Helper()
	m := &machine{t: t, disk: disk, more: more, dir: t.TempDir()}
	m.log = filepath.Join(rig.SharedCache(t), "consoles", strings.ReplaceAll(t.Name(), "/", "-")+".log")
	testkit.Must(t, os.MkdirAll(filepath.Dir(m.log), 0o755))
	testkit.Must(t, os.WriteFile(m.log, nil, 0o644))
	if _, err := os.Stat(firmwareCode); err != nil {
		testkit.Lack(t, "the firmware of the package ovmf")
	}
	testkit.Run(t, "cp", firmwareVars, m.dir+"/vars").Want(t, 0)
	t.Cleanup(func() {
		m.cutPower()
		t.Logf("QEMU took %.0f s of processor time", time.Duration(m.busy.Load()).Seconds())
	})
	return m
}

// step runs a subtest on the machine, and ends the chain if that fails.
func (m *machine) step(name string, do func(t *testing.T)) {
	chain := m.t
	chain.Helper()
	defer func() { m.t = chain }()
	if !chain.Run(name, func(t *testing.T) { m.t = t; do(t) }) {
		console := m.console()
		chain.Fatalf("the end of %s:\n%s", m.log, console[max(0, len(console)-6000):])
	}
}

// powerOn starts the machine, which then reboots as often as the guest likes.
func (m *machine) powerOn() {
	m.t.Helper()
	m.agent, m.on = &agent{}, true
	m.startQEMU()
}

// startQEMU runs one boot. After a reset within one QEMU, the emulator takes
// several times as long to start the kernel.
func (m *machine) startQEMU() {
	t := m.t
	t.Helper()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: m.dir + "/agent"})
	testkit.Must(t, err)
	defer func() { _ = listener.Close() }()
	// /dev/kvm may exist without being usable.
	accelerator := []string{"-accel", "tcg"}
	if os.Getenv("HOSTLAYER_VM_KVM") != "" {
		accelerator = []string{"-accel", "kvm"}
	}
	m.qemu = exec.Command(testkit.NeedProgram(t, "qemu-system-x86_64"), slices.Concat([]string{
		"-nodefaults", "-no-reboot", "-display", "none", "-machine", "q35,sata=off,smm=off", "-m", "1024",
		"-boot", "menu=on,splash-time=0",
		"-drive", "if=pflash,format=raw,readonly=on,file=" + firmwareCode,
		"-drive", "if=pflash,format=raw,file=" + m.dir + "/vars",
		// Debian's kernel has NVMe built in, so it can boot without an initramfs too.
		"-drive", "if=none,id=disk,format=raw,cache=unsafe,file=" + m.disk, "-device", "nvme,drive=disk,serial=root,bootindex=0",
		"-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-pci,netdev=net,romfile=",
		"-device", "virtio-rng-pci",
		"-chardev", "file,id=console,append=on,path=" + m.log, "-serial", "chardev:console",
		"-chardev", "socket,id=agent,path=" + m.dir + "/agent", "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent",
	}, accelerator, m.more)...)
	m.qemu.Stderr = os.Stderr
	m.qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testkit.Must(t, m.qemu.Start())
	ended, end := context.WithCancel(context.Background())
	m.ended = ended
	go func(qemu *exec.Cmd) {
		_ = qemu.Wait()
		m.busy.Add(int64(qemu.ProcessState.UserTime() + qemu.ProcessState.SystemTime()))
		end()
		_ = listener.Close()
	}(m.qemu)
	port, err := listener.Accept()
	testkit.Must(t, err)
	m.agent.attach(port)
}

// cutPower kills QEMU, which loses all that the guest has not written to its disk.
func (m *machine) cutPower() {
	if m.qemu != nil {
		_ = m.qemu.Process.Kill()
		<-m.ended.Done()
		m.qemu = nil
	}
}

// powerOff shuts the guest down.
func (m *machine) powerOff() {
	m.t.Helper()
	m.start("systemctl poweroff")
	m.on = false
	m.until("the machine is off", func() bool { return m.ended.Err() != nil })
	m.qemu = nil
}

// until waits for a condition, and logs how long that took.
func (m *machine) until(what string, holds func() bool) {
	m.t.Helper()
	begun := time.Now()
	tick := time.NewTicker(200 * time.Millisecond)
	defer tick.Stop()
	for off := false; !holds(); <-tick.C {
		if off || time.Since(begun) > patience {
			m.t.Fatalf("waited %v in vain until %s; the machine is off: %v", time.Since(begun), what, off)
		}
		if off = m.ended.Err() != nil; off && m.on && m.qemu.ProcessState.Success() {
			m.startQEMU()
			off = false
		}
	}
	m.t.Logf("%3.0f s until %s", time.Since(begun).Seconds(), what)
}

func (m *machine) console() string {
	text, err := os.ReadFile(m.log)
	testkit.Must(m.t, err)
	return string(text)
}

// expect waits for text on the console, and returns what came between the last expected text and it.
func (m *machine) expect(text string) (before string) {
	m.t.Helper()
	m.until(fmt.Sprintf("the console says %q", text), func() (found bool) {
		before, _, found = strings.Cut(m.console()[m.read:], text)
		return found
	})
	m.read += len(before) + len(text)
	return before
}

// skipConsole has expect pass over all that the console has said so far.
func (m *machine) skipConsole() { m.read = len(m.console()) }
