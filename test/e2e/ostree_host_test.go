package e2e_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// ostreeHost is a scratch sysroot that the real `ostree admin deploy` writes, so
// the checkouts and the merge of /etc are ostree's own. A boot mounts a checkout
// as ostree-prepare-root would, and the applier runs in a chroot there. Bootc,
// rpm-ostree, restorecon and systemd are stand-ins.
type ostreeHost struct {
	t *testing.T
	// Root is the booted root, and disk the physical one.
	Root, disk rig.Tree
	programs   []string
	// releases has the version of each tool.
	releases map[string]release
	server   string
	systemd  *standInSystemd

	mu sync.Mutex
	// order is the boot order, without staged.
	order          []*checkout
	booted, staged *checkout
	calls          []string
	// refuse names the start of a call that fails, and killAt a call during which the applier is killed.
	refuse, killAt string
	applier        *os.Process
	// beforeCall runs as a tool starts, and beforePull as it begins to pull.
	beforeCall, beforePull func()
	// afterImport may change the tree that is committed.
	afterImport func(dir string) error
	// logins is what the last pull found in /run/ostree/auth.json, and labelled what restorecon was given.
	logins   string
	labelled []string
}

// checkout is a deployment, as the stand-ins know it.
type checkout struct {
	checksum, serial                   string
	transport, name, digest, signature string
	kargs                              []string
	layered, pinned                    bool
	created                            time.Time
}

func (c *checkout) dir() string { return "/ostree/deploy/os/deploy/" + c.checksum + "." + c.serial }

// The short deadline cuts the time in which the health check watches units settle.
const ownArguments = "root=LABEL=root hostlayer.health-deadline=4"

// newOstreeHost boots a host that has the given stand-ins, and an image that no applier has staged.
// A tool is of its newest release, unless a version follows its name.
func newOstreeHost(t *testing.T, image string, programs ...string) *ostreeHost {
	t.Helper()
	testkit.NeedProgram(t, "ostree")
	// Ostree freezes the filesystem of the boot directory, which must not be this machine's.
	disk := testkit.Mount(t, "tmpfs", "size=256m")
	testkit.Must(t, unix.Mount("", disk, "", unix.MS_PRIVATE, ""))
	h := &ostreeHost{t: t, disk: rig.TreeAt(t, disk), Root: rig.TreeAt(t, testkit.Scratch(t)), programs: []string{"ostree", "restorecon"}, releases: map[string]release{}}
	for _, program := range programs {
		name, version, _ := strings.Cut(program, " ")
		h.programs, h.releases[name] = append(h.programs, name), cmp.Or(release(version), newest[name])
	}
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	h.server, h.systemd = server.URL, &standInSystemd{}
	testkit.Must(t, errors.Join(h.ostree("admin", "init-fs", disk), h.ostree("admin", "os-init", "--sysroot="+disk, "os")))
	testkit.Must(t, unix.Mount("tmpfs", h.disk.Path("boot"), "tmpfs", 0, "size=16m"))
	transport, name := "registry", image
	if dir, local := strings.CutPrefix(image, "oci:"); local {
		transport, name = "oci", dir
	}
	testkit.Must(t, h.pull(&checkout{transport: transport, name: name, kargs: kargs.Split(ownArguments)}))
	h.Reboot()
	return h
}

func (h *ostreeHost) ostree(args ...string) error {
	_, err := h.ostreeOutput(args...)
	return err
}

func (h *ostreeHost) ostreeOutput(args ...string) (string, error) {
	cmd := exec.Command("ostree", args...)
	cmd.Env = append(os.Environ(), "OSTREE_SYSROOT_OPTS=skip-sync", "OSTREE_SYSROOT_DEBUG=mutable-deployments")
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, output)
	}
	return strings.TrimSpace(string(output)), nil
}

