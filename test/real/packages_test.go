//go:build real

package real_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// installer builds with a cache and a temporary folder of its own.
type installer struct {
	*rig.Pipeline
	t    *testing.T
	temp string
}

func newInstaller(t *testing.T, base, registry string, settings map[string]string) *installer {
	dir := t.TempDir()
	for name, text := range settings {
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	in := &installer{rig.PipelineOn(t, base, registry+"/node:latest"), t, t.TempDir()}
	in.CacheDir, in.Flags = t.TempDir(), []string{"--no-applier", "--packages", filepath.Join(dir, "packages.yaml")}
	return in
}

func (in *installer) command(env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(rig.Builder(in.t), in.Args(args...)...)
	cmd.Env = append(append(os.Environ(), "TMPDIR="+in.temp, "ftp_proxy=http://"+repositoryToken+"@127.0.0.1:1"), env...)
	return cmd
}

func (in *installer) try(env []string, args ...string) testkit.Result {
	in.t.Helper()
	defer in.wantNothingLeft()
	return testkit.RunCommand(in.t, in.command(env, args...))
}

func (in *installer) wantNothingLeft() {
	in.t.Helper()
	if left, _ := os.ReadDir(in.temp); len(left) > 0 {
		in.t.Errorf("the build left %v behind", left)
	}
}

// interrupt ends a build while the package manager waits for a repository.
func (in *installer) interrupt(config func(url string) string) {
	asked, hungUp := make(chan bool, 8), make(chan bool, 8)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		asked <- true
		<-r.Context().Done()
		hungUp <- true
	}))
	defer server.Close()
	defer server.CloseClientConnections()
	cmd, ended := in.command(nil, rig.Folder(in.t, config(server.URL))), make(chan error, 1)
	testkit.Must(in.t, cmd.Start())
	go func() { ended <- cmd.Wait() }()
	select {
	case <-asked:
	case err := <-ended:
		in.t.Fatalf("the build ended before it asked the repository: %v", err)
	}
	testkit.Must(in.t, cmd.Process.Signal(syscall.SIGTERM))
	if <-ended == nil {
		in.t.Error("the interrupted build succeeded")
	}
	select {
	case <-hungUp:
	case <-time.After(time.Minute):
		in.t.Error("the package manager outlived the build")
	}
	in.wantNothingLeft()
}

var withoutBuildah = []string{"PATH=/nonexistent"}

// usesPackages enables a unit and names an owner that only the packages bring.
func usesPackages(name, repositoryFile, repository string) string {
	return rig.Config("50-packages", "3.4.0", fmt.Sprintf(`
		storage:
		  files:
		    - {path: /etc/%s.conf, user: {name: %[1]s}}
		    - {path: %s, contents: {source: %q}}
		systemd:
		  units: [{name: %[1]s.service, enabled: true}]
	`, name, repositoryFile, rig.DataURL(repository))) + "  kernelType: realtime\n  extensions: [" + name + "]\n"
}

func wantNoTraces(t *testing.T, layer map[string]string) {
	t.Helper()
	for name, contents := range layer {
		for _, trace := range []string{
			"resolv.conf", "/etc/host", "machine-id", "ssh_host_", "/tmp/", "/run/", ".log", "/etc/apt/", "/etc/dnf/vars/", "/etc/yum.repos.d/",
			"/var/cache/apt/", "/var/cache/dnf/", "/apt/lists/", "policy-rc.d", "/etc/dracut",
		} {
			if strings.Contains(name, trace) {
				t.Errorf("the layer has %s", name)
			}
		}
		if strings.Contains(contents, repositoryToken) {
			t.Errorf("%s holds the build machine's login", name)
		}
	}
}

// wantHost checks the unit, the owner and the only kernel of a host that installs the image.
func wantHost(t *testing.T, image rig.Image, name, owner, kernel string) *rig.Host {
	t.Helper()
	host := rig.Installed(t, image)
	wantStates(t, host.Root.Dir, map[string]string{name + ".service": "enabled"})
	testkit.Run(t, "stat", "-c", "owner %u.", host.Root.Path("/etc/"+name+".conf")).Want(t, 0, "owner "+owner+".")
	if modules := host.Root.Names("/usr/lib/modules"); len(modules) != 1 {
		t.Errorf("the image has the kernels %v, want one", modules)
	}
	shell(t, host.Sysroot, `[ "$(cat "boot/$(sed -n 's/^linux *//p' boot/loader/entries/*)")" = "$KERNEL" ]`, "KERNEL="+kernel)
	return host
}

