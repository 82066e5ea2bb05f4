//go:build vm

package vm_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// onFullBase builds on one of the bases of `make full-bases`, with all its units.
func (f *fleet) onFullBase(name string, flags ...string) rig.Image {
	t := f.t
	t.Helper()
	tar := filepath.Join(filepath.Dir(testkit.DebianTar(t)), "full-"+name+".tar")
	if _, err := os.Stat(tar); err != nil {
		testkit.Lack(t, "the bases of examples/base: run `make full-bases`")
	}
	configs := rig.Folder(t, rig.Config("50-ops", "3.4.0", "passwd: {users: [{name: ops, groups: [sudo]}]}"),
		// With no route and no name server, the guest reaches only this machine, whichever time servers its base knows.
		rig.FileConfig("50-closed", "/etc/systemd/network/99-wired.network.d/closed.conf", "[DHCPv4]\nUseGateway=no\nUseRoutes=no\nUseDNS=no\n"))
	return rig.Built(t, f.pipelineOn(tar, nil).Try(append(flags, "--strict", configs)...))
}

// TestShippedBase patches a host on the base of examples/base, as a scheduled pipeline would.
func TestShippedBase(t *testing.T) {
	t.Parallel()
	var downloads rig.Spoiler
	f := newFleet(t, downloads.Wrap)
	old := f.onFullBase("old")
	patched := f.onFullBase("ssl", "--delta-from", old.Image)
	layer := rig.Manifest(t, patched).Layers[0]
	if layer.Digest == rig.Manifest(t, old).Layers[0].Digest {
		t.Skip("Debian has no security update for OpenSSL since its last point release")
	}
	m := newMachine(t, f.disk(old))

	const identity, openssl = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub", "dpkg-query -W -f '${Version}' libssl3t64"
	wantUsable := func() {
		m.run("/usr/lib/systemd/systemd-networkd-wait-online --any --ipv4 --timeout 300; ip -4 address show eth0", "10.0.2.15/24", "dynamic")
		m.want("systemctl is-active ssh systemd-resolved systemd-timesyncd | xargs", "active active active")
		m.run("cat /etc/resolv.conf", "nameserver 127.0.0.53")
		m.want("runuser -u ops -- sudo -n id -un 2>&1", "root")
	}
	var own, before string
	m.step("install", func(*testing.T) {
		m.powerOn()
		m.awaitRunning()
		m.wantDone(old)
		wantUsable()
		own, before = m.run(identity), m.run(openssl)
	})
	m.step("a patch comes by a delta", func(t *testing.T) {
		downloads.Spoil("", 0, nil)
		applied := m.try("hostlayer-applier apply "+fromGuest(patched.Image)).Want(t, 0, "deltas save")
		t.Log(strings.TrimSpace(applied.Stdout + applied.Stderr))
		if count := downloads.Downloads(layer.Digest.String()); count > 0 {
			t.Errorf("the base's layer was pulled %d times", count)
		}
	})
	m.step("and boots healthy", func(t *testing.T) {
		m.reboot()
		m.awaitRunning()
		m.wantDone(patched)
		m.run("hostlayer-applier history", ": healthy")
		wantUsable()
		m.want(identity, own)
		testkit.Run(t, rig.Builder(t), "diff", "--tls-verify=false", "--cache-dir", rig.SharedCache(t), old.Image, patched.Image).
			Want(t, 0, "changed libssl3t64 ("+before+" => "+m.run(openssl)+")")
	})
}
