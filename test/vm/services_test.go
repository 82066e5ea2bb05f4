//go:build vm

package vm_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// onServiceBase builds on one of the bases of `make service-bases`.
func (f *fleet) onServiceBase(number string, configs ...string) rig.Image {
	t := f.t
	t.Helper()
	tar := strings.TrimSuffix(testkit.DebianTar(t), ".tar") + "-services-" + number + ".tar"
	if _, err := os.Stat(tar); err != nil {
		testkit.Lack(t, "the bases with services: run `make test-vm`")
	}
	// These have a part here: they run after an update, or the services need them.
	masked := slices.DeleteFunc(slices.Clone(idleUnits), func(unit string) bool {
		return slices.Contains([]string{
			"systemd-update-done.service", "systemd-journal-catalog-update.service", "systemd-sysusers.service", "systemd-user-sessions.service", "run-lock.mount",
		}, unit)
	})
	initramfs := testkit.Run(t, "tar", "-tf", tar, "--wildcards", "./boot/initrd.img-*").Want(t, 0).Stdout
	return f.pipelineOn(tar, masked, []tarball.File{{Path: strings.TrimSpace(initramfs)[1:], Type: layers.TypeAbsent}}).Build(configs...)
}

var serviceConfigs = []string{
	// The health check wants the registry that answered before the update.
	networkConfig, rig.FileConfig("20-wired", "/etc/systemd/network/wired.network", wired),
	// Chrony serves its own clock, and asks no server.
	rig.FileConfig("50-services", "/etc/chrony/chrony.conf", "local stratum 10\nkeyfile /etc/chrony/chrony.keys\ndriftfile /var/lib/chrony/chrony.drift\n",
		"/etc/hosts", "127.0.0.1 localhost\n"),
	rig.Config("50-ops", "3.4.0", `
		passwd: {users: [{name: ops}]}
		storage:
		  directories: [{path: /var/log, mode: 0751}]
		  files: [{path: /etc/sudoers.d/ops, mode: 0440, contents: {source: "`+rig.DataURL("ops ALL=(ALL) NOPASSWD: ALL\n")+`"}}]
	`),
}

// applyWhileOff stages image from outside, since an emulated guest takes minutes to unpack a large base.
func (m *machine) applyWhileOff(image rig.Image) {
	t := m.t
	t.Helper()
	m.powerOff()
	// The partitions start at 1 MiB and 513 MiB. This machine's kernel need not know FAT.
	host, boot, esp := rig.NewHost(t), t.TempDir(), m.disk+"@@1M"
	testkit.Run(t, "mcopy", "-s", "-i", esp, "::/*", boot).Want(t, 0)
	testkit.Run(t, "mount", "-o", "loop,offset=513MiB", m.disk, host.Sysroot).Want(t, 0)
	testkit.Run(t, "mount", "--bind", "-o", "X-mount.mkdir", boot, host.Disk().Path("boot")).Want(t, 0)
	host.Pull("apply", image).Want(t, 0)
	testkit.Unmount(t, host.Sysroot)
	testkit.Run(t, "mcopy", "-s", "-o", "-i", esp, boot+"/loader", boot+"/hostlayer", "::/").Want(t, 0)
	m.powerOn()
}

// wantServices uses each service of the first base, and adds a word to their data.
func (m *machine) wantServices(word, all string) {
	m.t.Helper()
	m.want("redis-cli append log "+word+" >/dev/null; redis-cli save; redis-cli get log", "OK\n"+all)
	m.run(`printf `+word+` >>/var/www/html/log; bash -c 'exec 3<>/dev/tcp/127.0.0.1/80; printf "GET /log HTTP/1.0\r\n\r\n" >&3; cat <&3'`, "200 OK", "\r\n\r\n"+all)
	m.run("chronyc -n tracking; chronyc -n serverstats", "Stratum         : 10", "NTP packets received")
	m.want("runuser -u ops -- sudo -n id -un", "root")
	m.want("stat -c '%U:%G' /etc/redis/redis.conf /var/lib/redis/dump.rdb /var/lib/chrony /etc/chrony/chrony.keys; stat -c %a /var/log",
		"redis:redis\nredis:redis\n_chrony:_chrony\nroot:_chrony\n751")
	m.try("runuser -u redis -- ls /etc/ssl/private").Want(m.t, 2, "Permission denied")
	m.want("systemctl show -P ConditionResult systemd-journal-catalog-update.service systemd-sysusers.service | xargs", "yes yes")
}

// wantSecondBase uses PostgreSQL and cron.
func (m *machine) wantSecondBase(word, all string) {
	m.t.Helper()
	m.want(`cd /; runuser -u postgres -- psql -qAt -c 'set client_min_messages = error; create table if not exists log (n serial, word text)' \
		-c "insert into log (word) values ('`+word+`')" -c "select string_agg(word, '' order by n) from log"`, all)
	m.want(`echo '* * * * * id -un >/home/ops/cron-`+word+`' | runuser -u ops -- crontab -
		until test -s /home/ops/cron-`+word+`; do sleep 1; done; cat /home/ops/cron-`+word+`; stat -c %G /usr/bin/crontab`, "ops\ncrontab")
	m.run("dpkg-query -W postgresql cron")
}

// TestServices moves a host with data between two bases that give its accounts different IDs.
func TestServices(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	first, second := f.onServiceBase("1", serviceConfigs...), f.onServiceBase("2", serviceConfigs...)
	m := newMachine(t, f.disk(first, "--size", "6G"))

	m.step("the first base", func(*testing.T) {
		m.powerOn()
		m.awaitRunning()
		m.wantDone(first)
		m.wantServices("a", "a")
	})
	m.step("to the second", func(t *testing.T) {
		m.applyWhileOff(second)
		m.awaitRunning()
		m.wantDone(second)
		const ids = "grep -E '^(redis|_chrony|messagebus):' "
		if inImage := m.run(ids + "/sysroot/hostlayer/deployments/2/l/0/etc/group"); inImage == m.run(ids+"/etc/group") {
			t.Fatalf("both bases have these groups, so the test shows nothing:\n%s", inImage)
		}
		m.wantServices("b", "ab")
		m.wantSecondBase("b", "b")
	})
	m.step("back", func(t *testing.T) {
		m.run("hostlayer-applier rollback")
		m.reboot()
		m.awaitRunning()
		m.wantDone(first)
		m.wantServices("c", "abc")
		m.try("dpkg-query -W postgresql").Want(t, 1, "no packages found")
	})
	m.step("and forward again", func(*testing.T) {
		m.bootInto(second)
		m.awaitRunning()
		m.wantDone(second)
		m.wantServices("d", "abcd")
		m.wantSecondBase("d", "bd")
	})
}