func TestPackagesWithApt(t *testing.T) {
	testkit.NeedRoot(t)
	testkit.NeedProgram(t, "buildah")
	t.Parallel()
	url, requests := serve(t, aptRepository(t))
	registry := rig.DockerRegistry(t)
	in := newInstaller(t, rig.DebianBase(t, registry), registry, map[string]string{
		"login": "machine " + url + " login ci password " + repositoryToken + "\n",
		"packages.yaml": `{version: 1, extensions: {widget: [widget]}, kernels: {realtime: [small-rt]},
  mounts: [{source: login, path: /etc/apt/auth.conf.d/ci.conf, secret: true}]}`,
	})
	// This takes the place of the base's own sources, so apt stays on loopback.
	configs := rig.Folder(t, usesPackages("widget", "/etc/apt/sources.list", "deb [trusted=yes] "+url+" ./\n"))
	shared := "--cache-repo=" + registry + "/cache"

	in.try(withoutBuildah, configs).Want(t, 1, "buildah is not on the PATH")
	in.try(nil, "--min-free=1000TiB", configs).Want(t, 4, in.temp, "TMPDIR")
	rig.Built(t, in.try(withoutBuildah, rig.Folder(t, rig.FileConfig("plain", "/etc/plain", "no packages"))))
	in.try(withoutBuildah, rig.Folder(t, rig.Config("fips", "3.4.0", "")+"  fips: true\n")).Want(t, 2, "no FIPS provider")
	if requests.Load() != 0 {
		t.Fatal("a refused build ran apt")
	}

	first := rig.Built(t, in.try(nil, "--strict", shared, configs))
	layer := packagesLayer(t, first)
	wantNoTraces(t, layer)
	if dirs := layer["/usr/lib/tmpfiles.d/zz-hostlayer-packages.conf"]; !strings.Contains(dirs, "d /var/log/widget 0750 widget root -\n") {
		t.Errorf("hosts are told to make %q", dirs)
	}
	if strings.Contains(layer["/var/lib/dpkg/status"], "Package: linux-image") {
		t.Error("dpkg still lists the base's kernel")
	}

	installed := requests.Load()
	for _, c := range []struct {
		from  string
		first func()
		flag  string
	}{
		{"the cache folder", func() {}, "--dry-run"},
		{"the cache repository", func() { in.CacheDir = t.TempDir() }, shared},
		{"itself as the base", func() { in.Base = first.Image }, "--strict"},
	} {
		c.first()
		if again := rig.Built(t, in.try(withoutBuildah, c.flag, configs)); again.Digest != first.Digest || requests.Load() != installed {
			t.Errorf("from %s the image is %s, want %s with no installation", c.from, again.Digest, first.Digest)
		}
	}
	review := append([]string{"diff", "--exit-code", "--tls-verify=false", "--cache-dir", in.CacheDir}, in.Flags...)
	testkit.Run(t, rig.Builder(t), append(review, first.Image, configs)...).Want(t, 0)
	wantHost(t, first, "widget", "777", "realtime kernel")
}

func TestPackagesWithDnf(t *testing.T) {
	testkit.NeedRoot(t)
	testkit.NeedProgram(t, "buildah")
	t.Parallel()
	repository := rpmRepository(t)
	url, requests := serve(t, repository)
	in := newInstaller(t, dnfBase(t, repository), testkit.Registry(t), map[string]string{
		"login":         repositoryToken,
		"packages.yaml": "{version: 1, extensions: {absent: [no-such-package]}, mounts: [{source: login, path: /etc/dnf/vars/token, secret: true}]}",
	})
	config := usesPackages("usbguard", "/etc/yum.repos.d/test.repo", "[test]\nname=test\ngpgcheck=0\nusername=ci\npassword=$token\nbaseurl="+url+"\n")
	configs := rig.Folder(t, config)
	lint := func(configs string) testkit.Result {
		return testkit.Run(t, rig.Builder(t), append([]string{"lint", "--base", in.Base, "--cache-dir", in.CacheDir, configs}, in.Flags...)...)
	}

	in.try(nil, "--offline", "--to=oci:"+t.TempDir(), configs).Want(t, 2, "--offline forbids")
	lint(configs).Want(t, 0, "were not installed")
	if requests.Load() != 0 {
		t.Fatal("lint or --offline ran dnf")
	}
	in.try(nil, rig.Folder(t, strings.Replace(config, "[usbguard]", "[absent]", 1))).Want(t, 1, "No match for argument: no-such-package", "dnf could not install")

	in.interrupt(func(url string) string {
		return usesPackages("usbguard", "/etc/yum.repos.d/test.repo", "[test]\ntimeout=600\nbaseurl="+url+"\n")
	})

	first := rig.Built(t, in.try([]string{"STORAGE_DRIVER=vfs"}, configs))
	wantNoTraces(t, packagesLayer(t, first))
	lint(rig.Folder(t, strings.Replace(config, "{name: usbguard}", "{name: nobody-here}", 1))).Want(t, 2, "nobody-here")
	if offline := rig.Built(t, in.try(withoutBuildah, "--offline", "--to=oci:"+t.TempDir(), configs)); offline.Digest != first.Digest {
		t.Errorf("offline the image is %s, want %s", offline.Digest, first.Digest)
	}
	in.try(withoutBuildah, "--refresh-packages", configs).Want(t, 1, "buildah is not on the PATH")

	host := wantHost(t, first, "usbguard", "778", "5.0+rt")
	shell(t, t.TempDir(), `cp -r "$DB" db && [ "$(rpm --dbpath "$PWD/db" -qa --qf '%{NAME}\n' | sort | xargs)" = "$WANT" ]`,
		"DB="+host.Root.Path("/usr/lib/sysimage/rpm"), "WANT=kernel-rt-core kernel-rt-modules kernel-rt-modules-extra usbguard")
}
