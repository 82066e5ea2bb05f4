//go:build real

package real_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const systemUnits = "/etc/systemd/system/"

// sample is a file in two forms. Each gets a config of its own.
type sample struct {
	validator, path string
	// right is as odd as a working file may be. wrong is empty where the file stays right.
	right, wrong string
	// cause is what the validator says of wrong.
	cause string
}

var samples = []sample{
	{"systemd-analyze", systemUnits + "absent.service", "[Service]\nExecStartPre=-/usr/bin/absent\nExecStart=/var/lib/app/downloaded\n",
		"[Service]\nExecStart=/usr/bin/absent\n", "/usr/bin/absent is not executable: No such file"},
	{"systemd-analyze", systemUnits + "mode.service", "[Unit]\nConditionPathExists=/usr/bin/optional\n[Service]\nExecStart=/usr/bin/optional\n",
		"[Service]\nExecStart=/etc/os-release\n", "/etc/os-release is not executable: Permission denied"},
	{"systemd-analyze", systemUnits + "key.service", "[Service]\nExecStart=/bin/true\nKillMode=none\nUser=nobody\nPIDFile=/var/run/x.pid\nStandardOutput=syslog\n",
		"[Service]\nExecStrat=/bin/true\nExecStart=/bin/true\n", "Unknown key 'ExecStrat'"},
	{"systemd-analyze", systemUnits + "section.service", "[Unit]\nRequires=var-data.mount\n[Service]\nExecStart=/home/ann/job\n",
		"[Servce]\nExecStart=/bin/true\n", "Unknown section 'Servce'"},
	{"systemd-analyze", systemUnits + "each@.service", "[Unit]\nRequires=worker-%i.service\n[Service]\nExecStart=/usr/lib/%i/run\n",
		"[Service]\nExecStart=/bin/true\nRestart=alwys\n", "alwys"},
	{"systemd-analyze", systemUnits + "needy.service", "[Unit]\nWants=nothing.service\n[Service]\nExecStart=/bin/true\n",
		"[Unit]\nRequires=nothing.service\n[Service]\nExecStart=/bin/true\n", "nothing.service not found"},
	{"systemd-analyze", systemUnits + "key.timer", "[Timer]\nOnCalendar=daily\n", "[Timer]\nOnCalendar=every day\n", "every day"},
	{"systemd-analyze", systemUnits + "var-my-data.mount", "[Mount]\nWhat=tmpfs\nWhere=/var/my/data\n",
		"[Mount]\nWhat=tmpfs\nWhere=/var/my-data\n", "Where= setting doesn't match"},
	{"systemd-analyze", systemUnits + "ssh.service.d/own.conf", "[Service]\nExecStart=\nExecStart=/usr/sbin/sshd -D\n",
		"[Service]\nExecStart=/usr/sbin/sshd -D\n", "more than one ExecStart="},
	{validator: "systemd-analyze", path: systemUnits + "pivot.service.d/env.conf", right: "[Service]\nNice=1\n"},
	{validator: "systemd-analyze", path: systemUnits + "key.service.d/env.conf", right: "[Service]\nNice=1\n"},
	{"sshd", "/etc/ssh/sshd_config.d/10-root.conf", "PermitRootLogin no\nHostKey /var/lib/keys/host\n", "PermitRootLogn no\n", "PermitRootLogn"},
	{validator: "sshd", path: "/etc/ssh/sshd_config.d/20-x11.conf", right: "X11Forwarding no\n"},
	{"ssh", "/etc/ssh/ssh_config.d/port.conf", "Port 2222\n", "Prt 2222\n", "prt"},
	{"visudo", "/etc/sudoers.d/ops", "ops ALL=(ALL) NOPASSWD: ALL\n", "ops ALL=(ALL) NOPASSWD ALL\n", "syntax error"},
	{"systemd-sysctl", "/etc/sysctl.d/90-swap.conf", "vm.swappiness = 10\nnet.of.a.later.kernel = 1\n", "vm.swappiness 10\n", "not an assignment"},
	{"udevadm", "/etc/udev/rules.d/90-disk.rules", `KERNEL=="sda",GROUP="app"` + "\n", `KERNEL=="sda, MODE="0600"` + "\n", "Invalid key/value pair"},
	{"systemd-hwdb", "/etc/udev/hwdb.d/90-usb.hwdb", "usb:v1*\n A=1\n", "usb:v1*\nA=1\n", "Property expected"},
	{validator: "systemd-sysusers", path: "/etc/sysusers.d/app.conf", right: "u app -\n"},
	{"systemd-sysusers", "/etc/sysusers.d/web.conf", "g web -\n", "x web -\n", "Unknown command type"},
	{"systemd-tmpfiles", "/etc/tmpfiles.d/app.conf", "d /run/app 0750 app app 1d\n", "d /run/app 0750 ap ap\n", "'ap'"},
	{"modprobe", "/etc/modprobe.d/usb.conf", "blacklist uas\n", "blaklist uas\n", "blaklist"},
	{"findmnt", "/etc/fstab", "/dev/sdb /var/data ext4 nofail 0 0\n", "/dev/sdb\n", "parse error"},
	{"sh", "/home/ann/job", "#!/bin/sh\ntrue\n", "#!/bin/sh\nif true\n", "Syntax error"},
	{"sh", "/usr/local/bin/unpack", "#!/bin/sh\ntail -n +4 \"$0\" | tar x\nexit 0\n)\x00\xff'\n", "#!/bin/sh\nfi\nexit 0\n)\n", "Syntax error"},
	{validator: "visudo", path: "/etc/sudoers.d/old.disabled", right: "ops ALL=(ALL) NOPASSWD ALL\n"},
	{"bash", "/usr/local/bin/job", "#!/usr/bin/env bash\nshopt -s extglob\necho !(a)\n", "#!/bin/bash\nfi\n", "syntax error"},
}

