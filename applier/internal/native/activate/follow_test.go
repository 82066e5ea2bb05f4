package activate_test

import (
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestTheHostsOwnFilesystemsFollowTheBase(t *testing.T) {
	h := newHost(t)
	disks := testkit.Scratch(t)
	// boot does what fstab and hostlayer-state-files.service do after the activation.
	boot := func(d *sysroot.Deployment, script string) {
		t.Helper()
		testkit.Must(t, h.activate(d))
		sh(t, h.target, `umount -l var; for d in var srv; do mkdir -p `+disks+`/$d; mount --bind `+disks+`/$d $d; done`)
		for range 2 {
			testkit.Must(t, activate.SyncStateFiles(h.root, d, h.target, nil))
			activate.ShowDatabases(h.root, d, h.target, nil)
		}
		h.wantMounts(h.target+"/var/lib/dpkg", 1)
		sh(t, h.target, script)
		testkit.Unmount(t, h.target)
		testkit.Must(t, h.root.SetHealthy(d.Number))
	}
	const both = "put var/www/index 1; put srv/site/index 1; "
	boot(h.image(both+"put var/lib/dpkg/status 1", ""),
		"has var/www/index 1; has srv/site/index 1; has var/lib/dpkg/status 1; rm -r var/www srv/site")
	boot(h.image(both+"put var/lib/dpkg/status 2; put var/lib/queue/a 2; put srv/new 2", ""),
		"has var/lib/queue/a 2; has srv/new 2; has var/lib/dpkg/status 2; gone var/www; gone srv/site")
}

func TestFallbackAndTheNextTryFollowTheBase(t *testing.T) {
	h := newHost(t)
	old, next := h.image("put var/lib/dpkg/status 1", ""), h.image("put var/lib/dpkg/status 2; put var/lib/queue/a 2; put var/lib/queue/b 2", "")
	h.boot(old, "")
	// These stand for systemd-update-done.service.
	h.run(next, "rm var/lib/queue/b; touch -r usr var/.updated")
	h.run(old, "has var/lib/dpkg/status 1; has var/lib/queue/a 2; [ usr -nt var/.updated ]; touch -r usr var/.updated")
	h.run(next, "has var/lib/dpkg/status 2; gone var/lib/queue/b; [ usr -nt var/.updated ]")
}
