//go:build vm

package vm_test

import (
	"slices"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// reachable is a host with sshd, a network that systemd-networkd sets up, and a watchdog's driver.
var reachable = []string{
	rig.KernelConfig("40-args", "hostlayer.health-deadline=180"),
	rig.Config("41-units", "3.4.0", `
		systemd:
		  units:
		    - {name: ssh.service, mask: false, enabled: true}
		    - {name: systemd-networkd.service, enabled: true}
	`),
	rig.UnitConfig("42-driver", "driver.service", "[Service]\nType=oneshot\nExecStart=modprobe i6300esb\n[Install]\nWantedBy=multi-user.target\n"),
	// This one fails on every image, and so is no update's fault.
	rig.UnitConfig("43-broken", "broken.service", "[Unit]\nConditionPathExists=/var/broken\n[Service]\nExecStart=/bin/false\n[Install]\nWantedBy=multi-user.target\n"),
}

func network(name string) string {
	return rig.FileConfig("50-network", "/etc/systemd/network/10-wired.network", "[Match]\nName="+name+"\n[Network]\nAddress=10.0.2.15/24\n")
}

func TestHealthyMeansReachable(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	pipeline := f.pipeline(noInitramfs(t))
	build := func(configs ...string) rig.Image { return pipeline.Build(slices.Concat(reachable, configs)...) }
	good := build(network("eth0"))
	m := newMachine(t, f.disk(good), "-device", "i6300esb")
	apply := func(image rig.Image, flags string) string {
		return "until ip -br address show eth0 | grep -q 10.0.2.15; do sleep 1; done; hostlayer-applier apply " + fromGuest(image.Image) + " " + flags
	}
	const watchdog = "cat /sys/class/watchdog/watchdog0/state"

	m.step("install", func(*testing.T) {
		m.powerOn()
		m.awaitRunning()
		m.want("systemctl is-active ssh", "active")
	})
	m.step("a typo for sshd and a network that matches nothing", func(*testing.T) {
		bad := build(network("eth9"), rig.FileConfig("60-sshd", "/etc/ssh/sshd_config.d/10-typo.conf", "PermitRootLogn no\n"))
		m.run(apply(bad, ""))
		m.reboot()
		m.awaitStart()
		m.awaitRunning()
		m.wantRolledBack(bad, good, "ssh.service, which ran before this update")
	})
	m.step("a lost network takes a real reboot and falls back", func(t *testing.T) {
		bad := build(network("eth9"))
		testkit.Run(t, rig.Builder(t), "diff", "--tls-verify=false", good.Image, bad.Image).Want(t, 0, "reboot", "the kernel keeps through a soft reboot")
		m.skipConsole()
		m.start(apply(bad, "--now"))
		m.expect("reboot: Restarting system")
		m.awaitStart()
		m.run("until mountpoint /boot; do sleep 1; done")
		if status := m.status(); status.State != "Working" || status.Reason != "Checking" {
			t.Errorf("on trial the host is %s (%s)", status.State, status.Reason)
		}
		m.awaitRunning()
		m.wantRolledBack(bad, good, "the registry does not answer")
		m.try(apply(bad, "")).Want(t, 1, "failed on this host before")
	})
	m.step("the watchdog ends a frozen trial", func(*testing.T) {
		freeze := "until " + watchdog + " | grep -qx active; do sleep 1; done; echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger"
		bad := build(network("eth0"), rig.UnitConfig("60-freeze", "freeze.service",
			"[Service]\nType=oneshot\nExecStart=/bin/sh -c '"+freeze+"'\n[Install]\nWantedBy=multi-user.target\n"))
		m.bootLastTry(bad)
		m.expect("Kernel panic")
		m.agent.seen = m.agent.starts.Load()
		m.awaitRunning()
		m.wantRolledBack(bad, good, "used up its boot attempts")
	})
	m.step("a unit that failed before the reboot does not fail a good update", func(*testing.T) {
		next := build(network("eth0"), plainConfig, rig.FileConfig("60-touch", "/etc/systemd/system/broken.service.d/new.conf", "[Unit]\nDescription=Changed\n"))
		m.run(apply(next, "--download-only"))
		m.run("hostlayer-applier pin")
		m.run(apply(next, ""), "Layers: 0 of")
		m.run("touch /var/broken; systemctl start broken; until systemctl is-failed broken; do sleep 1; done")
		m.reboot()
		m.awaitStart()
		m.run("until systemctl is-active hostlayer-health; do sleep 2; done; systemctl is-failed broken")
		m.wantDone(next)
		m.run("journalctl -b -u hostlayer-health", "the watchdog is armed")
		m.want(watchdog, "inactive")
		m.run("hostlayer-applier history", "apply by test-agent.service: rolled-back", "apply by test-agent.service: healthy")
	})
	m.step("kernel arguments of the host's own have a trial", func(*testing.T) {
		m.run("rm /var/broken; hostlayer-applier kargs --append own=1")
		m.reboot()
		m.awaitRunning()
		m.run("cat /proc/cmdline /sysroot/hostlayer/host.json; hostlayer-applier history", " own=1 ", `"own=1"`, "kargs by test-agent.service: healthy")
	})
}
