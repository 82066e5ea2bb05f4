//go:build real

package real_test

import (
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/aymanbagabas/go-udiff"

	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// loader gives the small base what a disk needs. That a disk boots is for test/vm.
var loader = tarball.WithParents([]tarball.File{
	tarball.Regular("/usr/lib/systemd/boot/efi/systemd-bootx64.efi", 0o644, []byte("no program")),
	tarball.Regular("/usr/lib/systemd/boot/efi/systemd-bootaa64.efi", 0o644, []byte("no program")),
}, nil)

// diskMaker is a machine that makes disks.
type diskMaker struct {
	t              *testing.T
	image, scratch string
	// before is shell code that runs in the applier's process.
	before    string
	verifyTLS bool
}

func newDiskMaker(t *testing.T, image string) diskMaker {
	testkit.NeedRealRoot(t)
	for _, program := range []string{"sfdisk", "mkfs.ext4", "mkfs.vfat", "mcopy", "losetup"} {
		testkit.NeedProgram(t, program)
	}
	return diskMaker{t: t, image: image, scratch: t.TempDir()}
}

func bootableImage(t *testing.T) string {
	return rig.NewPipeline(t, loader).Light().Build(rig.FileConfig("50-a", "/etc/a", "a", "/var/lib/a/state", "b")).Image
}

func (i diskMaker) command(disk string, flags ...string) *exec.Cmd {
	cmd := exec.Command("sh", append([]string{"-ec", i.before + "\nexec $AS \"$@\"", "sh",
		rig.Applier(i.t), "install", fmt.Sprint("--tls-verify=", i.verifyTLS), i.image, "--disk", disk}, flags...)...)
	cmd.Env = append(os.Environ(), "TMPDIR="+i.scratch, "AS=")
	return cmd
}

func (i diskMaker) install(disk string, flags ...string) testkit.Result {
	i.t.Helper()
	result := testkit.RunCommand(i.t, i.command(disk, flags...))
	if left := rig.TreeAt(i.t, i.scratch).Names("/"); len(left) > 0 {
		i.t.Errorf("%s left %v", result.Command, left)
	}
	return result
}

// agree wants the same exit code and phrases from a dry run and a real one.
func (i diskMaker) agree(disk string, code int, phrases ...string) {
	i.t.Helper()
	i.install(disk, "--dry-run").Want(i.t, code, phrases...)
	if _, err := os.Stat(disk); err == nil {
		i.t.Errorf("the dry run made %s", disk)
	}
	i.install(disk).Want(i.t, code, phrases...)
}

func wantInstalled(t *testing.T, disk string) {
	t.Helper()
	testkit.Run(t, "sfdisk", "--verify", "--list", disk).Want(t, 0, "No errors detected", "EFI System")
	testkit.Run(t, "mtype", "-i", disk+"@@1M", "::/loader/entries/hostlayer-1-1.conf").Want(t, 0, "root=PARTUUID=")
	testkit.Run(t, "fsck.ext4", "-fn", disk+"?offset=537919488").Want(t, 0, "hostlayer-root")
}

func TestInstallInAFile(t *testing.T) {
	t.Parallel()
	install, dir := newDiskMaker(t, bootableImage(t)).install, rig.TreeAt(t, t.TempDir())
	disk := dir.Path("/disk.img")
	install(disk, "--dry-run").Want(t, 0)
	install(disk, "--size", "100M").Want(t, 4, "give a larger --size")
	install(disk, "--karg", "root=/dev/x").Want(t, 2, "sets the kernel argument root=")
	install(dir.Dir).Want(t, 2, "neither a file nor a block device")
	if left := dir.Names("/"); len(left) > 0 {
		t.Errorf("refusals left %v", left)
	}

	testkit.Must(t, os.WriteFile(disk, []byte("precious"), 0o600))
	install(disk).Want(t, 2, "holds data", "--wipe")
	install(disk, "--wipe", "--size", "100M").Want(t, 4)
	dir.WantFile("/disk.img", "precious")
	install(disk, "--wipe", "--size", "700M").Want(t, 0)
	if info := dir.Stat("/disk.img"); info.Size() != 700<<20 || info.Mode() != 0o600 {
		t.Errorf("the disk has %d bytes and mode %v", info.Size(), info.Mode())
	}
	wantInstalled(t, disk)
}

func TestInstallOnADevice(t *testing.T) {
	t.Parallel()
	install, file := newDiskMaker(t, bootableImage(t)).install, t.TempDir()+"/backing"
	testkit.Run(t, "truncate", "--size", "700M", file).Want(t, 0)
	device := strings.TrimSpace(testkit.Run(t, "losetup", "--find", "--show", file).Want(t, 0).Stdout)
	t.Cleanup(func() { testkit.Run(t, "losetup", "--detach", device).Want(t, 0) })
	testkit.Run(t, "mkfs.ext4", "-q", "-L", "precious", device).Want(t, 0)

	point := testkit.Scratch(t)
	testkit.Run(t, "mount", device, point).Want(t, 0)
	install(device, "--wipe").Want(t, 2, "mounted or in use")
	testkit.Unmount(t, point)
	install(file, "--wipe").Want(t, 2, "in use by "+device)
	install(device).Want(t, 2, "holds data")
	install(device, "--wipe", "--size", "1G").Want(t, 2, "--size is for a file")
	testkit.Run(t, "fsck.ext4", "-fn", device).Want(t, 0, "precious")

	install(device, "--wipe").Want(t, 0)
	wantInstalled(t, file)
}

func TestADiskThatCannotBootIsRefused(t *testing.T) {
	t.Parallel()
	image := rig.NewPipeline(t).Light().Build(rig.FileConfig("50-a", "/etc/a", "a")).Image
	dir := rig.TreeAt(t, t.TempDir())
	newDiskMaker(t, image).agree(dir.Path("/disk.img"), 2, "no boot loader")
	if left := dir.Names("/"); len(left) > 0 {
		t.Errorf("the refusal left %v", left)
	}
}

func TestDiskSizes(t *testing.T) {
	t.Parallel()
	// Five of these kernels outgrow the least boot partition, and the links would outgrow any root if each counted.
	large := []tarball.File{tarball.Regular(smallKernel(t), 0o644, make([]byte, 110<<20))}
	for n := range 20 {
		large = append(large, tarball.File{Path: fmt.Sprint("/usr/link", n), Type: layers.TypeHardlink, Target: large[0].Path})
	}
	base := rig.SmallBase(t, loader, tarball.WithParents(large, nil))
	built := rig.PipelineOn(t, base, testkit.Registry(t)+"/node:latest").Light().Build(rig.FileConfig("50-a", "/etc/a", "a")).Image
	for _, image := range []string{built, base} {
		i, disk := newDiskMaker(t, image), t.TempDir()+"/disk.img"
		refusal := i.install(disk, "--size", "1M").Want(t, 4).Stderr
		i.install(disk, "--size", regexp.MustCompile(`needed (\d+ MiB)`).FindStringSubmatch(refusal)[1]).Want(t, 0)
	}

	i, disk := newDiskMaker(t, bootableImage(t)), rig.TreeAt(t, t.TempDir())
	for given, want := range map[string]int64{"8G": 8 << 30, "1M": 2 << 30} {
		testkit.Run(t, "truncate", "--size", given, disk.Path(given)).Want(t, 0)
		i.install(disk.Path(given), "--wipe").Want(t, 0)
		if size := disk.Stat(given).Size(); size != want {
			t.Errorf("a file of %s became one of %d bytes", given, size)
		}
	}
}

func smallKernel(t *testing.T) string {
	files := smallbase.Files()
	i := slices.IndexFunc(files, func(file tarball.File) bool { return strings.Contains(file.Path, "vmlinuz") })
	if i < 0 {
		t.Fatal("the small base has no kernel")
	}
	return files[i].Path
}

func TestTheInstallingMachineGovernsThePull(t *testing.T) {
	t.Parallel()
	image, home := bootableImage(t), rig.TreeAt(t, t.TempDir())
	host, path, _ := strings.Cut(image, "/")
	// The registry wants a login, and has a certificate of its own CA.
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: host})
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, _, _ := r.BasicAuth(); user != "user" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	mirror, empty := server.Listener.Addr().String(), testkit.Registry(t)
	testkit.Must(t, os.MkdirAll(home.Path("/.config/containers/certs.d/"+mirror), 0o755))
	for name, contents := range map[string]string{
		"certs.d/" + mirror + "/ca.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		"auth.json":                     `{"auths": {"` + mirror + `": {"auth": "dXNlcjpwYXNz"}}}`,
		"registries.conf":               fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n[[registry.mirror]]\nlocation = %q\n", empty, mirror),
		"policy.json":                   `{"default": [{"type": "reject"}]}`,
	} {
		home.Write("/.config/containers/"+name, contents)
	}
	i, disk := newDiskMaker(t, empty+"/"+path), t.TempDir()+"/disk.img"
	i.before = "unset XDG_CONFIG_HOME; export HOME=" + home.Dir
	i.verifyTLS = true
	i.agree(disk, 5, "policy.json")
	home.Write("/.config/containers/policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`)
	i.agree(disk, 0)
}

func TestAnInstallLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	var hold atomic.Pointer[string]
	held := make(chan struct{}, 100)
	registry := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if layer := hold.Load(); layer != nil && strings.HasSuffix(r.URL.Path, *layer) {
				held <- struct{}{}
				<-r.Context().Done()
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	image := rig.PipelineOn(t, rig.SmallBase(t, loader), registry+"/node:latest").Light().Build(rig.FileConfig("50-a", "/etc/a", "a"))
	i, disk := newDiskMaker(t, image.Image), t.TempDir()+"/disk.img"
	for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGKILL} {
		hold.Store(new(image.Layers[0].Digest))
		cmd := i.command(disk)
		testkit.Must(t, cmd.Start())
		<-held
		testkit.Must(t, cmd.Process.Signal(signal))
		if err := cmd.Wait(); err == nil {
			t.Errorf("%s did not stop it", signal)
		}
		if left := rig.TreeAt(t, i.scratch).Names("/"); (len(left) > 0) != (signal == syscall.SIGKILL) {
			t.Errorf("%s left %v", signal, left)
		}
	}
	// The next install clears up after the one that was killed.
	hold.Store(nil)
	i.install(disk).Want(t, 0)

	i.scratch += "/a,b"
	testkit.Must(t, os.Mkdir(i.scratch, 0o755))
	i.agree(disk+"2", 2, "TMPDIR", "comma")
}

