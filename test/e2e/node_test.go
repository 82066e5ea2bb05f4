package e2e_test

import (
	"os"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const writableList = "/etc/hostlayer/writable.d/test.conf"

func TestWhatDaemonSetsWriteOnTheExampleNodeStays(t *testing.T) {
	t.Parallel()
	example := rig.TreeAt(t, testkit.Checkout(t, "examples/node/configs"))
	build := func(plugins, app string) rig.Image {
		configs := rig.TreeAt(t, rig.Folder(t, livePolicy, appVersion(app)))
		configs.Write("40-writable.bu", example.Read("40-writable.bu"))
		base := tarball.WithParents([]tarball.File{plain("/usr/lib/cni/bridge", plugins), plain("/usr/lib/cni/portmap", plugins), plain("/usr/lib/cni/tap", plugins)}, nil)
		return rig.Built(t, softPipeline(t, base).Try("--butane", configs.Dir))
	}
	host := rig.Installed(t, build("1", "1"))
	written := strings.Fields(`/opt/cni/bin/calico /opt/cni/bin/portmap /etc/cni/net.d/10-calico.conflist /etc/cni/net.d/multus.d/multus.kubeconfig
		/etc/kubernetes/kubelet.conf /etc/kubernetes/pki/ca.crt /usr/libexec/kubernetes/kubelet-plugins/volume/exec/nodeagent~uds/uds
		/var/lib/kubelet/plugins/csi/state /home/kubernetes/bin/tool`)
	write := func(text string) {
		for _, name := range written {
			host.Root.Write(name, text)
		}
	}
	want := func(text, plugins string) {
		t.Helper()
		for _, name := range written {
			host.Root.WantFile(name, text)
		}
		host.Root.WantFile("/opt/cni/bin/bridge", plugins)
		host.Root.WantAbsent("/opt/cni/bin/tap")
		host.Run("verify", "--deep").Want(t, 0)
	}
	write("first")
	testkit.Must(t, os.Remove(host.Root.Path("/opt/cni/bin/tap")))
	if err := os.WriteFile(host.Root.Path("/usr/libexec/other"), nil, 0o644); err == nil {
		t.Error("/usr/libexec is writable, and was not declared so")
	}

	// containerd watches this directory, and a pod may hold it.
	held, err := os.OpenRoot(host.Root.Path("/etc/cni/net.d"))
	testkit.Must(t, err)
	host.Pull("apply", build("1", "2"), "--now").Want(t, 0, "Action: live")
	wantVersion(host, "2")
	want("first", "1")
	testkit.Must(t, held.WriteFile("held", []byte("held"), 0o644))
	testkit.Must(t, held.Close())
	host.Root.WantFile("/etc/cni/net.d/held", "held")

	write("second")
	host.Update(build("2", "2"))
	want("second", "2")

	write("third")
	host.Run("rollback").Want(t, 0)
	host.Boot()
	want("third", "1")
}

func TestAConfigHasTheLastWordInAWritableDirectory(t *testing.T) {
	t.Parallel()
	pipeline := softPipeline(t)
	// The list is as Notepad saves it, and a comma or colon would end a mount option.
	const dir = "/opt/app/a,b:c"
	build := func(version, list string) rig.Image {
		return pipeline.Build(livePolicy, rig.FileConfig("50-app", writableList, list, dir+"/edited", version, dir+"/deleted", version, dir+"/remade/file", version))
	}
	list := "\ufeff# A comment\r\n\r\n" + dir + "/\r\n" + dir + "/remade\r\n/var/lib/app\r\n"
	first, second := build("1", list), build("2", list)
	host := rig.Installed(t, first)
	host.Root.Write(dir+"/edited", "local")
	testkit.Must(t, os.Remove(host.Root.Path(dir+"/deleted")))
	testkit.Must(t, os.RemoveAll(host.Root.Path(dir+"/remade")))
	host.Root.Write(dir+"/remade/own", "own")
	host.Run("verify").Want(t, 0)

	if way := pipeline.Predict(first, second); way.Action != "soft-reboot" || !strings.Contains(way.Reasons[0], "is in a writable directory") {
		t.Errorf("a change below the overlay takes %+v", way)
	}
	host.Update(second)
	for _, name := range []string{"/edited", "/deleted", "/remade/file"} {
		host.Root.WantFile(dir+name, "2")
	}
	host.Root.WantFile("/var/lib/hostlayer/saved"+dir+"/edited", "local")

	// What was written waits while no image declares the directory, and shows through a parent too.
	host.Update(build("2", ""))
	host.Root.WantAbsent(dir + "/remade/own")
	host.Update(build("2", "/opt"))
	host.Root.WantFile(dir+"/remade/own", "own")
	if mode := host.Root.Stat("/opt/app").Mode().Perm(); mode != 0o755 {
		t.Errorf("/opt/app has the mode %o", mode)
	}
}

func TestDirectoriesThatCannotBeWritable(t *testing.T) {
	t.Parallel()
	refused := [][2]string{
		{"opt/cni", "line 1: the line is no absolute path"},
		{"/opt/cni # plugins", "line 2: the line has a pattern, a comment or a second path"},
		{"/usr", "line 3: a host reads /usr before"},
		{"/etc/systemd/system/a.service.d", "line 4: a host reads"},
		{"/run/app", "line 5: /run/app cannot be in an image"},
		{"/opt/file", "line 6: /opt/file is a file"},
		{"/data", "line 7: a writable /data would hide the mount at /data/disk"},
	}
	list, phrases := "", []string{"wide.conf is UTF-16"}
	for _, row := range refused {
		list, phrases = list+row[0]+"\n", append(phrases, row[1])
	}
	config := rig.FileConfig("50-app", writableList, list, "/etc/hostlayer/writable.d/wide.conf", "\xff\xfe/\x00a\x00", "/opt/file", "", "/etc/fstab", "tmpfs /data/disk tmpfs defaults 0 0\n")
	testkit.Run(t, rig.Builder(t), "lint", rig.Folder(t, config)).Want(t, 2, phrases...)
}
