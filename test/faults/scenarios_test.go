//go:build faults

package faults_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const loaderText = "a boot loader"

// release is an image whose every managed file holds its name.
type release struct{ name, ref string }

func base(t *testing.T, seed byte, more ...[]tarball.File) string {
	own := fmt.Sprint("/var/lib/base-", seed)
	// Each base has other IDs than the one before, and an account of its own.
	names := []string{"db", "web", fmt.Sprint("own", seed)}
	if seed%2 == 0 {
		slices.Reverse(names)
	}
	db := 101 + slices.Index(names, "db")
	return rig.SmallBase(t, append([][]tarball.File{append(rig.Accounts(101, names...),
		rig.Owned(tarball.Regular("/etc/db/secret", 0o600, []byte("secret")), db, db),
		rig.Owned(tarball.Regular("/usr/bin/db", 0o2755, []byte("db")), 0, db),
		tarball.Regular("/usr/lib/modules/6.1.0/vmlinuz", 0o644, rig.Noise(seed, 40_000)),
		tarball.Regular("/usr/lib/modules/6.1.0/initramfs.img", 0o644, rig.Noise(seed+100, 90_000)),
		tarball.Regular("/usr/lib/systemd/boot/efi/systemd-bootx64.efi", 0o644, []byte(loaderText)),
		tarball.Regular("/usr/lib/systemd/boot/efi/systemd-bootaa64.efi", 0o644, []byte(loaderText)),
		tarball.Regular("/etc/issue", 0o644, []byte("issue")),
		tarball.Regular("/var/lib/seeded", 0o644, []byte("seeded")),
		tarball.Regular(own+"/a", 0o644, []byte("base")),
		tarball.Regular(own+"/deep/b", 0o644, []byte("base")),
		tarball.Regular("/var/lib/dpkg/status", 0o644, []byte(own)),
		tarball.Regular("/etc/hostname", 0o644, nil),
	), rig.DerivingTools(t, "update-ca-certificates")}, more...)...)
}

func build(t *testing.T, base, name string, more ...string) release {
	return buildWith(t, nil, base, name, more...)
}

func buildWith(t *testing.T, flags []string, base, name string, more ...string) release {
	pipeline := rig.PipelineOn(t, base, "oci:"+t.TempDir()+":"+name).Light()
	pipeline.Flags = append(pipeline.Flags, flags...)
	pipeline.Build(append(more, rig.FileConfig("50-files",
		"/etc/app.conf", name, "/etc/only-"+name, name, "/usr/share/app", name,
		"/var/lib/app/conf", name, "/var/lib/"+name+"/only", name, "/root/.profile", name, "/usr/local/share/ca-certificates/ca.crt", name))...)
	return release{name, pipeline.To}
}

// changeLocally makes each kind of change that an update must carry over.
func changeLocally(t *testing.T, root rig.Tree) {
	root.Write("/etc/local/added", "added")
	root.Write("/etc/motd", "edited")
	root.Write("/etc/passwd", root.Read("/etc/passwd")+"ann:x:1500:1500::/home/ann:/bin/sh\n")
	root.Write("/var/lib/app/data", "data")
	testkit.Must(t, os.Remove(root.Path("/etc/issue")))
	testkit.Must(t, os.Symlink("local/added", root.Path("/etc/link")))
	testkit.Must(t, unix.Setxattr(root.Path("/etc/local/added"), xattr, []byte("noted"), 0))
}

// check says in its own words what the views of undisturbed runs must show,
// since those are what disturbed runs are held to.
func (r release) check(t *testing.T, root rig.Tree, changed bool) {
	t.Helper()
	for _, name := range []string{"/etc/app.conf", "/etc/only-" + r.name, "/usr/share/app", "/var/lib/app/conf", "/var/lib/" + r.name + "/only", "/root/.profile"} {
		root.WantFile(name, r.name)
	}
	root.WantFile("/var/lib/seeded", "seeded")
	root.WantOwner("/etc/db/secret", "db:db")
	root.WantOwner("/usr/bin/db", "root:db")
	root.WantFile("/etc/ssl/certs/ca-certificates.crt", r.name)
	root.WantAbsent("/etc/hostname")
	// The package database names the directory that this image's base brings.
	root.WantFile(root.Read("/var/lib/dpkg/status")+"/deep/b", "base")
	if changed {
		root.WantFile("/etc/link", "added")
		root.WantFile("/etc/motd", "edited")
		root.WantFile("/var/lib/app/data", "data")
		root.WantAbsent("/etc/issue")
	}
}

// scenario is a command, and the host that it starts from.
type scenario struct {
	name  string
	start disks
	// args is nil for the activation of the next deployment.
	args []string
	// old is what the host boots without the command, and next what it boots after it.
	old, next release
}

// restores reports whether the command is `verify --restore`. That works on the
// running system, and path by path, so a boot may find it half done.
func (s scenario) restores() bool { return slices.Contains(s.args, "--restore") }