func TestADiskDependsOnlyOnTheImageAndTheFlags(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"setpriv", "unshare", "chattr", "lsattr"} {
		testkit.NeedProgram(t, program)
	}
	image, settings := bootableImage(t), rig.TreeAt(t, t.TempDir())
	settings.Write("/mke2fs.conf", "[defaults]\ninode_size = 128\n[fs_types]\next4 = {\nfeatures = extent\n}\n")
	settings.Write("/mtoolsrc", "mtools_no_vfat=1\n")
	const withACL = `chattr +dA "$TMPDIR" || : with an ACL`
	var want []string
	for _, machine := range []string{
		"",
		withACL,
		`chgrp 1000 "$TMPDIR"; chmod 2777 "$TMPDIR"; umask 077`,
		`AS="setpriv --regid 1000 --clear-groups"; umask 0; export TZ=Asia/Tokyo MKE2FS_CONFIG=` + settings.Path("/mke2fs.conf") + " MTOOLSRC=" + settings.Path("/mtoolsrc"),
		`AS="unshare -m sh -ec"; set -- 'mount -t tmpfs tmpfs "$TMPDIR"; exec "$@"' sh "$@"`,
	} {
		i, disk := newDiskMaker(t, image), t.TempDir()+"/disk.img"
		if i.before = machine; machine == withACL {
			// This is u::rwx,u:1000:rwx,g::rwx,m::rwx,o::rwx.
			acl, _ := hex.DecodeString("02000000" + "01000700ffffffff" + "02000700e8030000" + "04000700ffffffff" + "10000700ffffffff" + "20000700ffffffff")
			testkit.Must(t, unix.Setxattr(i.scratch, "system.posix_acl_default", acl, 0))
		}
		i.install(disk).Want(t, 0)
		got := describeDisk(t, disk, i.scratch)
		if want == nil {
			want = got
		} else if !slices.Equal(got, want) {
			t.Errorf("after `%s` the disk differs:\n%s", machine, udiff.Unified("plain", "other", strings.Join(want, "\n"), strings.Join(got, "\n")))
		}
	}
}

// unique matches what tells one disk from the next: IDs and sums over them, times, and the layer store's short names.
var unique = regexp.MustCompile(`# sha256 \w+|"checksum": "\w+"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.]+Z|\b[A-Z2-7]{26}\b`)

// describeDisk lists both filesystems path by path, with attributes and contents, none of which may name scratch.
func describeDisk(t *testing.T, disk, scratch string) []string {
	t.Helper()
	top := testkit.Scratch(t)
	testkit.Must(t, os.Mkdir(top+"/root", 0o755))
	testkit.Run(t, "mount", "-o", "ro,loop,offset=537919488", disk, top+"/root").Want(t, 0)
	defer testkit.Unmount(t, top+"/root")
	testkit.Run(t, "mcopy", "-s", "-i", disk+"@@1M", "::/", top+"/boot").Want(t, 0)
	listing := testkit.Run(t, "sh", "-ec", `cd "$0"; stat -c %s "$1"; dumpe2fs -h "$1?offset=537919488" | grep -E 'features|Inode (size|count)|Block count'
		find boot; find root -printf '%p %y %m %U:%G %l\n'; find root -type f -o -type d | xargs lsattr -d
		grep -ral "$2" . | sed "s|^|$2 is in |"; grep -ra -I --exclude='*.lock' '' .`, top, disk, scratch).Want(t, 0).Stdout
	testkit.Must(t, filepath.WalkDir(top+"/root", func(name string, _ fs.DirEntry, err error) error {
		attributes := make([]byte, 4096)
		size, errList := unix.Llistxattr(name, attributes)
		listing += fmt.Sprintf("%s has %q\n", name[len(top):], attributes[:max(0, size)])
		return errors.Join(err, errList)
	}))
	if strings.Contains(listing, scratch) || !strings.Contains(listing, "/etc/a:a") {
		t.Errorf("the disk names %s, or lacks the image's file:\n%s", scratch, listing)
	}
	// The store lists its layers in the order in which they arrived.
	listing = strings.NewReplacer("[{", "\n", "},{", "\n", "}]", "").Replace(listing)
	return slices.Sorted(strings.SplitSeq(unique.ReplaceAllString(listing, "UNIQUE"), "\n"))
}
