//go:build vm

package vm_test

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const (
	wants  = "/etc/systemd/system/multi-user.target.wants/"
	dropIn = "/etc/systemd/system/firstboot.service.d/override.conf"
	caFile = "/etc/etcd/ca/ca.crt"
	caLink = "/etc/etcd/generated_certs/node/ca.crt"
	wired  = "[Match]\nName=eth0\n[Network]\nAddress=10.0.2.15/24\n"
)

func service(lines string) string {
	return "[Service]\n" + lines + "\n[Install]\nWantedBy=multi-user.target\n"
}

// credential returns the arguments with which QEMU hands systemd a credential.
func credential(name, value string) []string {
	return []string{"-smbios", "type=11,value=io.systemd.credential.binary:" + name + "=" + base64.StdEncoding.EncodeToString([]byte(value))}
}

var vendorServices = []tarball.File{
	tarball.Regular(vendorUnits+"openvswitch.service", 0o644, []byte(service("ExecStart=/bin/sleep infinity"))),
	tarball.Regular(vendorUnits+"ovsdb-server.service", 0o644, []byte("[Service]\nExecStart=/bin/true\n")),
	tarball.Regular(vendorUnits+"firstboot.service", 0o644, []byte(service("Type=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh -c 'echo $$FROM >/run/from'"))),
}

var networkConfig = rig.Config("10-network", "3.4.0", `
	systemd:
	  units: [{name: systemd-networkd.service, enabled: true}]
`)

var dropInAsFile = rig.Config("50-firstboot", "3.1.0", `
	storage:
	  files: [{path: `+dropIn+`, mode: 0644, filesystem: root, contents: {source: "`+rig.DataURL("[Service]\nEnvironment=FROM=drop-in\n")+`"}}]
`)

var foundingConfig = founding("50-firstboot", `[{name: override.conf, contents: "[Service]\nEnvironment=FROM=drop-in\n"}]`)

// founding returns the config of the founding faults, with the drop-ins of firstboot.service.
func founding(name, dropIns string) string {
	return rig.Config(name, "3.1.0", `
	storage:
	  files: [{path: `+caFile+`, contents: {source: "data:,new"}}]
	  links: [{path: `+caLink+`, target: `+caFile+`, hard: true}]
	systemd:
	  units:
	    - {name: openvswitch.service, enabled: true}
	    - {name: ovsdb-server.service, enabled: true}
	    - name: pivot.service
	      dropins: [{name: 10-env.conf, contents: "[Service]\n"}]
	    - name: firstboot.service
	      enabled: true
	      dropins: `+dropIns+`
`)
}

// TestCoreLife is the life of one host, and the part that CI runs.
func TestCoreLife(t *testing.T) {
	t.Parallel()
	var registry stall
	f := newFleet(t, registry.wrap)
	stock, quick := f.pipeline(vendorServices), f.pipeline(vendorServices, noInitramfs(t))
	generic := stock.Build(networkConfig)
	target := quick.Build(networkConfig, dropInAsFile)
	configs := []string{networkConfig, foundingConfig, rig.KernelConfig("60-args", "release=good", "transparent_hugepage=never")}
	update := quick.Build(configs...)
	m := newMachine(t, f.disk(generic), slices.Concat(
		credential("hostlayer.image", fromGuest(target.Image)),
		credential("hostlayer.hostname", "node-7"),
		credential("hostlayer.network.wired.network", wired))...)

	var identity string
	const readIdentity = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub /proc/sys/kernel/hostname"
	m.step("the stock initramfs boots the disk", func(*testing.T) {
		registry.absent.Store(true)
		m.powerOn()
		m.awaitRunning()
		m.wantDone(generic)
		m.run("journalctl -b -u initrd-switch-root.service", "Switch Root")
		m.want("findmnt -no FSTYPE /; findmnt -no FSTYPE /boot; touch /tmp/x /etc/x /var/x /root/x", "overlay\nvfat")
		m.try("touch /usr/x").Want(m.t, 1, "Read-only file system")
		identity = m.run(readIdentity, "node-7")
	})
	m.step("first boot waits for the registry and reaches its target", func(*testing.T) {
		m.expect("waiting for the registry")
		registry.absent.Store(false)
		m.awaitRunning()
		m.wantDone(target)
		m.awaitFirstBootDone()
		m.want(readIdentity, identity)
		m.run("cat "+dropIn, "FROM=drop-in")
	})
	m.step("a power cut during apply leaves the host whole", func(*testing.T) {
		m.run(`echo '# local' >>/etc/ssh/sshd_config; echo data >/var/lib/data
			ln -s /etc/systemd/system/openvswitch.service ` + wants + `
			mkdir -p $(dirname ` + caLink + `); echo old >` + caLink + `; sync`)
		registry.cutPowerAt(m, update.Layers[1].Digest, func() { m.start(applyCommand(update)) })
		m.awaitRunning()
		m.wantDone(target)
		m.want("systemctl show -P ConditionResult hostlayer-firstboot.service", "no")
	})
	m.step("an update repairs the founding faults and keeps local changes", func(*testing.T) {
		m.bootInto(update)
		m.awaitRunning()
		m.wantDone(update)
		m.want("readlink "+wants+"openvswitch.service; systemctl is-active openvswitch.service", vendorUnits+"openvswitch.service\nactive")
		m.want("test "+caLink+" -ef "+caFile+"; cat "+caLink, "new")
		m.want("test -f "+dropIn+"; cat /run/from", "drop-in")
		m.want("tail -n1 /etc/ssh/sshd_config; cat /var/lib/data", "# local\ndata")
		m.want(readIdentity, identity)
		m.run("cat /proc/cmdline /sys/kernel/mm/transparent_hugepage/enabled", "release=good", "[never]")
	})
	m.step("a failing unit is rolled back with its kernel arguments", func(t *testing.T) {
		bad := quick.Build(networkConfig, foundingConfig, rig.KernelConfig("60-args", "release=bad"),
			rig.UnitConfig("70-app", "app.service", service("ExecStart=/bin/false")))
		m.bootInto(bad)
		m.awaitStart()
		m.awaitRunning()
		m.wantRolledBack(bad, update, "app.service")
		m.wantEvent("rolled-back", bad)
		m.run("! grep release=bad /proc/cmdline && cat /proc/cmdline", "release=good")
		m.apply(bad).Want(t, 1, "failed on this host before")
		m.apply(bad, "--force", "--dry-run").Want(t, 0)
	})
	m.step("an unbootable image is rolled back after one try", func(t *testing.T) {
		bad := quick.Build(append(configs, rig.Config("70-systemd", "3.4.0", `
			storage:
			  files: [{path: /usr/lib/systemd/systemd, mode: 0755, contents: {source: "data:,no%20program"}}]
		`))...)
		m.bootInto(bad)
		m.expect("hostlayer-init: error: start /usr/lib/systemd/systemd: exec format error")
		if between := m.expect(update.Digest); strings.Contains(between, bad.Digest) {
			t.Errorf("the bad image was tried again:\n%s", between)
		}
		m.awaitRunning()
		m.wantRolledBack(bad, update, "exec format error")
		m.want("tail -n1 /etc/ssh/sshd_config; cat /var/lib/data", "# local\ndata")
	})
}
