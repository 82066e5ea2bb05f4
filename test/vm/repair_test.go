//go:build vm

package vm_test

import (
	"testing"

	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func TestRepair(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	first := f.pipeline(noInitramfs(t)).Build(plainConfig)
	// A padded copy stands in for another kernel, so that the rollback has one to itself.
	padded := changeBootFile(t, "vmlinuz", func(data []byte) []byte { return append(data, make([]byte, 4096)...) })
	// The guest boots with no network.
	second := f.pipeline(noInitramfs(t), padded).Build(rig.FileConfig("50-plain", "/etc/plain", "second"))
	m := newMachine(t, f.disk(first, "--size", "1500M"))

	m.step("two deployments", func(*testing.T) {
		m.powerOn()
		m.awaitRunning()
		m.run("echo edit >/etc/local")
		m.bootInto(second)
		m.awaitRunning()
	})
	m.step("the rollback's kernel and a base program are damaged", func(t *testing.T) {
		m.run(`truncate -s 4096 /boot$(sed -n 's/^linux //p' /boot/loader/entries/*-1.conf)
			printf rot | dd conv=notrunc seek=1 bs=1 of=$(ls /sysroot/hostlayer/storage/overlay/*/diff/usr/bin/tac)
			rm /sysroot/hostlayer/storage/overlay/*/diff/usr/bin/factor`)
		m.run("! tac /etc/local && ! factor 6")
		m.run("systemctl start hostlayer-verify-deep.service; journalctl --sync; journalctl -b -u hostlayer-verify-deep", "/vmlinuz", "/usr/bin/tac", "/usr/bin/factor")
		if status := m.status(); status.Reason != "Damaged" {
			t.Fatalf("the host is %s (%s)", status.State, status.Message)
		}
	})
	m.step("the running host is repaired", func(*testing.T) {
		m.run("ip address replace 10.0.2.15/24 dev eth0; ip link set eth0 up; hostlayer-applier repair", "Repaired /boot/hostlayer/kernel-", "/usr/bin/tac")
		m.want("tac /etc/local; factor 6", "edit\n6: 2 3")
		m.wantDone(second)
	})
	// The loader's own choice shows what the repair has left: a rollback would copy the kernel again by itself.
	m.step("both deployments boot", func(*testing.T) {
		m.run("bootctl set-oneshot $(basename /boot/loader/entries/*-1.conf)")
		for _, image := range []rig.Image{first, second} {
			m.reboot()
			m.awaitRunning()
			m.want("tac /etc/local /etc/plain", "edit\n"+map[string]string{first.Digest: "plain", second.Digest: "second"}[image.Digest])
		}
		m.wantDone(second)
	})
}
