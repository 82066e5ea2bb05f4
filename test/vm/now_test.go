//go:build vm

package vm_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/test/internal/rig"
)

var nowPolicy = rig.DisruptionPolicy(`
	files:
	  - {path: /etc/app/version, actions: [{type: Restart, restart: {serviceName: app.service}}]}
	  - {path: /etc/app/sandbox, actions: [{type: Reload, reload: {serviceName: sandbox.service}}]}
	  - {path: /etc/hostlayer/health.d, actions: [{type: None}]}
	  - {path: /usr/share/app, actions: [{type: None}]}
	  - {path: /opt/app, actions: [{type: None}]}
	  - {path: /var/lib/app, actions: [{type: None}]}
	units:
	  - {name: extra.service, actions: [{type: Restart, restart: {serviceName: extra.service}}]}
`)

// The default policy reloads crio for the last of these, and the guest has none.
var versionFiles = []string{"/etc/app/version", "/etc/app/sandbox", "/usr/share/app/version", "/opt/app/version", "/var/lib/app/version", "/etc/crio/policies/version"}

const (
	bootID = "cat /proc/sys/kernel/random/boot_id"
	// treeSum covers names, modes, owners and bytes, but for the marks that systemd leaves.
	treeSum = `find /etc /opt /usr/share/app /usr/lib/hostlayer /var/lib/app ! -name .updated ! -name .pwd.lock -printf '%p %y %m %U:%G %l\n' | sort | sha256sum
		find /etc /opt /usr/share/app /usr/lib/hostlayer/configs /var/lib/app -type f ! -name .updated ! -name .pwd.lock | sort | xargs cat | sha256sum`
	inSandbox = "nsenter -m -t $(systemctl show -P MainPID sandbox.service) "
)

// release is an image whose app has a version.
type release struct {
	rig.Image
	version string
}

// nowHost is a machine with the app, and the release that it should run.
type nowHost struct {
	*machine
	pipeline *rig.Pipeline
	beats    *beats
	runs     release
}

func (h *nowHost) build(version string, more ...string) release {
	var files []string
	for _, name := range versionFiles {
		files = append(files, name, version+"\n")
	}
	return release{h.pipeline.Build(append(more, nowPolicy, rig.FileConfig("50-app", files...))...), version}
}

// wantRuns checks that files, service, `status` and `verify` all agree on a release.
func (h *nowHost) wantRuns(r release) {
	h.t.Helper()
	h.runs = r
	h.wantDone(r.Image)
	h.wantFiles()
}

func (h *nowHost) wantFiles() {
	h.t.Helper()
	h.want("cat "+strings.Join(versionFiles, " ")+" | uniq; cat /etc/local; hostlayer-applier verify", h.runs.version+"\nmine\nThe host matches its booted image.")
	h.beats.await(h.machine, h.runs.version)
}

// restartInto applies a release that `hostlayer diff` says takes action, which ends the guest's userspace.
func (h *nowHost) restartInto(r release, action string) {
	h.t.Helper()
	if way := h.pipeline.Predict(h.runs.Image, r.Image); way.Action != action {
		h.t.Fatalf("diff predicts %+v, want %s", way, action)
	}
	h.skipConsole()
	h.start(applyCommand(r.Image, "--now", ">/dev/console 2>&1"))
	h.expect("Action: " + action)
}

