//go:build vm

package vm_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const (
	// loopbackInGuest is where QEMU's guests find this machine's 127.0.0.1.
	loopbackInGuest = "10.0.2.2"
	vendorUnits     = "/usr/lib/systemd/system/"
	hostArguments   = "console=ttyS0 loglevel=3 systemd.show_status=error systemd.log_color=0 net.ifnames=0 panic=1 " +
		// These spare the emulator. With fixed addresses it translates each library once.
		"norandmaps nokaslr mitigations=off init_on_alloc=0 cryptomgr.notests lsm=capability audit=0 nowatchdog no_timer_check tsc=reliable " +
		"initcall_blacklist=tracer_init_tracefs,trace_eval_init udev.children_max=1 " +
		// A loaded machine must not look like a hang.
		"hostlayer.health-deadline=600 rd.timeout=600 systemd.default_timeout_start_sec=600 systemd.default_device_timeout_sec=600"
)

// idleUnits take time in a boot, or would use the network, and have no part in any test.
var idleUnits = []string{
	"apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "e2scrub_all.timer", "e2scrub_reap.service", "fstrim.timer",
	"getty.target", "ldconfig.service", "systemd-hwdb-update.service", "systemd-journal-catalog-update.service",
	"systemd-binfmt.service", "modprobe@.service", "systemd-pstore.service", "dev-hugepages.mount", "dev-mqueue.mount",
	"sys-kernel-debug.mount", "sys-kernel-tracing.mount", "dracut-shutdown.service", "hostlayer-verify.timer", "hostlayer-verify-deep.timer",
	"systemd-logind.service", "dbus.service", "dbus.socket", "ssh.service", "systemd-user-sessions.service", "systemd-sysctl.service",
	"systemd-modules-load.service", "kmod-static-nodes.service", "systemd-tmpfiles-setup-dev.service", "systemd-tmpfiles-setup-dev-early.service",
	"systemd-random-seed.service", "systemd-boot-random-seed.service", "systemd-update-done.service", "systemd-sysusers.service",
	"systemd-network-generator.service", "systemd-udev-load-credentials.service", "systemd-networkd-persistent-storage.service",
	"sys-kernel-config.mount", "sys-fs-fuse-connections.mount", "run-lock.mount",
}

var idleGenerators = []string{"debug", "getty", "gpt-auto", "hibernate-resume", "rc-local", "run", "ssh", "system-update", "sysv", "tpm2"}

func fromGuest(ref string) string { return strings.Replace(ref, "127.0.0.1", loopbackInGuest, 1) }

// fleet makes images and disks, with one registry for all.
type fleet struct {
	t        *testing.T
	registry string
}

func newFleet(t *testing.T, wrap ...func(http.Handler) http.Handler) *fleet {
	t.Helper()
	testkit.NeedRoot(t)
	return &fleet{t, testkit.Registry(t, wrap...)}
}

// pipeline builds on Debian with the agent, and with each of more as a further layer.
func (f *fleet) pipeline(more ...[]tarball.File) *rig.Pipeline {
	f.t.Helper()
	return f.pipelineOn(testkit.DebianTar(f.t), idleUnits, more...)
}

// pipelineOn is pipeline for any base that the Makefile made, with the units that it masks.
func (f *fleet) pipelineOn(tar string, masked []string, more ...[]tarball.File) *rig.Pipeline {
	t := f.t
	t.Helper()
	own := []tarball.File{
		tarball.Regular("/usr/bin/test-agent", 0o755, []byte(agentScript)),
		tarball.Regular(vendorUnits+"test-agent.service", 0o644, []byte(agentUnit)),
		tarball.Symlink(vendorUnits+"sysinit.target.wants/test-agent.service", "../test-agent.service"),
		tarball.Regular(vendorUnits+"systemd-udev-trigger.service.d/few.conf", 0o644,
			[]byte("[Service]\nExecStart=\nExecStart=udevadm trigger --action=add -s block -s virtio\n")),
		tarball.Regular("/etc/containers/registries.conf", 0o644, []byte("[[registry]]\nlocation = \""+fromGuest(f.registry)+"\"\ninsecure = true\n")),
	}
	for _, unit := range masked {
		own = append(own, tarball.Symlink("/etc/systemd/system/"+unit, "/dev/null"))
	}
	for _, name := range idleGenerators {
		own = append(own, tarball.Symlink("/etc/systemd/system-generators/systemd-"+name+"-generator", "/dev/null"))
	}
	dir := t.TempDir()
	testkit.Run(t, "cp", "-r", tar+".oci", dir+"/base").Want(t, 0)
	for _, files := range append([][]tarball.File{own}, more...) {
		layer, err := os.Create(dir + "/layer.tar")
		testkit.Must(t, err)
		_, err = tarball.Write(layer, tarball.WithParents(files, nil))
		testkit.Must(t, errors.Join(err, layer.Close()))
		testkit.Run(t, testkit.NeedProgram(t, "umoci"), "raw", "add-layer", "--no-history", "--image", dir+"/base:13", layer.Name()).Want(t, 0)
	}
	return rig.PipelineOn(t, "oci:"+dir+"/base:13", f.registry+"/node:latest")
}

// disk installs image in a new file.
func (f *fleet) disk(image rig.Image, flags ...string) string {
	f.t.Helper()
	disk := filepath.Join(f.t.TempDir(), "disk.img")
	args := []string{"install", "--tls-verify=false", "--disk", disk, "--karg", hostArguments, image.Image}
	testkit.Run(f.t, rig.Applier(f.t), append(args, flags...)...).Want(f.t, 0)
	return disk
}

// bootFile returns the path and bytes of Debian's file /boot/KIND-VERSION.
func bootFile(t *testing.T, kind string) (string, []byte) {
	t.Helper()
	dir := t.TempDir()
	testkit.Run(t, "tar", "-xf", testkit.DebianTar(t), "-C", dir, "--wildcards", "./boot/"+kind+"-*").Want(t, 0)
	names, _ := filepath.Glob(dir + "/boot/*")
	if len(names) != 1 {
		t.Fatalf("the base has these files /boot/%s-*, want one: %v", kind, names)
	}
	data, err := os.ReadFile(names[0])
	testkit.Must(t, err)
	return strings.TrimPrefix(names[0], dir), data
}

// changeBootFile returns a layer that replaces the kernel or the initramfs.
func changeBootFile(t *testing.T, kind string, change func([]byte) []byte) []tarball.File {
	t.Helper()
	name, data := bootFile(t, kind)
	return []tarball.File{tarball.Regular(name, 0o644, change(slices.Clip(data)))}
}

// noInitramfs returns a layer that makes a boot much shorter.
func noInitramfs(t *testing.T) []tarball.File {
	t.Helper()
	name, _ := bootFile(t, "initrd.img")
	return []tarball.File{{Path: name, Type: layers.TypeAbsent}}
}
