package activate_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestMountedRoot(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	h := newHost(t)
	d := h.image("rmdir home; link home var/home; put var/home/x 1; put var/lib/dbus/machine-id shared", "")
	testkit.Must(t, activate.Seed(h.root, d, activate.SeedOptions{}))
	h.boot(d, `is . %a 755; is etc %a 755; is var %a 755; is root %a 700; is srv %a 755; is tmp %a 1777; is sysroot/hostlayer %a 700
		if touch usr/x 2>/dev/null; then fail the root is writable; fi
		leads home var/home; has home/x 1; gone var/lib/dbus/machine-id; has sysroot/etc/os-release ID=test; test -d sysroot/proc
		grep -qEx '[0-9a-f]{32}' etc/machine-id; put srv/data mine; put home/x mine`)
	testkit.Must(t, activate.Seed(h.root, d, activate.SeedOptions{}))
	h.boot(h.deploy(d.Layers...), "has srv/data mine; has home/x mine; cmp etc/machine-id sysroot/hostlayer/machine-id")
}

func TestSeed(t *testing.T) {
	testkit.NeedOwners(t)
	h := newHost(t)
	first := h.image("put var/d/x 1; chown -R 7:8 var/d; chmod 2750 var/d var/d/x; ln var/d/x var/y; link var/run ../run", "")
	testkit.Must(t, unix.Setxattr(h.root.Path(first.Layers[0].Dir, "var/d/x"), "user.note", nil, 0))
	sh(t, h.root.StatePath("/var"), "put d/x cut-off")
	testkit.Must(t, activate.Seed(h.root, first, activate.SeedOptions{Generic: true}))
	_, err := unix.Getxattr(h.root.StatePath("/var/d/x"), "user.note", nil)
	testkit.Must(t, err)
	// The first deployment is replaced before it boots.
	h.boot(h.image("", ""), `is var/d '%u:%g %a' '7:8 2750'; is var/d/x '%u:%g %a' '7:8 2750'; has var/d/x 1
		test var/y -ef var/d/x; leads var/run ../run; is etc/machine-id %s 0`)
}

func TestManyLayersAndOneTwice(t *testing.T) {
	h := newHost(t)
	twice := h.layer("put etc/who twice; put usr/who twice")
	stack := []sysroot.Layer{h.layer(baseScript), twice}
	for len(stack) < 124 {
		layer := h.layer("")
		for _, dir := range []string{"etc", "usr"} {
			testkit.Must(t, os.Mkdir(h.root.Path(layer.Dir, dir), 0o755))
			for _, name := range []string{"who", fmt.Sprint("n", len(stack))} {
				testkit.Must(t, os.WriteFile(h.root.Path(layer.Dir, dir, name), nil, 0o644))
			}
		}
		stack = append(stack, layer)
	}
	before, _ := os.Getwd()
	d := h.deploy(append(stack, twice)...)
	testkit.Must(t, activate.Trial(h.root, d))
	h.boot(d, `has etc/who twice; has usr/who twice; has etc/motd hello; test "$(ls etc/n* usr/n* | wc -l)" = 244`)
	if after, _ := os.Readlink("/proc/self/cwd"); after != before {
		t.Errorf("the working directory moved from %s to %s", before, after)
	}
}

func TestOpaqueEtcInALayer(t *testing.T) {
	testkit.NeedRealRoot(t)
	h := newHost(t)
	top := h.layer("put etc/only 1")
	testkit.Must(t, unix.Setxattr(h.root.Path(top.Dir, "etc"), "trusted.overlay.opaque", []byte("y"), 0))
	h.boot(h.deploy(h.layer(baseScript), top), "has etc/only 1; gone etc/motd")
}

