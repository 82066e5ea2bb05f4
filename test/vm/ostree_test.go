//go:build vm

package vm_test

import (
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const (
	saved       = "/var/lib/hostlayer/saved"
	secondBoot  = "rebooting once more"
	bootEntries = "ls /boot/loader/entries | wc -l"
)

// ostreeRelease returns the configs of an application that has a file in /etc and two in /var, and reads them at boot.
func ostreeRelease(name string, more ...string) []string {
	return append([]string{
		rig.FileConfig("60-app", "/etc/app.conf", name, "/usr/local/bin/app", name),
		rig.Config("60-core", "3.4.0", `passwd: {users: [{name: core, sshAuthorizedKeys: ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB `+name+`"]}]}`),
		rig.UnitConfig("60-unit", "app.service", service("Type=oneshot\nRemainAfterExit=yes\nExecStart=/bin/cat /etc/app.conf /usr/local/bin/app\nStandardOutput=file:/run/app")),
		rig.KernelConfig("60-args", "release="+name),
	}, more...)
}

// wantRelease checks what the configs of ostreeRelease and the founding faults ask for, and the host's own files.
func (m *machine) wantRelease(name string) {
	m.t.Helper()
	m.want("cat /run/app", name+name)
	m.want("grep -o 'release=[a-z]*' /proc/cmdline", "release="+name)
	m.want("find /home/core/.ssh -type f -user core -exec cut -d' ' -f3 {} +", name)
	m.want("readlink "+wants+"openvswitch.service; systemctl is-active openvswitch.service", vendorUnits+"openvswitch.service\nactive")
	m.want("stat -c %i "+caLink+" "+caFile+" | uniq | wc -l; cat "+caLink, "1\nnew")
	m.want("test -f "+dropIn+"; cat /run/from", "drop-in")
	m.want("tail -n1 /etc/issue; cat /etc/mine /var/lib/data", "local\nmine\ndata")
	m.run("hostlayer-applier verify")
}

// TestOstreeLife is the life of a host that ostree boots. Of all its programs, only bootc is a stand-in.
func TestOstreeLife(t *testing.T) {
	t.Parallel()
	pipeline, m := newOstreeMachine(t, vendorServices...)
	one := pipeline.Build(ostreeRelease("one", founding("40-founding", "[]"), dropInAsFile, rig.FileConfig("70-old", "/etc/old.conf", "old", "/opt/old/file", "old"))...)
	two := pipeline.Build(ostreeRelease("two", foundingConfig)...)
	bad := pipeline.Build(ostreeRelease("bad", foundingConfig, rig.FileConfig("70-new", "/etc/new.d/file", "new"),
		rig.UnitConfig("70-broken", "broken.service", service("ExecStart=/bin/false")))...)

	m.step("ostree stages an image on a host that has files of its own", func(*testing.T) {
		m.powerOn()
		m.awaitRunning()
		m.want("for dir in /sysroot /boot /usr; do findmnt -no VFS-OPTIONS $dir | cut -d, -f1; done", "ro\nro\nro")
		m.run(`mkdir -p /usr/local/bin $(dirname ` + caLink + `)
			printf ignition | tee /etc/app.conf /usr/local/bin/app ` + caLink + `
			ln -s /etc/systemd/system/openvswitch.service ` + wants + `
			echo local >>/etc/issue; echo data >/var/lib/data`)
		m.run("PATH=$PATH:/var\n" + applyCommand(one))
		m.run("ostree admin status", "(staged)")
		m.want(bootEntries+"; test ! -e /run/reboot-required", "1")
		// Only a merge at shutdown can carry this over.
		m.run("echo mine >/etc/mine")
	})
	m.step("its first boot takes /etc over and repairs the founding faults", func(*testing.T) {
		m.reboot()
		m.awaitStart()
		m.expect(secondBoot)
		m.awaitRunning()
		m.wantDone(one)
		m.wantRelease("one")
		m.want(bootEntries+"; cat /etc/old.conf /opt/old/file", "2\noldold")
		m.want("cd "+saved+"; cat etc/app.conf var/usrlocal/bin/app ."+caLink, strings.Repeat("ignition", 3))
	})
	m.step("the next update takes one boot, and moves the drop-in", func(*testing.T) {
		m.bootInto(two)
		m.awaitRunning()
		m.wantDone(two)
		m.wantRelease("two")
		m.run("test ! -e /etc/old.conf; test ! -e /opt/old")
	})
	m.step("a failing unit is rolled back with its files and kernel arguments", func(t *testing.T) {
		m.bootInto(bad)
		m.awaitStart()
		m.awaitRunning()
		m.wantRolledBack(bad, two, "broken.service")
		m.wantEvent("rolled-back", bad)
		m.wantRelease("two")
		m.run("test ! -e /etc/new.d")
		m.apply(bad).Want(t, 1, "failed on this host before")
	})
	m.step("a merge that fails at shutdown is reported in ostree's words", func(t *testing.T) {
		m.apply(bad, "--force").Want(t, 0)
		m.start("touch /etc/new.d; systemctl reboot")
		m.awaitStart()
		m.run("until systemctl -q is-active hostlayer-health.service; do ! systemctl -q is-failed hostlayer-health.service || exit; sleep 5; done")
		m.wantRolledBack(bad, two, "newly defaults to directory")
	})
	m.step("pin and gc reach ostree", func(*testing.T) {
		m.run("hostlayer-applier pin; ostree admin status", "Pinned: yes")
		m.run("hostlayer-applier gc --rollback")
		m.want(bootEntries+"; ls -d /ostree/deploy/default/deploy/*/ | wc -l", "1\n1")
	})
}