// TestNow takes one host through each way of `apply --now`, and prints the downtime of each.
func TestNow(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	h := &nowHost{pipeline: f.pipeline(appLayer(), noInitramfs(t)), beats: newBeats(t)}
	h.runs = h.build("1")
	m := newMachine(t, f.disk(h.runs.Image), h.beats.port...)
	h.machine = m
	var downtimes strings.Builder
	defer func() { t.Logf("downtime of app.service:\n%s", &downtimes) }()
	arrive := func(way string, r release) {
		fmt.Fprintf(&downtimes, "%-14s %v\n", way, h.beats.downtime(m, h.runs.version, r.version).Round(100*time.Millisecond))
		h.wantRuns(r)
	}
	extra := rig.UnitConfig("60-extra", "extra.service", service("ExecStart=/bin/sleep infinity"))
	var boot string
	var bad release

	m.step("the host boots", func(*testing.T) {
		m.powerOn()
		m.awaitRunning()
		boot = m.run("echo mine >/etc/local; " + bootID)
	})
	m.step("a live switch restarts and reloads what the policy names", func(t *testing.T) {
		next := h.build("2")
		sandbox := m.run("systemctl show -P MainPID sandbox.service")
		result := m.apply(next.Image, "--now", "--json").Want(t, 0, "skipping reload crio.service")
		taken, predicted := rig.Taken(t, result), h.pipeline.Predict(h.runs.Image, next.Image)
		if predicted.Switched = true; taken.Action != "live" || !reflect.DeepEqual(taken, predicted) {
			t.Errorf("apply took %+v, and diff predicts %+v", taken, predicted)
		}
		arrive("live", next)
		m.want(bootID+"; systemctl show -P MainPID sandbox.service; cat /run/reloaded", boot+"\n"+sandbox+"\n2")
		m.want("ls /boot/loader/entries; test ! -e /sysroot/hostlayer/deployments/2/etc/app", "hostlayer-1-1.conf\nhostlayer-2-2.conf")
		// The sandbox sees the new files, and is as tight as it was.
		m.want(inSandbox+"sh -c 'cat /etc/app/sandbox /usr/share/app/version /etc/secret; stat -c %a /usr/games; touch /etc/x 2>&1 | grep -o Read-only'", "2\n2\n0\nRead-only")
	})
	m.step("a live switch that fails its health check goes back", func(t *testing.T) {
		bad = h.build("bad", extra)
		m.apply(bad.Image, "--now").Want(t, 1, "restart extra.service", "app.service", "runs deployment 2 again")
		m.wantRolledBack(bad.Image, h.runs.Image, "app.service")
		h.wantFiles()
		m.want(bootID+"; cat /run/reloaded; systemctl is-system-running; systemctl show -P ActiveState extra.service", boot+"\n2\nrunning\ninactive")
	})
	m.step("the timer skips the failed digest, and follows the tag", func(*testing.T) {
		m.run(`mkdir -p /etc/hostlayer /run/systemd/system/hostlayer-upgrade.timer.d
			echo '{"format": 1, "image": "`+fromGuest(h.pipeline.To)+`", "now": true, "kured": true, "jitter": "1s"}' >/etc/hostlayer/upgrade.json
			systemctl is-active hostlayer-upgrade.timer; systemctl stop hostlayer-upgrade.timer
			printf '[Timer]\nOnCalendar=\nOnActiveSec=1\nRandomizedDelaySec=0\n' >/run/systemd/system/hostlayer-upgrade.timer.d/soon.conf
			systemctl daemon-reload; hostlayer-applier upgrade`, "skipped: "+bad.Digest)
		next := h.build("3", extra)
		m.run(`systemctl start hostlayer-upgrade.timer
			until [ "$(systemctl show -P ExecMainExitTimestampMonotonic hostlayer-upgrade.service)" != 0 ] && ! systemctl -q is-active hostlayer-upgrade.service; do sleep 3; done
			systemctl stop hostlayer-upgrade.timer; journalctl --sync; journalctl -o cat -u hostlayer-upgrade.service`, "switched: the host now runs "+next.Digest)
		arrive("followed, live", next)
		// The root itself is still that of the first deployment.
		m.want("hostlayer-applier gc >/dev/null; test -e /sysroot/hostlayer/deployments/1/top; test ! -e /run/reboot-required; systemctl is-active extra.service; "+bootID, "active\n"+boot)
	})
	unruled := rig.FileConfig("70-unruled", "/etc/unruled", "1")
	m.step("what takes more is left to kured, or done by a soft reboot", func(*testing.T) {
		next := h.build("4", unruled)
		m.run("hostlayer-applier upgrade; test -e /run/reboot-required; rm /etc/hostlayer/upgrade.json", "reboot-requested", "Action: soft-reboot")
		h.restartInto(next, "soft-reboot")
		m.awaitRunning()
		arrive("soft reboot", next)
		m.want(bootID+"; cat /etc/late; test ! -e /run/reboot-required; ! mountpoint -q /run/nextroot", boot+"\nstopped")
		m.want("findmnt -no FSTYPE,PROPAGATION /etc; ls /boot/loader/entries | grep -c + || true", "overlay shared\n0")
	})
	m.step("a power cut before the verdict on a live switch gives the same tree", func(*testing.T) {
		next := h.build("5", unruled, rig.Config("80-gate", "3.4.0", `
			storage:
			  files: [{path: /etc/hostlayer/health.d/gate, mode: 0755, contents: {source: "`+
			rig.DataURL("#!/bin/sh\n[ ! -e /run/hold ] || { echo holding >/dev/console; exec sleep infinity; }\n")+`"}}]
		`))
		m.skipConsole()
		m.run("touch /run/hold\n" + applyCommand(next.Image, "--now", ">/dev/console 2>&1 &"))
		m.expect("holding")
		m.run("hostlayer-applier status", "Working (Switching)")
		tree := m.run("echo since >/etc/since; sync\n" + treeSum)
		m.cutPower()
		m.powerOn()
		m.awaitRunning()
		m.want(treeSum, tree)
		h.wantRuns(next)
	})
	m.step("a new kernel argument takes a reboot", func(*testing.T) {
		next := h.build("6", rig.KernelConfig("60-args", "release=6"))
		h.restartInto(next, "reboot")
		m.awaitRunning()
		arrive("reboot", next)
		m.run("cat /proc/cmdline", "release=6")
	})
	args := rig.KernelConfig("60-args", "release=6")
	m.step("a soft reboot that fails its health check falls back", func(*testing.T) {
		bad := h.build("7", args, rig.UnitConfig("70-broken", "broken.service", service("ExecStart=/bin/false")))
		h.restartInto(bad, "soft-reboot")
		m.awaitStart()
		m.awaitRunning()
		m.wantRolledBack(bad.Image, h.runs.Image, "broken.service")
		h.wantFiles()
	})
	m.step("a soft reboot into a systemd that cannot start falls back", func(*testing.T) {
		bad := h.build("8", args, rig.Config("70-systemd", "3.4.0", `
			storage:
			  files: [{path: /usr/lib/systemd/systemd, mode: 0755, contents: {source: "data:,no%20program"}}]
		`))
		h.restartInto(bad, "soft-reboot")
		m.awaitRunning()
		m.wantRolledBack(bad.Image, h.runs.Image, "exec format error")
		h.wantFiles()
	})
	m.step("a soft reboot whose health check cannot start leads to a trial boot", func(*testing.T) {
		bad := h.build("9", args, rig.Config("70-health", "3.4.0", `
			systemd:
			  units: [{name: hostlayer-health.service, dropins: [{name: lost.conf, contents: "[Service]\nExecStart=\nExecStart=/missing\n"}]}]
		`))
		h.restartInto(bad, "soft-reboot")
		if soft := m.expect("reboot: Restarting system"); strings.Contains(soft, "will not do") {
			m.t.Errorf("the soft reboot was never made:\n%s", soft)
		}
		m.expect(bad.Digest)
	})
}