// pull commits c's image, and stages it: that is a checkout without /etc or a boot entry.
func (h *ostreeHost) pull(c *checkout) error {
	if h.beforePull != nil {
		h.beforePull()
	}
	authFile := h.Root.Path("/run/ostree/auth.json")
	logins, err := os.ReadFile(authFile)
	if h.logins = string(logins); err != nil {
		authFile = ""
	}
	name := c.name
	if c.transport != "registry" {
		// The name is one inside the host, whose /var is the stateroot's.
		name = c.transport + ":" + strings.Replace(name, "/var/media/", h.Root.Path("/var/media")+"/", 1)
	}
	tree := h.disk.Path("import")
	defer func() { _ = os.RemoveAll(tree) }()
	if err := os.Mkdir(tree, 0o755); err != nil {
		return err
	}
	img, err := importImage(h.t.Context(), name, authFile, tree)
	if err == nil && h.afterImport != nil {
		err = h.afterImport(tree)
	}
	if err == nil {
		err = os.Rename(tree+"/etc", tree+"/usr/etc")
	}
	if err != nil {
		return err
	}
	repo := "--repo=" + h.disk.Path("ostree/repo")
	// Skopeo reports the digest of an index, where it has picked the image from one.
	c.digest, c.serial = cmp.Or(img.IndexDigest, img.Digest).String(), "99"
	if created := img.Config.Created; created != nil {
		if c.created.After(*created) {
			return errors.New("while checking against deployment timestamp: upgrade target revision is chronologically older than current revision")
		}
		c.created = *created
	}
	// The subject makes each commit a new one.
	if c.checksum, err = h.ostreeOutput("commit", repo, "--branch=image", "--parent=none", "--subject="+rand.Text(), "--tree=dir="+tree); err != nil {
		return err
	}
	for _, layer := range img.Manifest.Layers {
		h.disk.Write("ostree/repo/refs/heads/ostree/container/blob/sha256_3A_"+layer.Digest.Encoded(), c.checksum+"\n")
	}
	h.unstage()
	h.staged = c
	return errors.Join(os.MkdirAll(filepath.Dir(h.disk.Path(c.dir())), 0o755), h.ostree("checkout", repo, c.checksum, h.disk.Path(c.dir())))
}

func (h *ostreeHost) unstage() {
	if h.staged != nil {
		_ = os.RemoveAll(h.disk.Path(h.staged.dir()))
	}
	h.staged = nil
}

// undeploy removes a deployment for real. Ostree's own order is that in which they were made.
func (h *ostreeHost) undeploy(c *checkout) error {
	status, err := h.ostreeOutput("admin", "status", "--sysroot="+h.disk.Dir)
	before, _, found := strings.Cut(status, c.checksum)
	if !found {
		return errors.Join(err, fmt.Errorf("ostree has no deployment %s", c.checksum))
	}
	h.order = slices.DeleteFunc(h.order, func(other *checkout) bool { return other == c })
	return h.ostree("admin", "undeploy", "--sysroot="+h.disk.Dir, fmt.Sprint(strings.Count(before, "origin refspec")))
}

// Shutdown finishes a staged deployment, as ostree-finalize-staged.service does.
func (h *ostreeHost) Shutdown() {
	h.t.Helper()
	testkit.Unmount(h.t, h.Root.Dir)
	next := h.staged
	if next == nil {
		return
	}
	h.unstage()
	for _, old := range slices.Clone(h.order) {
		if old != h.booted {
			testkit.Must(h.t, h.undeploy(old))
		}
	}
	testkit.Must(h.t, h.ostree("admin", "deploy", "--sysroot="+h.disk.Dir, "--os=os", "--retain", next.checksum))
	next.serial, h.order = "0", append([]*checkout{next}, h.order...)
}

// Start mounts the deployment at a place in the boot order, and runs nothing.
func (h *ostreeHost) Start(index int) {
	h.t.Helper()
	testkit.Unmount(h.t, h.Root.Dir)
	h.unstage()
	h.booted = h.order[index]
	mount := func(source, target, kind string, flags uintptr) {
		h.t.Helper()
		testkit.Must(h.t, unix.Mount(source, h.Root.Path(target), kind, flags, ""))
	}
	mount(h.disk.Path(h.booted.dir()), "/", "", unix.MS_BIND)
	for target, source := range map[string]string{"/sysroot": "/", "/boot": "/boot", "/var": "/ostree/deploy/os/var", "/usr": h.booted.dir() + "/usr"} {
		mount(h.disk.Path(source), target, "", unix.MS_BIND)
	}
	mount("", "/usr", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY)
	for _, dir := range []string{"/run", "/proc", "/sys", "/dev", "/tmp"} {
		mount("tmpfs", dir, "tmpfs", 0)
	}
	// A user namespace cannot make a device.
	h.Root.Write("/dev/null", "")
	mount("/dev/null", "/dev/null", "", unix.MS_BIND)
	h.Root.Write("/run/ostree-booted", "")
	h.Root.Write("/sys/fs/selinux/enforce", "1")
	h.Root.Write("/proc/cmdline", fromGRUB(h.booted.kargs)+"\n")
	h.Root.Write("/proc/sys/kernel/random/boot_id", rand.Text()+"\n")
	self, err := os.Executable()
	testkit.Must(h.t, err)
	programs := map[string]string{"/run/applier": rig.Applier(h.t)}
	for _, program := range h.programs {
		programs["/run/stand-ins/"+program] = self
	}
	for target, source := range programs {
		h.Root.Write(target, "")
		mount(source, target, "", unix.MS_BIND)
	}
	h.systemd.listen(h.t, h.Root.Path("/run/systemd"))
}

