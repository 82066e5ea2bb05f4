//go:build vm

// Package vm_test boots hosts in QEMU. A boot is slow without acceleration, so
// each test is a chain of steps on one machine.
//
// TestCore is one host's life, and TestNow covers updates without a reboot; CI runs those.
// The tests need root, the programs of `install --disk`, and the packages qemu-system-x86,
// ovmf, mmdebstrap and umoci. Each machine's console is kept in .cache/consoles. To save
// time, the test image masks units that play no part, and most boots go without an
// initramfs. The base has one kernel, so a padded copy stands in for a new one.
package vm_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/qemu"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// patience bounds each wait. It is long, since the machine may be loaded.
const patience = 10 * time.Minute

var findQEMU = sync.OnceValues(func() (qemu.Installation, error) { return qemu.Find(context.Background()) })

func needQEMU(t *testing.T) qemu.Installation {
	t.Helper()
	found, err := findQEMU()
	if err != nil {
		testkit.Lack(t, "QEMU: "+err.Error())
	}
	return found
}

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

	on bool
	// boot is nil while the machine is off.
	boot  *qemu.Boot
	agent *agent
	// busy sums the processor time of the boots that have ended, which load hardly changes.
	busy time.Duration
	// patience bounds each of this machine's waits.
	patience time.Duration
}

// newMachine returns a machine that is switched off. Its console stays in the test cache.
func newMachine(t *testing.T, disk string, more ...string) *machine {
	t.Helper()
	m := &machine{t: t, disk: disk, more: more, dir: t.TempDir(), patience: patience}
	m.log = filepath.Join(rig.SharedCache(t), "consoles", strings.ReplaceAll(t.Name(), "/", "-")+".log")
	testkit.Must(t, os.MkdirAll(filepath.Dir(m.log), 0o755))
	testkit.Must(t, os.WriteFile(m.log, nil, 0o644))
	needQEMU(t)
	t.Cleanup(func() {
		m.cutPower()
		t.Logf("QEMU took %.0f s of processor time", m.busy.Seconds())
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

// startQEMU runs one boot.
func (m *machine) startQEMU() {
	t := m.t
	t.Helper()
	m.cutPower()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: m.dir + "/agent"})
	testkit.Must(t, err)
	defer func() { _ = listener.Close() }()
	// A boot outlasts the step that starts it, and so that step's context.
	boot, err := qemu.Machine{
		Installation: needQEMU(t), Disk: m.disk, Dir: m.dir, Console: m.log, MemoryMiB: 1024,
		More: append([]string{
			"-chardev", "socket,id=agent,path=" + m.dir + "/agent", "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent",
		}, m.more...),
	}.Start(context.Background())
	testkit.Must(t, err)
	m.boot = boot
	go func() {
		<-boot.Done()
		_ = listener.Close()
	}()
	port, err := listener.Accept()
	if err != nil {
		t.Fatal(boot.Wait())
	}
	m.agent.attach(port)
}

// cutPower kills QEMU, which loses all that the guest has not written to its disk.
func (m *machine) cutPower() {
	if m.boot != nil {
		m.busy += m.boot.Kill()
		m.boot = nil
	}
}

func (m *machine) isOff() bool {
	if m.boot == nil {
		return true
	}
	select {
	case <-m.boot.Done():
		return true
	default:
		return false
	}
}

// powerOff shuts the guest down.
func (m *machine) powerOff() {
	m.t.Helper()
	m.start("systemctl poweroff")
	m.on = false
	m.until("the machine is off", m.isOff)
	m.cutPower()
}

// until waits for a condition, and logs how long that took.
func (m *machine) until(what string, holds func() bool) {
	m.t.Helper()
	begun := time.Now()
	tick := time.NewTicker(200 * time.Millisecond)
	defer tick.Stop()
	for off := false; !holds(); <-tick.C {
		if off || time.Since(begun) > m.patience {
			m.t.Fatalf("waited %v in vain until %s; the machine is off: %v", time.Since(begun), what, off)
		}
		if off = m.isOff(); off && m.on && m.boot != nil {
			testkit.Must(m.t, m.boot.Wait())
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
