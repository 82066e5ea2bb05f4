//go:build vm

package vm_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/test/internal/rig"
)

var plainConfig = rig.FileConfig("50-plain", "/etc/plain", "plain")

// emptyInit returns a cpio archive whose /init cannot run. Mere garbage would not
// do, since this kernel then boots without an initramfs.
func emptyInit() []byte {
	const name = "init\x00"
	archive := []byte("070701")
	for _, field := range []int{1, 0o100755, 0, 0, 1, 0, 0, 0, 0, 0, 0, len(name), 0} {
		archive = fmt.Appendf(archive, "%08x", field)
	}
	return append(archive, name+"\x00"...)
}

func TestRecovery(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	quick := f.pipeline(noInitramfs(t))
	good := quick.Build(plainConfig)
	m := newMachine(t, f.disk(good, "--size", "1200M"))

	// The deadline must outlast a start-up, however loaded this machine is.
	var deadline string
	m.step("install", func(*testing.T) {
		m.powerOn()
		m.awaitStart()
		begun := time.Now()
		m.awaitSettled()
		deadline = fmt.Sprintf("hostlayer.health-deadline=%.0f", 30+3*time.Since(begun).Seconds())
	})
	m.step("a failing health program", func(*testing.T) {
		bad := quick.Build(plainConfig, rig.KernelConfig("60-args", deadline), rig.Config("70-check", "3.4.0", `
			storage:
			  files: [{path: /etc/hostlayer/health.d/app, mode: 0755, contents: {source: "`+rig.DataURL("#!/bin/sh\necho no answer\nexit 1\n")+`"}}]
		`))
		m.bootInto(bad)
		m.awaitStart()
		m.awaitRunning()
		m.wantRolledBack(bad, good, "no answer")
		m.wantEvent("healthy", good)
		m.wantEvent("rolled-back", bad)
	})
	m.step("a boot that hangs", func(*testing.T) {
		bad := quick.Build(plainConfig, rig.KernelConfig("60-args", "hostlayer.health-deadline=45"), rig.UnitConfig("70-hang", "hang.service",
			"[Unit]\nDefaultDependencies=no\nBefore=sysinit.target\n[Service]\nType=oneshot\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=sysinit.target\n"))
		m.bootInto(bad)
		m.awaitStart()
		m.awaitRunning()
		m.wantRolledBack(bad, good, "not healthy within")
	})
	m.step("a boot that ends in emergency mode", func(*testing.T) {
		bad := quick.Build(rig.KernelConfig("60-args", deadline), rig.FileConfig("70-fstab", "/etc/fstab", "none /mnt nofs defaults 0 0\n"))
		m.bootInto(bad)
		m.awaitStart()
		m.expect("You are in emergency mode")
		m.awaitRunning()
		m.wantRolledBack(bad, good, "mnt.mount")
	})
	m.step("a deployment that cannot be mounted", func(t *testing.T) {
		bad := quick.Build(rig.FileConfig("50-plain", "/etc/plain", "damaged"))
		m.apply(bad).Want(t, 0)
		m.run("cd /sysroot/hostlayer/deployments; rm -r $(ls | sort -n | tail -n1)/top")
		m.reboot()
		m.expect("hostlayer-init: error: mount /")
		m.awaitRunning()
		m.wantRolledBack(bad, good, "a directory of the deployment is gone")
		m.run("ls /boot/loader/entries", "+0-1.conf")
	})
	m.step("a kernel that is cut short is refused", func(t *testing.T) {
		bad := f.pipeline(changeBootFile(t, "vmlinuz", func(data []byte) []byte { return data[:len(data)/2] })).Build(plainConfig)
		m.apply(bad).Want(t, 2, "could not start its kernel, since it is cut short")
	})
	m.step("a broken initramfs", func(t *testing.T) {
		bad := f.pipeline(changeBootFile(t, "initrd.img", func([]byte) []byte { return emptyInit() })).Build(plainConfig)
		m.bootInto(bad)
		m.expect("Kernel panic")
		m.awaitRunning()
		m.wantRolledBack(bad, good, "used up its boot attempts")
	})
}

// bootLastTry is bootInto for an update that nothing marks bad. It spares the
// first two tries, which TestRecovery goes through with a broken initramfs.
func (m *machine) bootLastTry(image rig.Image) {
	m.t.Helper()
	m.apply(image).Want(m.t, 0)
	m.run(`entry=$(ls /boot/loader/entries/*+3-0.conf); mv $entry ${entry%+*}+1-2.conf`)
	m.reboot()
}

