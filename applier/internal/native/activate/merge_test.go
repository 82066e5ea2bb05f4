package activate_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

var mergeCases = []struct {
	name string
	// old and next are the images, both is part of each, and local runs on the old one.
	both, old, local, next string
	oldManaged, managed    string
	units                  []layers.Unit
	want                   string
}{
	{
		name:  "addition, edit and deletion",
		old:   "put etc/edited 1; put etc/deleted 1; put etc/untouched 1; put etc/dropped 1",
		local: "put etc/d/e/added mine; put etc/edited mine; rm etc/deleted",
		next:  "put etc/edited 2; put etc/deleted 2; put etc/untouched 2",
		want:  "has etc/d/e/added mine; has etc/edited mine; gone etc/deleted; has etc/untouched 2; gone etc/dropped",
	},
	{
		name: "a copy equal to the old image's",
		old:  "put etc/x 1; put etc/d/y 1", local: "touch etc/x; rm -r etc/d; put etc/d/y 1", next: "put etc/x 2; put etc/d/y 2",
		want: "has etc/x 2; has etc/d/y 2",
	},
	{
		name: "replaced directory",
		both: "put etc/d/old 1; put etc/d/sub/old 1; put etc/d/gone/old 1", local: "rm -r etc/d; put etc/d/sub/mine mine", next: "put etc/d/new 2",
		want: "gone etc/d/old; gone etc/d/sub/old; gone etc/d/gone; has etc/d/sub/mine mine; has etc/d/new 2",
	},
	{
		name: "deleted directories",
		both: "put etc/d/e/old 1; put etc/f/old 1", local: "rm -r etc/d etc/f", next: "put etc/f/new 2",
		want: "gone etc/d; gone etc/f/old; has etc/f/new 2",
	},
	{
		name: "changes of type",
		both: "put etc/d/x 1; put etc/f 1; put etc/l/x 1", local: "rm -r etc/d etc/f etc/l; put etc/d mine; put etc/f/x mine; link etc/l /var/l",
		want: "has etc/d mine; has etc/f/x mine; leads etc/l /var/l",
	},
	{
		name: "owners, modes and times",
		both: "put etc/x 1; put etc/d/y 1; put etc/e/y 1",
		local: `chown 7:8 etc/x etc/d; chmod 6750 etc/x; touch -d @1000 etc/x; chmod 1700 etc/d; put etc/e/mine mine
			link etc/l nowhere; chown -h 9 etc/l; mkfifo -m 640 etc/fifo; chmod 751 etc`,
		next: "put etc/d/y 2; chmod 750 etc/e",
		want: `is etc/x '%u:%g %a %Y' '7:8 6750 1000'; is etc/d '%u:%g %a' '7:8 1700'; has etc/d/y 2; is etc/e %a 750
			is etc/l %u 9; is etc/fifo '%F %a' 'fifo 640'; is etc %a 751`,
	},
	{
		name: "hard links",
		both: "put etc/x 1; put etc/y 1", local: "put etc/a mine; ln etc/a etc/b; ln etc/x etc/x2; ln etc/y etc/y2", next: "put etc/y 2",
		want: "test etc/a -ef etc/b; test etc/x -ef etc/x2; has etc/y 2; has etc/y2 1",
	},
	{
		name: "a config ships the account files",
		old:  "echo db:x:101:101::/:/bin/sh >>etc/passwd; echo db:x:101: >>etc/group",
		next: "echo db:x:102:102::/:/bin/sh >>etc/passwd; echo db:x:102: >>etc/group; put etc/key 2; chown 102:102 etc/key", managed: "/etc/passwd /etc/group",
		want: "grep -q ^db:x:102:102: etc/passwd; is etc/key %u:%g 102:102",
	},
	{
		name:  "a config ships the groups alone",
		old:   "echo db:x:101:101::/:/bin/sh >>etc/passwd; echo db:x:101: >>etc/group",
		local: "echo mine:x:1000:101::/:/bin/sh >>etc/passwd",
		next:  "echo db:x:102:102::/:/bin/sh >>etc/passwd; put etc/group 'web:x:101:\\ndb:x:102:'; put etc/key 2; chown 102:102 etc/key", managed: "/etc/group",
		want: "grep -q ^db:x:101:102: etc/passwd; grep -q ^mine:x:1000:102: etc/passwd; is etc/key %u:%g 101:102",
	},
	{
		name: "a list of which only the mode was changed",
		old:  "put etc/cron.allow ann", local: "chmod 600 etc/cron.allow", next: "put etc/cron.allow ben",
		want: "has etc/cron.allow ben; is etc/cron.allow %a 600",
	},
	{
		name:  "a dangling link gives way to no host key of the base",
		local: "link etc/ssh/ssh_host_rsa_key /data/key", next: "put etc/ssh/ssh_host_rsa_key shared",
		want: "gone etc/ssh/ssh_host_rsa_key",
	},
	{
		name: "Java's trust store",
		both: "put etc/ssl/certs/java/cacerts 1", local: "put etc/ssl/certs/java/cacerts mine",
		want: "has etc/ssl/certs/java/cacerts 1; saved etc/ssl/certs/java/cacerts mine",
	},
	{
		name:  "caches",
		local: "put etc/ld.so.cache mine; put etc/.updated mine", next: "put etc/ld.so.cache 2",
		want: "has etc/ld.so.cache 2; gone etc/.updated",
	},
	{
		name:  "the next image manages a local file",
		local: "put etc/x mine; put etc/equal 2", next: "put etc/x 2; put etc/equal 2", managed: "/etc/x /etc/equal",
		want: "has etc/x 2; saved etc/x mine; gone var/lib/hostlayer/saved/etc/equal; is var/lib/hostlayer/saved %a 700",
	},
	{
		name: "drift",
		old:  "put etc/x 1; put etc/y 1; put etc/z 1", oldManaged: "/etc/x /etc/y /etc/z",
		local: "put etc/x mine; put etc/y mine; rm etc/z",
		next:  "put etc/x 1; put etc/z 1", managed: "/etc/x /etc/z",
		want: "has etc/x 1; saved etc/x mine; gone etc/y; saved etc/y mine; has etc/z 1",
	},
	{
		name:    "no parent hides a managed path",
		both:    "for d in deleted replaced file link; do put etc/$d/sub/old 1; done",
		local:   "rm -r etc/deleted etc/replaced etc/file etc/link; mkdir etc/replaced; put etc/file mine; link etc/link /var",
		next:    "for d in deleted replaced file link; do put etc/$d/sub/x 2; done",
		managed: "/etc/deleted/sub/x /etc/replaced/sub/x /etc/file/sub/x /etc/link/sub/x",
		want: `for d in deleted replaced file link; do has etc/$d/sub/x 2; done; gone etc/deleted/sub/old
			saved etc/file mine; leads var/lib/hostlayer/saved/etc/link /var`,
	},
	{
		name: "a link on the way to a managed path",
		both: "link etc/l ../usr/l", local: "rm etc/l; put etc/l/y mine", next: "put usr/l/x 2", managed: "/etc/l/x",
		want: "has etc/l/x 2; saved etc/l/y mine",
	},
	{
		name:  "a local directory where a file is managed",
		local: "put etc/x/sub/y mine", next: "put etc/x 2", managed: "/etc/x",
		want: "has etc/x 2; saved etc/x/sub/y mine",
	},
	{
		name: "the image turns a directory into a link",
		old:  "put etc/d/x 1", local: "put etc/d/y mine", next: "put usr/d/x 2; link etc/d ../usr/d",
		want: "has etc/d/x 2; saved etc/d/y mine",
	},
	{
		name:  "a stale link in the way of an enabled unit",
		local: "link $W/a.service /$U/a.service", next: "link $W/a.service /$L/a.service",
		managed: "/etc/systemd/system/multi-user.target.wants/a.service",
		want:    "leads $W/a.service /$L/a.service",
	},
	{
		name:  "dangling local links",
		old:   "put $L/c.service '[Unit]'",
		local: "link $W/a.service /$U/a.service; link $W/b.service /$L/b.service; link $W/c.service /$L/c.service; link $U/m.service /dev/null",
		want:  "leads $W/a.service /$L/a.service; leads $W/b.service /$L/b.service; gone $W/c.service; leads $U/m.service /dev/null",
	},
	{
		name:    "a local file in the way of a hard link",
		local:   "put etc/etcd/generated_certs/node/ca.crt mine",
		next:    "put etc/etcd/ca/ca.crt 2; mkdir -p etc/etcd/generated_certs/node; ln etc/etcd/ca/ca.crt etc/etcd/generated_certs/node",
		managed: "/etc/etcd/ca/ca.crt /etc/etcd/generated_certs/node/ca.crt",
		want: `test etc/etcd/ca/ca.crt -ef etc/etcd/generated_certs/node/ca.crt
			saved etc/etcd/generated_certs/node/ca.crt mine; gone var/lib/hostlayer/saved/etc/etcd/generated_certs/node/ca.crt.1`,
	},
	{
		name:  "local unit states against the configs'",
		local: "link $U/a.service /dev/null; link $U/other.target.wants/b.service /$L/b.service; link $U/b.service.wants/a.service /$L/a.service",
		units: []layers.Unit{{Name: "a.service", Enabled: new(true)}, {Name: "b.service", Enabled: new(false)}},
		want:  "gone $U/a.service; gone $U/other.target.wants/b.service; leads $U/b.service.wants/a.service /$L/a.service",
	},
	{
		name:  "accounts",
		local: "echo me:x:1000:1000::/home/me:/bin/sh >>etc/passwd; echo 'me:secret:1::::::' >>etc/shadow",
		next:  "echo svc:x:900:900::/:/bin/false >>etc/passwd",
		want:  "grep -q ^me: etc/passwd; grep -q ^svc: etc/passwd; grep -q ^me:secret etc/shadow; is etc/shadow %a 600; is etc/passwd %a 644",
	},
	{
		name:  "identity",
		both:  "put etc/ssh/ssh_host_rsa_key shared; put etc/ssh/ssh_host_rsa_key.pub shared; put etc/ssh/sshd_config 1",
		local: "is etc/machine-id %s 0; put etc/machine-id mine; gone etc/ssh/ssh_host_rsa_key; gone etc/ssh/ssh_host_rsa_key.pub; put etc/ssh/ssh_host_rsa_key mine",
		next:  "put etc/ssh/ssh_host_ed25519_key shared; put etc/ssh/ssh_host_ecdsa_key 2", managed: "/etc/ssh/ssh_host_ecdsa_key",
		want: `has etc/machine-id mine; has etc/ssh/ssh_host_rsa_key mine; gone etc/ssh/ssh_host_rsa_key.pub
			gone etc/ssh/ssh_host_ed25519_key; has etc/ssh/ssh_host_ecdsa_key 2; has etc/ssh/sshd_config 1`,
	},
}

