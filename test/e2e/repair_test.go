package e2e_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// test/damage has each harm to each kind of file. These are the cases of several files, and of other commands.

// patient is a host on its second image, with a local edit. Its registry can be switched off.
type patient struct {
	*rig.Host
	t        *testing.T
	pipeline *rig.Pipeline
	images   []rig.Image
	down     atomic.Bool
}

func newPatient(t *testing.T) *patient {
	t.Helper()
	p := &patient{t: t}
	registry := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if p.down.Load() {
				http.NotFound(w, r)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	})
	p.pipeline = rig.PipelineOn(t, rig.SmallBase(t, []tarball.File{tarball.Regular("/usr/bin/tool", 0o755, rig.Noise(1, 300_000))}), registry+"/node:latest").Light()
	p.Host = rig.NewHost(t)
	p.Pull("install", p.next(), "--karg", "root=LABEL=root").Want(t, 0)
	p.Boot()
	p.Update(p.next())
	p.Root.Write("/etc/local", "edit")
	return p
}

func (p *patient) next() rig.Image {
	p.images = append(p.images, p.pipeline.Build(rig.FileConfig("40-same", "/etc/same", "same"), rig.FileConfig("50-app", "/etc/app", fmt.Sprint("image ", len(p.images)+1))))
	return p.images[len(p.images)-1]
}

// files returns what a pattern matches on the disk, which must be something.
func (p *patient) files(pattern string) []string {
	p.t.Helper()
	found, _ := filepath.Glob(p.Disk().Path(pattern))
	if len(found) == 0 {
		p.t.Fatalf("nothing matches %s", pattern)
	}
	return found
}

func (p *patient) remove(pattern string) {
	p.t.Helper()
	for _, name := range p.files(pattern) {
		testkit.Must(p.t, os.RemoveAll(name))
	}
}

func (p *patient) cut(pattern string, size int64) {
	p.t.Helper()
	for _, name := range p.files(pattern) {
		testkit.Must(p.t, os.Truncate(name, size))
	}
}

func (p *patient) flip(pattern string) {
	p.t.Helper()
	for _, name := range p.files(pattern) {
		data, err := os.ReadFile(name)
		testkit.Must(p.t, err)
		data[len(data)/2] ^= 1
		testkit.Must(p.t, os.WriteFile(name, data, 0))
	}
}

func (p *patient) repair(code int, phrases ...string) {
	p.t.Helper()
	p.Run("repair", "--tls-verify=false").Want(p.t, code, phrases...)
}

func (p *patient) wantDamaged() {
	p.t.Helper()
	if status := p.Status(); status.Reason != "Damaged" || !strings.Contains(status.Message, "repair") {
		p.t.Fatalf("the host is %s (%s): %s", status.State, status.Reason, status.Message)
	}
}

func (p *patient) wantSound() {
	p.t.Helper()
	if status := p.Status(); status.State == "Degraded" {
		p.t.Fatalf("the host is degraded: %s", status.Message)
	}
	p.Run("verify", "--deep").Want(p.t, 0)
}

// forgetCopies leaves the host as the released programs would have.
func (p *patient) forgetCopies() {
	p.t.Helper()
	checksum := regexp.MustCompile(`,\n  "checksum": "\w+"`)
	for _, name := range append(p.files("hostlayer/*.json"), p.files("hostlayer/deployments/*/*.json")...) {
		data, err := os.ReadFile(name)
		testkit.Must(p.t, err)
		testkit.Must(p.t, os.WriteFile(name, checksum.ReplaceAll(data, nil), 0))
	}
	for _, pattern := range []string{"hostlayer/*.copy", "hostlayer/deployments/*/*.copy", "hostlayer/deployments/*/entry"} {
		p.remove(pattern)
	}
}

const inLayers = "hostlayer/storage/overlay/*/diff"

func TestALostBootedLinkLosesNothing(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	p.Pull("apply", p.next()).Want(t, 0)
	p.remove("hostlayer/booted*")
	p.wantDamaged()
	p.Boot()
	p.Root.WantFile("/etc/app", "image 3")
	p.Root.WantFile("/etc/local", "edit")

	// After a rollback, the newest healthy deployment is not the booted one.
	p.Run("rollback").Want(t, 0)
	p.Boot()
	p.remove("hostlayer/booted")
	p.repair(0)
	p.Disk().WantLink("hostlayer/booted", "2")
}