func TestSysrootMountsStayUntouched(t *testing.T) {
	h := hostOn(t, testkit.Mount(t, "tmpfs", ""))
	testkit.Must(t, unix.Mount("", h.root.Dir, "", unix.MS_SHARED, ""))
	testkit.Must(t, os.Mkdir(h.root.Boot, 0o755))
	testkit.Must(t, unix.Mount("boot", h.root.Boot, "tmpfs", 0, ""))
	sh(t, h.root.Boot, "put entry 1")
	d := h.image("", "")
	testkit.Must(t, activate.Trial(h.root, d))
	sh(t, h.root.Path(), "gone booted; gone deployments/1/etc; gone deployments/1/trial")
	h.wantMounts(h.root.Dir, 2)

	h.target = h.root.Dir + "/made/inside"
	h.boot(d, `gone sysroot/boot/entry; mkdir var/m; mount -t tmpfs inner var/m; put var/m/x 1; gone ../../hostlayer/var/var/m/x`)
	h.wantMounts(h.root.Dir, 2)
}

func TestFailureLeavesNothingMounted(t *testing.T) {
	h := newHost(t)
	old, next := h.image("", ""), h.image("", "")
	h.boot(old, "")
	testkit.Must(t, os.Remove(h.root.StatePath("/mnt")))
	for _, err := range []error{activate.Trial(h.root, next), h.activate(next)} {
		if err == nil || !strings.Contains(err.Error(), "mount /mnt of deployment 2") {
			t.Errorf("got %v", err)
		}
	}
	h.wantMounts(h.target, 0)
	h.wantMounts(h.root.Dir, 0)
	h.wantBooted(old)
}

func TestBadInput(t *testing.T) {
	h := newHost(t)
	d := h.image("", "")
	testkit.Must(t, h.activate(d))
	noEtc := &sysroot.Deployment{Number: 2, Layers: []sysroot.Layer{h.layer("link etc usr")}}
	for fix, err := range map[string]error{"umount -R": h.activate(d), "no directory /etc": activate.Prepare(h.root, noEtc)} {
		if errdefs.KindOf(err) != errdefs.BadInput || !strings.Contains(err.Error(), fix) {
			t.Errorf("got %v, want bad input and %q", err, fix)
		}
	}
}

func TestStateFilesThatCannotBePlaced(t *testing.T) {
	h := newHost(t)
	old, next := h.image("", ""), h.image("put usr/lib/hostlayer/state/var/x 1", "/var/x")
	h.boot(old, "")
	testkit.Must(t, unix.Mount("var", h.root.StatePath("/var"), "tmpfs", unix.MS_RDONLY, ""))
	if err := h.activate(next); err == nil || !strings.Contains(err.Error(), "state files") {
		t.Fatalf("a new deployment came up without its state files: %v", err)
	}
	h.wantMounts(h.target, 0)
	h.wantBooted(old)

	testkit.Must(t, h.root.SetHealthy(next.Number))
	h.run(next, "gone var/x")
	if !strings.Contains(h.log.String(), "warning: the state files") {
		t.Errorf("no warning in %q", &h.log)
	}
}

func smallExt4(t *testing.T) string {
	testkit.NeedRealRoot(t)
	testkit.NeedProgram(t, "mkfs.ext4")
	disk, dir := t.TempDir(), testkit.Scratch(t)
	sh(t, disk, "truncate -s 12M disk; mkfs.ext4 -q -b 4096 -m 0 -N 300 disk; mount -o loop disk '"+dir+"'")
	return dir
}

