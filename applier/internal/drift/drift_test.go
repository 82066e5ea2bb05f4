package drift_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// In want, a star stands for the owning config. Whatever says "local" must be saved by a restore.
var cases = map[string]struct{ script, want string }{
	"none":     {"echo x > etc/unmanaged; echo x > etc/app/new; echo x > var/lib/app/data; chmod 700 var/lib/app; touch etc/test", ""},
	"contents": {"echo local > etc/test", "/etc/test*: contents differ\n--- image/etc/test\n+++ host/etc/test\n@@ -1 +1 @@\n-hello\n+local\n"},
	"metadata": {"chmod 600 etc/test; chown 5:6 etc/test", "/etc/test*: mode is 0600, and 0644 in the image; owner is 5:6, and 0:0 in the image\n"},
	"secret": {
		"echo local > etc/secret; chmod 644 etc/secret",
		"/etc/secret*: contents differ (not shown: not world-readable); mode is 0644, and 0600 in the image\n",
	},
	"closed directory": {
		"chmod 700 etc/app; echo local > etc/app/deep/conf",
		"/etc/app*: mode is 0700, and 0755 in the image\n/etc/app/deep/conf*: contents differ (not shown: not world-readable)\n",
	},
	"huge":              {"truncate -s 1M etc/test", "/etc/test*: contents differ (not shown: too large)\n"},
	"missing":           {"rm etc/test", "/etc/test*: missing\n"},
	"target":            {"ln -sfn \"$(printf 'a\\033b')\" etc/link", `/etc/link*: target is a\x1bb, and test in the image` + "\n"},
	"directory":         {"rm etc/test; mkdir -p etc/test/a; echo local > etc/test/a/b", "/etc/test*: type is dir, and file in the image\n"},
	"fifo":              {"rm etc/test; mkfifo etc/test", "/etc/test*: type is other, and file in the image\n"},
	"back":              {"mkdir etc/gone; echo local > etc/gone/x", "/etc/gone*: present, but absent from the image\n"},
	"deleted parent":    {"rm -r etc/app", "/etc/app*: missing\n/etc/app/deep/conf*: missing\n"},
	"replaced parent":   {"rm -r etc/app; mkdir etc/app", "/etc/app/deep/conf*: missing\n"},
	"file as parent":    {"rm -r etc/app; echo local > etc/app", "/etc/app*: type is file, and dir in the image\n/etc/app/deep/conf*: missing\n"},
	"link as parent":    {"rm -r etc/app/deep; ln -s .. etc/app/deep", "/etc/app/deep/conf*: missing\n"},
	"state":             {"echo local > var/lib/app/conf", "/var/lib/app/conf*: contents differ\n--- image/var/lib/app/conf\n+++ host/var/lib/app/conf\n@@ -1 +1 @@\n-state\n+local\n"},
	"state behind link": {"mv var/lib/app var/lib/moved; ln -s moved var/lib/app", "/var/lib/app/conf*: missing\n"},
	"disable":           {"systemctl --root=\"$PWD\" disable on", wantsDir + "/on.service*: missing; on.service is disabled on the host\n"},
	"enable":            {"systemctl --root=\"$PWD\" enable off free", wantsDir + "/off.service*: present, but absent from the image; off.service is enabled on the host\n"},
	"mask":              {"systemctl --root=\"$PWD\" mask on off free", unitDir + "/on.service*: present, but absent from the image; on.service is masked on the host\n"},
	"unmask":            {"systemctl --root=\"$PWD\" unmask masked", unitDir + "/masked.service*: missing; masked.service is unmasked on the host\n"},
}