func TestEachCommandCopiesDamagedBootFilesAgain(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	for _, command := range []func(){
		func() { p.repair(0) },
		func() { p.Pull("apply", p.next()).Want(t, 0, "repaired") },
		func() { p.Pull("apply", p.images[1]).Want(t, 0, "repaired") },
	} {
		p.cut("boot/hostlayer/kernel-*/vmlinuz", 100)
		p.cut("boot/loader/entries/*-[12].conf", 0)
		p.wantDamaged()
		command()
		p.wantSound()
	}
	p.remove("boot/hostlayer/kernel-*")
	p.remove("boot/loader/entries/*-1.conf")
	p.Run("rollback").Want(t, 0, "repaired")
	p.wantSound()
	p.Boot()
	p.Root.WantFile("/etc/app", "image 1")
}

func TestAMountedLayerIsRepaired(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	open, err := os.Open(p.Root.Path("/usr/bin/tool"))
	testkit.Must(t, err)
	defer func() { _ = open.Close() }()
	p.flip(inLayers + "/usr/bin/tool")
	p.remove(inLayers + "/usr/lib/systemd/system/chronyd.service")
	testkit.Must(t, os.WriteFile(filepath.Dir(p.files(inLayers + "/usr/bin/tool")[0])+"/stray", []byte("stray"), 0o644))
	// The mount remembers that this one is missing.
	p.Root.WantAbsent("/usr/lib/systemd/system/chronyd.service")
	p.Run("verify", "--deep").Want(t, 3, "/usr/bin/tool: its contents differ", "chronyd.service: it is missing", "stray: it is not part")
	p.wantDamaged()

	p.down.Store(true)
	p.repair(1, "Could not repair", "/usr/bin/tool", "--from")
	p.wantDamaged()
	p.down.Store(false)
	p.Run("repair", "--tls-verify=false", "--min-free", "1000T").Want(t, 4, "not enough space")
	p.repair(0, "Repaired", "restart them")
	p.wantSound()
	got := make([]byte, 300_000)
	if _, err := open.ReadAt(got, 0); err != nil || !bytes.Equal(got, rig.Noise(1, len(got))) {
		t.Errorf("the open file is still damaged (%v)", err)
	}
	p.Root.Stat("/usr/lib/systemd/system/chronyd.service")
	p.Disk().WantFile("hostlayer/aside/1-stray", "stray")

	// The boot partition has a copy of this one.
	p.down.Store(true)
	p.flip(inLayers + "/usr/lib/modules/6.1.0/vmlinuz")
	p.repair(0, "vmlinuz")
	p.down.Store(false)
	p.remove("hostlayer/storage")
	p.wantDamaged()
	p.repair(0)
	p.Boot()
	p.wantSound()
	p.Root.WantFile("/etc/local", "edit")
}

func TestStatusNamesRepairForADamagedRecordOfAConfig(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	p.cut(inLayers+"/usr/lib/hostlayer/configs/50-*.json", 0)
	p.Run("status").Want(t, 0, "Degraded", "50-app.json", "hostlayer-applier repair")
	p.repair(0, "50-app.json")
	p.wantSound()
}