func TestLocalChangesAcrossAnUpdate(t *testing.T) {
	for _, c := range mergeCases {
		t.Run(c.name, func(t *testing.T) {
			if strings.Contains(c.local+c.next, "chown") {
				testkit.NeedOwners(t)
			}
			h := newHost(t)
			old := h.image(c.both+"\n"+c.old, c.oldManaged)
			// The changes are made after staging.
			next := h.image(c.both+"\n"+c.next, c.managed, c.units...)
			h.boot(old, c.local)
			h.boot(next, c.want)
			// A second update to the same image changes nothing.
			h.boot(h.deploy(next.Layers...), c.want)
		})
	}
}

func TestAShippedAccountFileThatChangesAnIDDrawsAWarning(t *testing.T) {
	h := newHost(t)
	h.boot(h.image("echo db:x:101: >>etc/group", ""), "")
	h.boot(h.image("put etc/group 'db:x:102:\\nnew:x:101:'", "/etc/group"), "")
	if log := h.log.String(); !strings.Contains(log, `"db" has the ID 102 and no longer 101`) || strings.Contains(log, `"new"`) {
		t.Errorf("the log is %q", log)
	}
}

func TestXattrsSurvive(t *testing.T) {
	h := newHost(t)
	old, next := h.image("put etc/d/x 1", ""), h.image("put etc/d/x 1", "")
	testkit.Must(t, h.activate(old))
	paths := []string{h.target + "/etc/d", h.target + "/etc/d/x"}
	for _, name := range paths {
		testkit.Must(t, unix.Setxattr(name, "user.note", []byte(name), 0))
	}
	testkit.Unmount(t, h.target)
	testkit.Must(t, h.activate(next))
	for _, name := range paths {
		if xattrs, err := layerfs.Xattrs(name); err != nil || xattrs["user.note"] != name {
			t.Errorf("%s has %q (%v)", name, xattrs, err)
		}
	}
}

