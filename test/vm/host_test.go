//go:build vm

package vm_test

import (
	"strings"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// awaitRunning waits for the next start, which must end with no failed unit. That includes the health check.
func (m *machine) awaitRunning() {
	m.t.Helper()
	m.awaitStart()
	m.awaitSettled()
}

// awaitSettled is awaitRunning for a boot that has started.
func (m *machine) awaitSettled() {
	m.t.Helper()
	// Until systemd listens, systemctl fails at once and prints nothing.
	m.run(`until state=$(systemctl is-system-running --wait) || [ -n "$state" ]; do sleep 1; done
		[ "$state" = running ] || { echo "$state"; systemctl status --failed; exit 1; }`)
}

// reboot restarts the guest, whose shutdown must be clean.
func (m *machine) reboot() {
	m.t.Helper()
	m.skipConsole()
	m.start("systemctl reboot")
	m.wantCleanShutdown("reboot: Restarting system")
}

// wantCleanShutdown reads the console up to the kernel's last words.
func (m *machine) wantCleanShutdown(last string) {
	m.t.Helper()
	// The journal outlives systemd, and may then try to reach it.
	shutdown := strings.ReplaceAll(m.expect(last), "Failed to send WATCHDOG=1", "")
	if strings.Contains(shutdown, "Failed") || strings.Contains(shutdown, "FAILED") {
		m.t.Errorf("the shutdown had failures:\n%s", shutdown)
	}
}

func (m *machine) status() rig.Status {
	m.t.Helper()
	return rig.Decode[rig.Status](m.t, m.run("hostlayer-applier status --json"))
}

// applyCommand brings the network up, with no route beyond QEMU's own, and applies image.
// A guest that needs that will boot with no network, so its health check must not ask the registry.
func applyCommand(image rig.Image, flags ...string) string {
	return `systemctl -q is-enabled systemd-networkd && ls /etc/systemd/network/*.network >/dev/null 2>&1 ||
		{ mkdir -p /etc/hostlayer; echo '{"ignoreRegistry": true}' >/etc/hostlayer/health.json; }
		ip address replace 10.0.2.15/24 dev eth0; ip link set eth0 up` + "\n" +
		"hostlayer-applier apply " + fromGuest(image.Image) + " " + strings.Join(flags, " ")
}

func (m *machine) apply(image rig.Image, flags ...string) testkit.Result {
	m.t.Helper()
	return m.try(applyCommand(image, flags...))
}

// bootInto applies image and reboots, and does not wait for the boot.
func (m *machine) bootInto(image rig.Image) {
	m.t.Helper()
	m.apply(image).Want(m.t, 0)
	m.reboot()
}

// wantDone checks that the host runs image, with nothing staged and nothing wrong.
func (m *machine) wantDone(image rig.Image) {
	m.t.Helper()
	if status := m.status(); status.State != "Done" || status.Booted.ID() != image.Digest {
		m.t.Fatalf("the host is %s (%s) on %s, want Done on %s", status.State, status.Message, status.Booted.ID(), image.Digest)
	}
}

// wantRolledBack checks that the host has left failed for good, and says why.
func (m *machine) wantRolledBack(failed, good rig.Image, cause string) {
	m.t.Helper()
	status := m.status()
	if status.Reason != "RolledBack" || status.Booted.ID() != good.Digest || status.Failed.ID() != failed.Digest || status.Staged != nil {
		m.t.Fatalf("the host is %s (%s) on %s, and %q failed; want RolledBack from %s to %s",
			status.State, status.Reason, status.Booted.ID(), status.Failed.ID(), failed.Digest, good.Digest)
	}
	if !strings.Contains(status.Message, cause) {
		m.t.Errorf("the status lacks the cause %q: %s", cause, status.Message)
	}
}

// wantEvent checks that this boot's journal has one entry of a kind, about image.
func (m *machine) wantEvent(kind string, image rig.Image) {
	m.t.Helper()
	m.want("journalctl --sync; journalctl -b -o cat --output-fields=HOSTLAYER_DIGEST HOSTLAYER_EVENT="+kind, image.Digest)
}

func (m *machine) awaitFirstBootDone() {
	m.t.Helper()
	m.run("until test -e /var/lib/hostlayer/firstboot-done.json; do sleep 1; done")
}