func sampleConfig(i int) string { return fmt.Sprintf("%02d-sample", i) }

func sampleConfigs(wrong bool) (configs []string) {
	for i, s := range samples {
		text, mode := s.right, "0644"
		if wrong && s.wrong != "" {
			text = s.wrong
		}
		if strings.HasPrefix(text, "#!") {
			mode = "0755"
		}
		configs = append(configs, rig.Config(sampleConfig(i), "3.4.0",
			fmt.Sprintf("storage:\n  files: [{path: %q, mode: %s, contents: {source: %q}}]", s.path, mode, rig.DataURL(text))))
	}
	return append(configs, rig.FileConfig("90-time", "/etc/chrony/chrony.conf", "srver time.example\n"))
}

// debianWithVisudo adds this machine's visudo to the base, which has none, and a
// file whose owner and ACL an ordinary user's namespace has no IDs for.
func debianWithVisudo(t *testing.T) string {
	const acl = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x04\x00\x04\x00\xff\xff\xff\xff" + "\x08\x00\x04\x00\x04\x00\x00\x00" +
		"\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	owned := tarball.Regular("/usr/share/owned", 0o640, nil)
	owned.UID, owned.Xattrs = 33, map[string]string{"system.posix_acl_access": acl}
	files := []tarball.File{owned, tarball.Dir("/usr/share", 0o555)}
	visudo := testkit.NeedProgram(t, "visudo")
	libraries := regexp.MustCompile(`/\S*libsudo\S*`).FindAllString(testkit.Run(t, "ldd", visudo).Want(t, 0).Stdout, -1)
	for _, name := range append(libraries, visudo) {
		files = append(files, tarball.Regular(name, 0o755, []byte(rig.TreeAt(t, "/").Read(name))))
	}
	dir := t.TempDir()
	layer, err := os.Create(dir + "/layer.tar")
	testkit.Must(t, err)
	_, err = tarball.Write(layer, tarball.WithParents(files, nil))
	testkit.Must(t, err)
	testkit.Must(t, layer.Close())
	testkit.Run(t, "cp", "-r", testkit.DebianTar(t)+".oci", dir+"/base").Want(t, 0)
	testkit.Run(t, testkit.NeedProgram(t, "umoci"), "raw", "add-layer", "--no-history", "--image", dir+"/base:13", layer.Name()).Want(t, 0)
	return "oci:" + dir + "/base:13"
}

// runner is someone who runs `hostlayer test`, with a home of their own.
type runner struct {
	id      uint32
	home    rig.Tree
	program string
}

func newRunner(t *testing.T, id uint32) runner {
	// The test's own folders and the checkout may be closed to others.
	home, err := os.MkdirTemp("", "runner")
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, os.RemoveAll(home)) })
	testkit.Run(t, "install", "-o", fmt.Sprint(id), "-m", "0700", rig.Builder(t), home).Want(t, 0)
	testkit.Must(t, os.Chown(home, int(id), int(id)))
	return runner{id, rig.TreeAt(t, home), home + "/hostlayer"}
}

func (r runner) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = r.home.Dir, []string{"HOME=" + r.home.Dir, "CI_TOKEN=hunter2"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: r.id, Gid: r.id}}
	return cmd
}

// test runs each script as a file that is named by its number.
func (r runner) test(image rig.Image, scripts ...string) *exec.Cmd {
	args := []string{"test", "--json", "--tls-verify=false", image.Image}
	for i, script := range scripts {
		r.home.Write(fmt.Sprint(i), script)
		args = append(args, "--run", fmt.Sprint(i))
	}
	return r.command(r.program, args...)
}

