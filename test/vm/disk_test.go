//go:build vm

package vm_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

func copyDisk(t *testing.T, disk string) string {
	t.Helper()
	to := t.TempDir() + "/disk.img"
	testkit.Run(t, "cp", "--sparse=always", disk, to).Want(t, 0)
	return to
}

// checkDisk checks the table and the root of a machine that is off. The root must need no recovery.
func checkDisk(t *testing.T, disk string) {
	t.Helper()
	table := testkit.Run(t, "sfdisk", "--json", disk).Want(t, 0)
	if table.Stderr != "" {
		t.Errorf("sfdisk: %s", table.Stderr)
	}
	type partitions struct {
		PartitionTable struct{ Partitions []struct{ Start int64 } }
	}
	root := disk + "?offset=" + strconv.FormatInt(512*rig.Decode[partitions](t, table.Stdout).PartitionTable.Partitions[1].Start, 10)
	if out := testkit.Run(t, "e2fsck", "-fn", root).Want(t, 0).Stdout; strings.Contains(out, "journal recovery") {
		t.Errorf("the root was not shut down cleanly:\n%s", out)
	}
}

func TestTwoMachinesFromOneDisk(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	quick := f.pipeline(noInitramfs(t))
	disk := f.disk(quick.Build(plainConfig), "--size", "1100M")
	const readIdentity = "mkdir -p /run/sshd; sshd -t; cat /etc/machine-id; cut -d' ' -f2 /etc/ssh/ssh_host_*_key.pub"
	seen := map[string]bool{}
	wantOwnIdentity := func(m *machine) string {
		identity := m.run(readIdentity)
		if len(strings.Fields(identity)) != 4 {
			m.t.Errorf("want a machine ID and three keys:\n%s", identity)
		}
		for _, part := range strings.Fields(identity) {
			if seen[part] {
				m.t.Errorf("both machines have %s", part)
			}
			seen[part] = true
		}
		return identity
	}

	large := newMachine(t, copyDisk(t, disk))
	large.step("the root grows and is shut down cleanly", func(t *testing.T) {
		testkit.Must(t, os.Truncate(large.disk, 8<<30))
		large.powerOn()
		large.awaitRunning()
		wantOwnIdentity(large)
		if size, _ := strconv.Atoi(large.run("findmnt -bno SIZE /sysroot")); size < 6<<30 {
			t.Errorf("the root has %d bytes of a disk of 8 GiB", size)
		}
		// A power cut can leave keys empty.
		large.run("truncate -s0 /etc/ssh/ssh_host_*; systemctl start hostlayer-ssh-keygen.service")
		large.run(readIdentity)
		large.powerOff()
		checkDisk(t, large.disk)
	})

	m := newMachine(t, disk)
	var identity string
	m.step("the second machine has another identity", func(*testing.T) {
		m.powerOn()
		m.awaitRunning()
		identity = wantOwnIdentity(m)
	})
	m.step("an update boots on a full disk, with state files on the host's own mounts", func(t *testing.T) {
		update := quick.Build(rig.FileConfig("50-state", "/srv/whole", "one", "/var/lib/app/below", "two"),
			rig.UnitConfig("60-reader", "reader.service", service("Type=oneshot\nExecStart=/bin/cat /srv/whole /var/lib/app/below")))
		m.apply(update).Want(t, 0)
		m.run(`printf 'own /srv tmpfs mode=755 0 0\nown /var/lib/app tmpfs mode=755 0 0\n' >>/etc/fstab; mkdir /var/lib/app
			journalctl --relinquish-var; dd if=/dev/zero of=/var/fill bs=1M || sync`)
		// The journal of the shutdown could free what it has set aside.
		m.run(`dd if=/dev/zero of=/var/fill2 bs=4k || sync; test $(stat -fc %f /var) -lt 9000`)
		m.reboot()
		m.expect("reserve is freed")
		m.awaitStart()
		m.run("rm /var/fill /var/fill2")
		m.awaitSettled()
		m.wantDone(update)
		m.want("findmnt -no SOURCE /srv; findmnt -no SOURCE /var/lib/app; cat /srv/whole /var/lib/app/below", "own\nown\nonetwo")
		m.want(readIdentity, identity)
	})
}