// repairs reports whether the host is damaged, so that only the command's end promises a boot.
func (s scenario) repairs() bool { return slices.Contains(s.args, "repair") }

// damage calls for each step of a repair: in layers of several deployments, in records and on the boot partition.
func damage(t *testing.T, disk rig.Tree) {
	const layer = "hostlayer/storage/overlay/*/diff/"
	each := func(pattern string, harm func(string) error) {
		names, _ := filepath.Glob(disk.Path(pattern))
		if len(names) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		for _, name := range names {
			testkit.Must(t, harm(name))
		}
	}
	for _, pattern := range []string{layer + "usr/share/app", layer + "usr/lib/modules/*/initramfs.img", "hostlayer/deployments/1/deployment.json", "boot/hostlayer/kernel-*/vmlinuz", "boot/EFI/BOOT/*"} {
		each(pattern, func(name string) error { return os.Truncate(name, 2) })
	}
	for _, pattern := range []string{layer + "usr/lib/systemd/system", "hostlayer/host.json", "hostlayer/booted", "hostlayer/deployments/2/l/0", "hostlayer/deployments/3/init", "boot/loader/entries/*-1.conf"} {
		each(pattern, os.RemoveAll)
	}
}

// needsBoot reports whether the command works on a running system.
func (s scenario) needsBoot() bool { return s.restores() || slices.Contains(s.args, "--now") }

var allLive = rig.DisruptionPolicy(`
	files:
	  - {path: /etc, actions: [{type: None}]}
	  - {path: /usr, actions: [{type: None}]}
	  - {path: /var, actions: [{type: None}]}
	  - {path: /root, actions: [{type: None}]}
`)

func scenarios(t *testing.T) []scenario {
	first, second := base(t, 1, rig.Patchable("1")), base(t, 2)
	one, two, three, four := build(t, first, "one"), build(t, first, "two"), build(t, second, "three"), build(t, first, "four")
	live := build(t, second, "live", allLive)
	patched := buildWith(t, []string{"--delta-from", two.ref}, base(t, 1, rig.Patchable("2")), "patched")
	blank := blankDisks(t)
	m := powerOn(t, blank)
	run := func(args ...string) { m.Run(args...).Want(t, 0) }

	run("install", one.ref)
	m.Boot()
	changeLocally(t, m.Root)
	run("apply", two.ref)
	m.Boot()
	// These are in the way of the next image.
	m.Root.Write("/etc/only-three", "local")
	m.Root.Write("/var/lib/three/only", "local")
	updated := m.powerOff()
	m.Run("apply", patched.ref).Want(t, 0, "deltas save")
	m = powerOn(t, updated)
	run("apply", three.ref)
	staged := m.powerOff()
	run("rollback")
	rollingBack := m.powerOff()
	run("apply", three.ref)
	m.Boot()
	// The deployment of `one` is garbage now, and that of `two` has the old base to itself.
	littered := m.powerOff()
	m = powerOn(t, littered)
	m.Boot()
	run("apply", "--now", live.ref)
	live.check(t, m.Root, true)
	m = powerOn(t, updated)
	m.Boot()
	drift(t, m.Root)
	drifted := m.powerOff()

	m = powerOn(t, littered)
	run("rollback")
	leavingAccounts := m.powerOff()

	m = powerOn(t, staged)
	damage(t, m.Disk())
	damaged := m.powerOff()
	m = powerOn(t, staged)
	for _, dir := range []string{"EFI", "loader", "hostlayer"} {
		testkit.Must(t, os.RemoveAll(m.Disk().Path("boot/"+dir)))
	}
	wiped := m.powerOff()

	return []scenario{
		{"repair", damaged, []string{"repair"}, release{}, three},
		{"repair a new boot partition", wiped, []string{"repair"}, release{}, three},
		{"install", blank, []string{"install", one.ref}, release{}, one},
		{"apply a new base", updated, []string{"apply", three.ref}, two, three},
		{"apply by a delta", updated, []string{"apply", patched.ref}, two, patched},
		{"apply over a staged update", staged, []string{"apply", four.ref}, three, four},
		{"apply the booted image", staged, []string{"apply", two.ref}, three, two},
		{"rollback", staged, []string{"rollback"}, three, one},
		{"call off a rollback", rollingBack, []string{"apply", two.ref}, one, two},
		{"download", updated, []string{"apply", "--download-only", three.ref}, two, two},
		{"pin", updated, []string{"pin", "1"}, two, two},
		{"rollback to a number", staged, []string{"rollback", "--to", "1"}, three, one},
		{"kernel arguments", updated, []string{"kargs", "--append", "quiet"}, two, two},
		{"gc", littered, []string{"gc", "--rollback"}, three, three},
		{"first activation", staged, nil, two, three},
		{"activation of a rollback", leavingAccounts, nil, three, two},
		{"restore", drifted, []string{"verify", "--restore"}, two, two},
		{"live switch", littered, []string{"apply", "--now", live.ref}, three, live},
	}
}