func TestAnImagesOwnValidators(t *testing.T) {
	t.Parallel()
	testkit.NeedRealRoot(t)
	var pulls rig.Spoiler
	pipeline := rig.PipelineOn(t, debianWithVisudo(t), testkit.Registry(t, pulls.Wrap)+"/node:latest").Light()
	right, wrong := pipeline.Build(sampleConfigs(false)...), pipeline.Build(sampleConfigs(true)...)
	// On OpenShift, a unit may require one that the MCO brings.
	node := pipeline.Build(rig.FileConfig("50-node", "/usr/lib/os-release", "OPENSHIFT_VERSION=4.18\n",
		systemUnits+"late.service", "[Unit]\nRequires=kubelet.service\n[Service]\nExecStart=/bin/true\n"))
	baseLayer := rig.Manifest(t, right).Layers[0].Digest.String()

	for name, id := range map[string]uint32{"as root": 0, "as an ordinary user": 54321} {
		t.Run(name, func(t *testing.T) {
			r := newRunner(t, id)
			pulls.Spoil("", 0, nil)
			passes, fails := rig.Tested(t, r.test(right), 0), rig.Tested(t, r.test(wrong), 1)
			for i, s := range samples {
				passes.Want(s.validator, "passed")
				blamed := slices.Contains(fails.Want(s.validator, "failed", s.cause).Blame, struct{ Config, Path string }{sampleConfig(i), s.path})
				if blamed != (s.wrong != "") {
					t.Errorf("the config of %s is blamed: %v", s.path, blamed)
				}
			}
			passes.Want("chronyd", "skipped", "the image has no chronyd", "/etc/chrony/chrony.conf, of 90-time")
			r.wantScriptsRun(t, right)
			r.wantNothingOfTheRunner(t, node)
			hangs := r.test(node, "sleep 1000")
			hangs.Args = append(hangs.Args, "--timeout", "500ms")
			rig.Tested(t, hangs, 1).Want("0", "failed", "the time limit has passed")
			if n := pulls.Downloads(baseLayer); n != 1 {
				t.Errorf("the base was pulled %d times, want once", n)
			}
			testkit.RunCommand(t, r.command("rm", "-r", ".cache")).Want(t, 0)
		})
	}
}

func (r runner) wantScriptsRun(t *testing.T, image rig.Image) {
	cmd := r.test(image,
		"sshd -G | grep -x 'permitrootlogin no' && systemctl is-enabled ssh.service && id -un && stat -c %u /usr/share/owned && touch /usr/bin/left-over",
		"\ufeff#!/bin/bash\r\nsleep 1000 &\r\n/home/ann/job && echo saved on Windows\r\n",
		"echo no luck >&2; exit 3",
		"#!/usr/bin/ruby\n")
	cmd.Args = append(cmd.Args, "--skip", "udevadm,systemd-hwdb")
	report := rig.Tested(t, cmd, 1)
	report.Want("0", "passed", map[bool]string{true: "root\n33", false: "root\n0"}[r.id == 0])
	report.Want("1", "passed", "saved on Windows")
	report.Want("2", "failed", "no luck", "exit status 3")
	report.Want("3", "failed", "the image has no /usr/bin/ruby")
	report.Want("systemd-hwdb", "skipped")
}

func (r runner) wantNothingOfTheRunner(t *testing.T, image rig.Image) {
	server, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer func() { _ = server.Close() }()
	r.home.Write("login", "hunter2")
	login, err := os.Open(r.home.Path("login"))
	testkit.Must(t, err)
	defer func() { _ = login.Close() }()

	checks := [][2]string{
		{"! cat /proc/*/environ | grep -a hunter2", ""},
		{"cat " + r.home.Path("login") + "; ! grep " + r.home.Dir + " /proc/self/mountinfo", "No such file"},
		{"! cat /proc/self/fd/99", "No such file"},
		{"! ls /proc/1/root/", "Permission denied"},
		{"! bash -c ': >/dev/tcp/" + strings.Replace(server.Addr().String(), ":", "/", 1) + "'", "Connection refused"},
		{"echo interfaces: $(ip -o link | cut -d: -f2) end", "interfaces: lo end"},
		{"echo devices: $(ls /dev) end", "devices: fd full null random shm stderr stdin stdout urandom zero end"},
		{"! umount /proc/keys", "umount:"},
		{"! ls /usr/bin/left-over", "No such file"},
	}
	var scripts []string
	for _, check := range checks {
		scripts = append(scripts, check[0])
	}
	cmd := r.test(image, scripts...)
	cmd.ExtraFiles = append(make([]*os.File, 99-3), login)
	report := rig.Tested(t, cmd, 0)
	report.Want("systemd-analyze", "passed")
	for i, check := range checks {
		report.Want(fmt.Sprint(i), "passed", check[1])
	}
}