func TestRepairOnAFullDiskSaysWhatItNeeds(t *testing.T) {
	t.Parallel()
	host := onSmallDisk(t, rig.NewPipeline(t).Light().Build(zeroConfig("/usr/a", mib)))
	p := &patient{Host: host, t: t}
	p.remove(inLayers + "/usr/a")
	if os.WriteFile(host.Disk().Path("fill"), make([]byte, 8*mib), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	p.repair(4, "1 damaged path could not be repaired", "short by", "free some space")
	p.remove("fill")
	p.repair(0, "/usr/a")
}

func TestRepairFollowsNoLinkOutOfALayer(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	layer := strings.TrimSuffix(p.files(inLayers + "/usr/bin/tool")[0], "/usr/bin/tool")
	for dir, below := range map[string]string{"": "/usr/bin", "/usr": "/bin"} {
		moved := filepath.Join(t.TempDir(), "moved")
		bin := moved + below
		if out, err := exec.Command("cp", "-a", layer+dir, moved).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		testkit.Must(t, os.RemoveAll(layer+dir))
		testkit.Must(t, os.Symlink(moved, layer+dir))
		for _, name := range []string{"/tool", "/notes"} {
			testkit.Must(t, os.WriteFile(bin+name, []byte("mine"), 0o644))
		}
		p.repair(0, "Repaired")
		for _, name := range []string{"/tool", "/notes"} {
			if got, err := os.ReadFile(bin + name); string(got) != "mine" {
				t.Fatalf("%s, outside the host, has changed (%v)", bin+name, err)
			}
		}
		p.Boot()
		p.wantSound()
	}
}

func TestRepairSaysThatLostMachineStateIsNotBack(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	p.remove("hostlayer/var/home")
	p.repair(0, "hostlayer/var/home", "restore what it held from a backup")
}

func TestAnUpdateInheritsNoDamage(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	// The next image shares the first record, and replaces the second.
	p.cut(inLayers+"/usr/lib/hostlayer/configs/[45]0-*.json", 0)
	p.flip("hostlayer/deployments/2/init")
	p.flip("boot/hostlayer/kernel-*/initrd")
	p.remove("hostlayer/storage/verified/*")
	p.Run("rollback").Want(t, 1, "could not start", "repair")
	p.Pull("apply", p.next()).Want(t, 1, "repair")
	p.Update(p.images[2], "--force")
	p.Root.WantFile("/etc/local", "edit")
	p.Run("verify").Want(t, 0)
	result := p.Run("verify", "--deep").Want(t, 3, "50-app.json")
	if found := regexp.MustCompile(`40-same|init\b|initrd`).FindString(result.Stdout); found != "" {
		t.Errorf("%s is still damaged:\n%s", found, result.Stdout)
	}
	p.repair(0)
	p.wantSound()
}

func TestDamagedRecordsStopNoCommand(t *testing.T) {
	t.Parallel()
	for _, copies := range []bool{true, false} {
		t.Run(fmt.Sprint("copies ", copies), func(t *testing.T) {
			t.Parallel()
			p := newPatient(t)
			p.Pull("apply", p.next()).Want(t, 0)
			p.UseUpTries()
			p.Pull("apply", p.images[1]).Want(t, 0)
			if !copies {
				p.forgetCopies()
				p.wantSound()
			}
			p.cut("hostlayer/deployments/1/deployment.json", 0)
			p.remove("hostlayer/host.json")
			p.cut("hostlayer/failures.json", 30)
			p.wantDamaged()
			p.Run("install", "--tls-verify=false", p.images[0].Image).Want(t, 2, "already installed")
			p.Run("gc").Want(t, 0)
			p.Pull("apply", p.next()).Want(t, 0)
			p.Run("rollback").Want(t, 0)
			p.repair(0, "host.json")
			p.wantSound()
			p.Run("kargs").Want(t, 0, "root=LABEL=root\n")
			p.Boot()
			p.Root.WantFile("/etc/app", "image 1")
			if booted := p.Status().Booted.ID(); booted != p.images[0].Digest {
				t.Errorf("the rollback has the digest %q", booted)
			}
		})
	}
}

func TestAnEditedRecordIsNoDamage(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	const record = "hostlayer/host.json"
	p.Disk().Write(record, strings.Replace(p.Disk().Read(record), "LABEL=root", "LABEL=other", 1))
	p.repair(0, "nothing to repair")
	// From then on it is the edit that a repair brings back.
	p.Disk().Write(record, strings.Replace(p.Disk().Read(record), "LABEL=other", "LABEL=othes", 1))
	p.wantDamaged()
	p.repair(0, "Repaired")
	p.Run("kargs").Want(t, 0, "root=LABEL=other\n")
}

func TestRepairFillsANewBootPartition(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	p.Pull("apply", p.next()).Want(t, 0)
	before := p.Disk().Names("boot/loader/entries")
	for _, want := range [][]string{before, before[:2]} {
		p.remove("boot/*")
		p.wantDamaged()
		p.Run("gc").Want(t, 1, "repair")
		p.repair(0)
		if got := p.Disk().Names("boot/loader/entries"); strings.Join(got, " ") != strings.Join(want, " ") {
			t.Fatalf("the entries are %q, want %q", got, want)
		}
		p.Run("verify", "--deep").Want(t, 0)
		// The entry of an update that failed does not come back.
		p.UseUpTries()
		p.Boot()
	}
}

func TestARollbackLosesNoLocalFile(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	p.Root.Append("/etc/passwd", "ann:x:1500:1500::/:/bin/sh\n")
	p.Update(p.next())
	p.Root.Write("/etc/site.key", "key")
	p.Root.Write("/etc/shadow", "root:new:1::::::\n")
	p.Root.Write("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n")
	p.Run("rollback").Want(t, 0, `"root" has the old password again`, `the deleted user "ann" is back`)
	p.Boot()
	p.Update(p.next())
	p.Run("gc").Want(t, 0)
	p.Disk().WantAbsent("hostlayer/deployments/3")
	p.Root.WantFile("/var/lib/hostlayer/saved/etc/site.key", "key")
	p.Root.WantFile("/var/lib/hostlayer/saved/etc/shadow", "root:new:1::::::\n")
}

func TestAnACLOrACapabilityIsDrift(t *testing.T) {
	t.Parallel()
	testkit.NeedRealRoot(t)
	host := rig.Installed(t, rig.NewPipeline(t).Light().Build(rig.Config("50-a", "3.4.0", `
		storage:
		  files: [{path: /etc/a, mode: 0640}, {path: /var/lib/a, mode: 0640}]`)))
	// This is cap_net_raw=ep.
	capability := "\x01\x00\x00\x02\x00\x20" + strings.Repeat("\x00", 14)
	for _, name := range []string{"/etc/a", "/var/lib/a"} {
		testkit.Must(t, unix.Setxattr(host.Root.Path(name), rig.ACLXattr, []byte(rig.ACL(1000, 1000)), 0))
		testkit.Must(t, unix.Setxattr(host.Root.Path(name), "security.capability", []byte(capability), 0))
		host.Run("verify").Want(t, 3, name+" (MachineConfig 50-a): its ACL differs; its capabilities differ")
		// What is put back may not take an ACL from its directory.
		testkit.Must(t, unix.Setxattr(host.Root.Path(filepath.Dir(name)), "system.posix_acl_default", []byte(rig.ACL(1000, 1000)), 0))
		host.Run("verify", "--restore").Want(t, 0)
	}
}

func TestOddFilesInEtcAreCarriedOver(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	host := rig.HostAt(t, rig.Ext4(t, "32m"))
	host.Pull("install", pipeline.Build(rig.FileConfig("50-a", "/etc/a", "0"))).Want(t, 0)
	host.Boot()
	host.Root.Write("/etc/sparse", "start")
	testkit.Must(t, os.Truncate(host.Root.Path("/etc/sparse"), 1<<30))
	host.Root.Write("/etc/frozen", "frozen")
	testkit.Run(t, testkit.NeedProgram(t, "chattr"), "+i", host.Root.Path("/etc/frozen"), host.Root.Path("/etc/motd")).Want(t, 0)
	long := "etc" + strings.Repeat("/"+strings.Repeat("d", 200), 20)
	long += "/" + strings.Repeat("f", 4087-len(long))
	inRoot := func(do func(*os.Root) error) {
		root, err := os.OpenRoot(host.Root.Dir)
		testkit.Must(t, err)
		defer func() { _ = root.Close() }()
		testkit.Must(t, do(root))
	}
	inRoot(func(root *os.Root) error { return root.MkdirAll(filepath.Dir(long), 0o755) })
	inRoot(func(root *os.Root) error { return root.WriteFile(long, []byte("deep"), 0o644) })

	for i := range 3 {
		host.Update(pipeline.Build(rig.FileConfig("50-a", "/etc/a", fmt.Sprint(i+1))))
	}
	host.Disk().WantAbsent("hostlayer/deployments/1")
	if size := host.Root.Stat("/etc/sparse").Size(); size != 1<<30 {
		t.Errorf("the sparse file has %d bytes", size)
	}
	for _, name := range []string{"/etc/frozen", "/etc/motd"} {
		if os.Remove(host.Root.Path(name)) == nil {
			t.Errorf("%s is no longer immutable", name)
		}
	}
	inRoot(func(root *os.Root) error {
		data, err := root.ReadFile(long)
		if string(data) != "deep" {
			t.Errorf("the file with the long path holds %q", data)
		}
		return err
	})
	host.Run("verify", "--local").Want(t, 0, long)
}

func TestNamesCannotSteerATerminal(t *testing.T) {
	t.Parallel()
	const name = "a\x1b[2J\nforged"
	wantInert := func(result testkit.Result) {
		t.Helper()
		if all := result.Stdout + result.Stderr; strings.Contains(all, "\x1b") || strings.Contains(all, "\nforged") || !strings.Contains(all, `a\x1b[2J`) {
			t.Errorf("the output is %q", all)
		}
	}
	p := newPatient(t)
	pipeline := rig.PipelineOn(t, p.pipeline.Base, "oci:"+t.TempDir()+"/"+name+":latest").Light()
	pipeline.Build(rig.FileConfig("50-app", "/etc/app", "odd"))
	p.Root.Write("/etc/"+name, "local")
	wantInert(p.Run("rollback").Want(t, 0))
	wantInert(p.Run("apply", pipeline.To).Want(t, 0))
	wantInert(p.Run("status").Want(t, 0))
	wantInert(p.Run("history").Want(t, 0))
	wantInert(p.Run("apply", "oci:/absent/"+name))

	config := rig.FileConfig("50-a", "/etc/a", "a")
	quoted := `"a\e[2J\nforged"`
	for _, bad := range []string{config + "    " + quoted + ": 1\n", strings.Replace(config, "role: worker", "role: "+quoted, 1)} {
		for _, format := range []string{"text", "github"} {
			result := testkit.Run(t, rig.Builder(t), "lint", "--format", format, rig.Folder(t, bad, rig.FileConfig("60-b", "/etc/b", "b")))
			wantInert(result)
		}
	}
}

func TestAFullXFSRootRollsBackAndCollects(t *testing.T) {
	t.Parallel()
	testkit.NeedRealRoot(t)
	if known, _ := os.ReadFile("/proc/filesystems"); !bytes.Contains(known, []byte("\txfs\n")) {
		t.Skip("the kernel has no XFS")
	}
	file, dir := filepath.Join(t.TempDir(), "disk"), testkit.Scratch(t)
	testkit.Run(t, testkit.NeedProgram(t, "mkfs.xfs"), "-q", "-d", "file,size=300m,name="+file).Want(t, 0)
	testkit.Run(t, "mount", "-t", "xfs", "-o", "loop", file, dir).Want(t, 0)
	testkit.Must(t, os.Mkdir(dir+"/boot", 0o755))
	testkit.Run(t, "mount", "-t", "tmpfs", "tmpfs", dir+"/boot").Want(t, 0)
	pipeline, host := rig.NewPipeline(t).Light(), rig.HostAt(t, dir)
	for i, command := range []string{"install", "apply", "apply"} {
		host.Pull(command, pipeline.Build(rig.FileConfig("50-a", "/etc/a", fmt.Sprint(i), "/var/lib/a", fmt.Sprint(i)))).Want(t, 0)
		host.Boot()
	}
	files := 0
	fill := func() {
		testkit.Must(t, os.RemoveAll(dir+"/hostlayer/reserve"))
		for range 3 {
			testkit.Must(t, durable.SyncFS(dir))
			big, err := os.OpenFile(dir+"/big", os.O_WRONLY|os.O_CREATE, 0o600)
			for size := int64(64 << 20); err == nil && size >= 4096; {
				if info, _ := big.Stat(); unix.Fallocate(int(big.Fd()), 0, info.Size(), size) != nil {
					size /= 2
				}
			}
			_ = big.Close()
			for files++; os.WriteFile(fmt.Sprint(dir, "/small", files), []byte("x"), 0o600) == nil; {
				files++
			}
		}
	}
	host.Run("rollback").Want(t, 0)
	host.Shutdown()
	fill()
	host.Boot()
	host.Root.WantFile("/etc/a", "1")
	if booted := host.Status(); booted.Staged != nil {
		t.Errorf("the boot was not recorded: %s", booted.Message)
	}
	host.Shutdown()
	fill()
	host.Run("rollback").Want(t, 0)
	host.Boot()
	host.Root.WantFile("/etc/a", "2")
	host.Shutdown()
	fill()
	host.Run("gc", "--rollback").Want(t, 0, "deployments: 1")
}