func TestRollbackReturnsToEtcAsItWasLeft(t *testing.T) {
	h := newHost(t)
	old, next := h.image("put etc/d/x 1", ""), h.image("put etc/d/x 1", "")
	h.boot(old, "put etc/note old; put etc/shared both; rm etc/motd")
	h.boot(next, "put etc/note next; rm -r etc/d; touch etc/passwd etc/.updated")
	changes, err := etcmerge.LeftBehind(h.root, next, old)
	if want := []string{"/etc/d", "/etc/d/x", "/etc/note"}; err != nil || !slices.Equal(changes, want) {
		t.Errorf("the changes are %q (%v), want %q", changes, err, want)
	}
	h.boot(old, "has etc/note old; has etc/d/x 1; put etc/note back")
	h.boot(next, "has etc/note next")
}

func TestFailedDeploymentIsMergedAgain(t *testing.T) {
	h := newHost(t)
	old, next := h.image("", ""), h.image("", "")
	h.boot(old, "put etc/note first")
	h.run(next, "put etc/try 1")
	h.run(next, "has etc/try 1")
	h.boot(old, "put etc/note second")
	h.run(next, "has etc/note second; gone etc/try; has sysroot/hostlayer/deployments/2/etc.abandoned/try 1")
}

func TestMergeThatWasCutOff(t *testing.T) {
	h := newHost(t)
	old, next := h.image("", ""), h.image("", "")
	h.boot(old, "put etc/note first")
	testkit.Must(t, os.MkdirAll(layerfs.Upper(h.root, next)+durable.TempSuffix+"/half", 0o700))
	// This is as far as an activation gets that is cut off before it mounts.
	testkit.Must(t, etcmerge.Merge(h.root, next, nil))
	sh(t, layerfs.Upper(h.root, next), "has note first; gone half")
	h.boot(old, "put etc/note second")
	h.boot(next, "has etc/note second")
}

func TestUpperHoldsOnlyLocalChanges(t *testing.T) {
	h := newHost(t)
	image := "for i in 1 2 3; do put etc/d/$i 1; done"
	old, next := h.image(image, ""), h.image(image, "/etc/d/2")
	h.boot(old, "touch etc/d/1; put etc/d/2 mine; put etc/d/mine mine")
	h.boot(next, "")
	sh(t, layerfs.Upper(h.root, next), `test "$(echo $(find . | sort))" = ". ./d ./d/mine ./machine-id"`)
	if want := `"/etc/d/2" is set aside as "/var/lib/hostlayer/saved/etc/d/2"`; !strings.Contains(h.log.String(), want) {
		t.Errorf("the log lacks %s:\n%s", want, &h.log)
	}
}