func TestFailuresBeforeTheHealthCheck(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	quick := f.pipeline(noInitramfs(t))
	good := quick.Build(plainConfig)
	m := newMachine(t, f.disk(good))
	m.step("install", func(*testing.T) {
		m.powerOn()
		m.awaitRunning()
	})
	m.step("a systemd that gives up", func(*testing.T) {
		bad := quick.Build(rig.KernelConfig("60-args", "systemd.unit=absent.target"), rig.Config("70-rescue", "3.4.0", `
			systemd:
			  units: [{name: rescue.target, mask: true}]
		`))
		m.bootLastTry(bad)
		m.expect("rescue.target masked")
		m.awaitRunning()
		m.wantRolledBack(bad, good, "used up its boot attempts")
	})
	m.step("an applier that cannot run", func(*testing.T) {
		bad := quick.Build(rig.FileConfig("70-check", "/etc/systemd/system/hostlayer-health.service.d/absent.conf", "[Service]\nExecStart=\nExecStart=/absent\n"))
		m.bootLastTry(bad)
		// The reboot may come before the agent.
		m.expect(good.Digest)
		m.agent.seen = m.agent.starts.Load()
		m.awaitRunning()
		m.wantRolledBack(bad, good, "health check crashed or could not start")
	})
}

func TestNewKernel(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	old := f.pipeline(noInitramfs(t)).Build(plainConfig)
	// The base has one kernel. This copy differs in padding, and comes with the stock initramfs.
	kernel := changeBootFile(t, "vmlinuz", func(data []byte) []byte { return append(data, make([]byte, 512)...) })
	newer := f.pipeline(kernel)
	update := newer.Build(plainConfig)
	_, oldKernel := bootFile(t, "vmlinuz")
	m := newMachine(t, f.disk(old))
	wantKernel := func(image []byte, initramfs bool) {
		m.t.Helper()
		m.run(`entry=$(cat /sys/firmware/efi/efivars/LoaderEntrySelected-* | tail -c +5 | tr -d '\000')
			sha256sum /boot$(sed -n 's/^linux //p' /boot/loader/entries/$entry)`, fmt.Sprintf("%x", sha256.Sum256(image)))
		if got := strings.Contains(m.run("dmesg"), "Run /init as init process"); got != initramfs {
			m.t.Errorf("the kernel ran an initramfs: %v, want %v", got, initramfs)
		}
	}
	m.step("takes effect", func(*testing.T) {
		m.powerOn()
		m.awaitRunning()
		m.bootInto(update)
		m.awaitRunning()
		m.wantDone(update)
		wantKernel(kernel[0].Data, true)
	})
	m.step("rolls back", func(*testing.T) {
		m.run("hostlayer-applier rollback")
		m.reboot()
		m.awaitRunning()
		m.wantDone(old)
		wantKernel(oldKernel, false)
	})
	m.step("is left if it has no driver for the disk", func(*testing.T) {
		bad := newer.Build(rig.KernelConfig("60-args", "initcall_blacklist=nvme_init", "rd.timeout=10"))
		m.bootLastTry(bad)
		m.expect("Timed out waiting for device")
		m.awaitRunning()
		m.wantRolledBack(bad, old, "used up its boot attempts")
	})
}

func TestNoFallbackNeverLoops(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	image := f.pipeline(noInitramfs(t)).Build(rig.UnitConfig("70-app", "app.service", service("ExecStart=/bin/false")))
	m := newMachine(t, f.disk(image))
	m.step("an unhealthy host stays up", func(t *testing.T) {
		m.powerOn()
		m.awaitStart()
		m.expect("the host stays up")
		m.try("systemctl is-system-running --wait").Want(t, 1, "degraded")
		if status := m.status(); status.Reason != "Unhealthy" {
			t.Errorf("the host is %s (%s), want Unhealthy", status.State, status.Reason)
		}
	})
	m.step("init stops and says why", func(*testing.T) {
		m.run("rm -r /sysroot/hostlayer/deployments/1/top")
		m.reboot()
		m.expect("hostlayer-init: error: mount / of deployment 1")
		m.expect("the host stops here")
	})
}