// Reboot starts the next deployment and runs its hostlayer-adopt.service. It
// follows the reboots that this asks for, and returns the number of boots.
func (h *ostreeHost) Reboot() (boots int) {
	h.t.Helper()
	for ; boots == 0 || h.systemd.rebootAsked(); boots++ {
		if boots == 4 {
			h.t.Fatal("the host keeps rebooting")
		}
		h.Shutdown()
		h.Start(0)
		if _, err := os.Lstat(h.Root.Path("/usr/lib/systemd/system/sysinit.target.wants/hostlayer-adopt.service")); err == nil {
			h.Run("adopt").Want(h.t, 0)
		}
	}
	return boots
}

// Run runs the applier inside the host. A shutdown stops it, as systemd would, if it waits for one.
func (h *ostreeHost) Run(args ...string) testkit.Result {
	h.t.Helper()
	ctx, stop := context.WithCancel(h.t.Context())
	defer stop()
	cmd := exec.CommandContext(ctx, "/run/applier", args...)
	cmd.Dir, cmd.Env = "/", []string{standInServer + "=" + h.server, "HOME=/root"}
	// In a PID namespace of its own, a forced reset would end this process and not the machine.
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: h.Root.Dir, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWUTS}
	cmd.Cancel = func() error { return cmd.Process.Signal(unix.SIGTERM) }
	if args[0] == "health" {
		h.systemd.onReboot.Store(&stop)
	}
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	h.mu.Lock()
	err := cmd.Start()
	h.applier = cmd.Process
	h.mu.Unlock()
	testkit.Must(h.t, err)
	_ = cmd.Wait() // Any end is a result.
	return testkit.Result{Command: cmd.String(), Code: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}

func (h *ostreeHost) Apply(image rig.Image, flags ...string) testkit.Result {
	h.t.Helper()
	return h.Run(append([]string{"apply", "--tls-verify=false", image.Image}, flags...)...)
}

// Update applies image, boots it and passes its health check. It returns the number of boots.
func (h *ostreeHost) Update(image rig.Image, flags ...string) int {
	h.t.Helper()
	h.Apply(image, flags...).Want(h.t, 0)
	boots := h.Reboot()
	h.Run("health").Want(h.t, 0, image.Digest)
	return boots
}

func (h *ostreeHost) Status() rig.Status {
	h.t.Helper()
	return rig.Decode[rig.Status](h.t, h.Run("status", "--json").Want(h.t, 0).Stdout)
}

// WantStatus checks the state, with its reason after a slash, and the digests of booted and staged.
func (h *ostreeHost) WantStatus(state, booted, staged string) rig.Status {
	h.t.Helper()
	got := h.Status()
	if strings.TrimSuffix(got.State+"/"+got.Reason, "/") != state || got.Booted.ID() != booted || got.Staged.ID() != staged {
		h.t.Fatalf("%s/%s (%s) with %q booted and %q staged, want %s with %q and %q", got.State, got.Reason, got.Message, got.Booted.ID(), got.Staged.ID(), state, booted, staged)
	}
	return got
}

// WantChanges checks the calls since the last check, apart from those that only read or label.
func (h *ostreeHost) WantChanges(want ...string) {
	h.t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	got := slices.DeleteFunc(h.calls, func(call string) bool {
		return strings.Contains(call, " status") || strings.HasSuffix(call, " --version") || call == "rpm-ostree kargs" || strings.HasPrefix(call, "restorecon")
	})
	if h.calls = nil; !slices.Equal(got, want) {
		h.t.Fatalf("the calls were\n  %s\nwant\n  %s", strings.Join(got, "\n  "), strings.Join(want, "\n  "))
	}
}

// Set changes what the stand-ins do, and forgets their calls.
func (h *ostreeHost) Set(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	h.calls = nil
}