func TestCheckAndRestore(t *testing.T) {
	const managed = `stat -c '%N %F %a %u %g' etc/test etc/secret etc/link etc/app etc/app/deep/conf var/lib/app/conf
		test -f etc/test; cat etc/test etc/secret etc/app/deep/conf var/lib/app/conf; test ! -e etc/gone`
	for name, c := range cases {
		for _, mounted := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/mounted=%t", name, mounted), func(t *testing.T) {
				if strings.HasPrefix(c.script, "systemctl") {
					testkit.NeedProgram(t, "systemctl")
				}
				if strings.Contains(c.script, "chown") {
					testkit.NeedOwners(t)
				}
				h := newHost(t)
				pristine := h.run(managed)
				// The look afterwards fills the kernel's caches, which a write beneath the mount would leave stale.
				h.run(c.script + "; stat etc/test etc/gone etc/app/deep/conf || true")
				if !mounted {
					testkit.Unmount(t, h.top)
				}
				findings, got := h.check()
				if got != c.want {
					t.Fatalf("got\n%swant\n%s", got, c.want)
				}
				testkit.Must(t, h.system().Restore(findings))
				if _, left := h.check(); left != "" {
					t.Errorf("the restore leaves\n%s", left)
				}
				if !mounted {
					h.mount()
				}
				if now := h.run(managed); now != pristine {
					t.Errorf("the host sees\n%swant\n%s", now, pristine)
				}
				if strings.Contains(c.script, "local") {
					h.run("grep -rx local var/lib/hostlayer/saved")
				}
			})
		}
	}
}

func TestADamagedLayerIsFoundAndNotWrittenTo(t *testing.T) {
	h := newHost(t)
	testkit.Must(t, os.WriteFile(h.root.LayerDirs(h.d)[0]+"/usr/share/thing", []byte("THING\n"), 0o644))
	findings, got := h.check()
	if err := h.system().Restore(findings); got != "/usr/share/thing*: contents differ\n" || err == nil {
		t.Errorf("got %q, and the restore gives %v", got, err)
	}
}

func TestStateFilesOnALateMount(t *testing.T) {
	h := newHost(t)
	// Each tmpfs is new, as at each boot.
	for range 2 {
		testkit.Must(t, unix.Mount("tmpfs", h.top+"/var/lib/app", "tmpfs", 0, ""))
		if _, got := h.check(); got != "/var/lib/app/conf*: missing\n" {
			t.Errorf("before the sync: %q", got)
		}
		testkit.Must(t, activate.SyncStateFiles(h.root, h.d, h.top, nil))
		if _, got := h.check(); got != "" {
			t.Errorf("after the sync: %q", got)
		}
		h.run("chmod 600 var/lib/app/conf")
		testkit.Must(t, activate.SyncStateFiles(h.root, h.d, h.top, nil))
		if findings, got := h.check(); len(findings) != 1 {
			t.Errorf("a second sync leaves %q of an edit", got)
		}
		// Birth times are coarse, so the next filesystem waits for the clock.
		time.Sleep(20 * time.Millisecond)
		testkit.Unmount(t, h.top+"/var/lib/app")
	}
}

func TestJSONGivesNoSecretAway(t *testing.T) {
	h := newHost(t)
	h.run("echo local > etc/secret")
	findings, _ := h.check()
	data, err := json.Marshal(findings)
	testkit.Must(t, err)
	if want := `[{"path":"/etc/secret","config":"50-test","changes":[{"kind":"contents"}],"withheld":"not world-readable"}]`; string(data) != want {
		t.Errorf("got %s", data)
	}
}

func TestAGivenDriftIsReportedOnce(t *testing.T) {
	h := newHost(t)
	for i, step := range []struct {
		script string
		fresh  bool
	}{
		{"true", false},
		{"echo one > etc/test", true},
		{"touch etc/test", false},
		{"echo one > etc/secret", true},
		{"echo two > etc/secret", true},
		{"echo hello > etc/test", false},
		{"echo one > etc/test", true},
		{"echo hello > etc/test; echo image-secret > etc/secret", false},
		{"echo one > etc/test", true},
	} {
		h.run(step.script)
		findings, _ := h.check()
		if fresh, err := drift.FirstReport(&h.root.Root, findings); fresh != step.fresh || err != nil {
			t.Errorf("step %d, %s: got %t, %v", i, step.script, fresh, err)
		}
	}
}