func TestFullDisk(t *testing.T) {
	const fillBytes = "sync -f .; for size in 1M 64K 4K; do while head -c $size /dev/zero >>bytes; do :; done; sync -f .; done\n"
	const fillInodes = "i=0; while true >f$i; do i=$((i+1)); done\n"
	disks := map[string]func(*testing.T) string{
		"ext4":  smallExt4,
		"tmpfs": func(t *testing.T) string { return testkit.Mount(t, "tmpfs", "size=2m,nr_inodes=300") },
	}
	for kind, disk := range disks {
		for what, fill := range map[string]string{"bytes": fillBytes, "inodes": fillInodes, "both": fillBytes + fillInodes} {
			t.Run(kind+" without "+what, func(t *testing.T) {
				h := hostOn(t, disk(t))
				old, current, next := h.image("", ""), h.image("", ""), h.image("", "")
				h.boot(old, "put etc/note mine")
				h.boot(current, "")
				sh(t, h.root.Dir, fill)
				if err := h.activate(next); errdefs.KindOf(err) != errdefs.NoSpace {
					t.Fatalf("a first activation gave %v", err)
				}
				h.wantMounts(h.target, 0)
				h.run(current, "has etc/note mine")
				h.run(old, "has etc/note mine")
				h.wantBooted(old)
				sh(t, h.root.Dir, "rm -f bytes f[0-9]*")
				h.boot(next, "has etc/note mine; put etc/more 1")
			})
		}
	}
}

// With one more inode each time, the activation stops at each of its steps in turn.
func TestActivationFinishesAfterStoppingAnywhere(t *testing.T) {
	h := hostOn(t, testkit.Mount(t, "tmpfs", ""))
	old := h.image("put etc/gone 1", "")
	next := h.image("put etc/gone 1; put etc/x 2; put usr/lib/hostlayer/state/var/s 2", "/etc/x /var/s")
	h.boot(old, "put etc/d/e/note mine; put etc/x mine; rm etc/gone; link $W/a.service /$U/a.service")
	stops := 0
	for ; ; stops++ {
		var stat unix.Statfs_t
		testkit.Must(t, unix.Statfs(h.root.Dir, &stat))
		testkit.Must(t, unix.Mount("", h.root.Dir, "", unix.MS_REMOUNT, fmt.Sprint("nr_inodes=", stat.Files-stat.Ffree+1+uint64(stops))))
		err := h.activate(next)
		if err == nil {
			break
		}
		if errdefs.KindOf(err) != errdefs.NoSpace || stops > 100 {
			t.Fatal(err)
		}
		h.wantBooted(old)
		h.run(old, "has etc/x mine; gone var/s")
	}
	sh(t, h.target, `has etc/d/e/note mine; has etc/x 2; gone etc/gone; leads $W/a.service /$L/a.service; has var/s 2
		saved etc/x mine; gone var/lib/hostlayer/saved/etc/x.1`)
	if stops < 5 {
		t.Errorf("it stopped only %d times", stops)
	}
}

func TestActivationNeedsCoverTheMerge(t *testing.T) {
	h := hostOn(t, smallExt4(t))
	old, next := h.image("", ""), h.image("put etc/d/1 2", "/etc/d/1")
	h.boot(old, "mkdir etc/d; for i in $(seq 40); do head -c 50000 /dev/urandom >etc/d/$i; done")
	need, err := etcmerge.Needs(h.root)
	testkit.Must(t, err)
	var before, after unix.Statfs_t
	testkit.Must(t, unix.Statfs(h.root.Dir, &before))
	h.boot(next, "sync -f sysroot")
	testkit.Must(t, unix.Statfs(h.root.Dir, &after))
	bytes, inodes := int64(before.Bfree-after.Bfree)*4096, int64(before.Ffree-after.Ffree)
	if bytes > need.Bytes || need.Bytes > bytes*115/100 || inodes > need.Inodes {
		t.Errorf("%d bytes and %d inodes were used, and the estimate was %+v", bytes, inodes, need)
	}
}

func TestInUserNamespace(t *testing.T) {
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run",
		"^(TestMountedRoot|TestRollback.*|TestManyLayers.*|TestLocalChanges.*)$/(directories|replaced|parent|identity)")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	if exec.Command("unshare", "-rm", "true").Run() != nil {
		testkit.Lack(t, "user namespaces")
	}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestMountedRoot") {
		t.Fatalf("%v:\n%s", err, out)
	}
}
