//go:build vm

package vm_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

const nodeName = "node-1"

// nodeImages returns a builder of examples/node, with what a guest needs to reach c and nothing else.
func (f *fleet) nodeImages(c *cluster) func(more ...string) rig.Image {
	t := f.t
	t.Helper()
	tar := strings.TrimSuffix(testkit.DebianTar(t), ".tar") + "-node.tar"
	if _, err := os.Stat(tar); err != nil {
		testkit.Lack(t, "the base of a node: run `make test-vm-node`")
	}
	masked := slices.DeleteFunc(slices.Clone(idleUnits), func(unit string) bool {
		return slices.Contains([]string{"dbus.service", "dbus.socket", "systemd-sysctl.service", "systemd-modules-load.service"}, unit)
	})
	initramfs := testkit.Run(t, "tar", "-tf", tar, "--wildcards", "./boot/initrd.img-*").Want(t, 0).Stdout
	layer := []tarball.File{{Path: strings.TrimSpace(initramfs)[1:], Type: layers.TypeAbsent}}
	for _, name := range []string{"kubelet", "kubeadm"} {
		program, err := os.ReadFile(testkit.NeedProgram(t, name))
		testkit.Must(t, err)
		layer = append(layer, tarball.Regular("/usr/bin/"+name, 0o755, program))
	}
	pipeline, example := f.pipelineOn(tar, masked, layer), testkit.Checkout(t, "examples/node/configs")
	access := rig.FileConfig("20-access",
		"/etc/hostname", nodeName+"\n", "/etc/hosts", "127.0.0.1 localhost\n10.0.2.15 "+nodeName+"\n",
		"/etc/systemd/network/10-wired.network", wired+"[Route]\nDestination="+apiService+"\n",
		"/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--node-ip=10.0.2.15 --resolv-conf= --housekeeping-interval=5m\n",
		// Every image comes from our registry, whatever its name says.
		"/etc/containerd/certs.d/_default/hosts.toml", fmt.Sprintf("server = %[1]q\n[host.%[1]q]\n", "http://"+fromGuest(f.registry)),
		// This stands in for kube-proxy.
		"/etc/nftables.conf", fmt.Sprintf(`table ip api {
			chain out { type nat hook output priority -100; ip daddr %[1]s tcp dport 443 dnat to %[2]s:%[3]s; }
			chain in { type nat hook prerouting priority -100; ip daddr %[1]s tcp dport 443 dnat to %[2]s:%[3]s; }
			chain post { type nat hook postrouting priority 100; ip saddr 10.244.0.0/24 masquerade; }
		}`+"\n", apiService, loopbackInGuest, c.port))
	nftables := rig.Config("20-nftables", "3.4.0", "systemd: {units: [{name: nftables.service, enabled: true}]}")
	return func(more ...string) rig.Image {
		return rig.Built(t, pipeline.Try("--strict", "--butane", example, rig.Folder(t, append(more, networkConfig, access, nftables)...)))
	}
}

// pushPrograms makes container images of the operator, as `make dist` does, and of testdata/pod.
func (f *fleet) pushPrograms(c *cluster) {
	t := f.t
	t.Helper()
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", c.dir.Path("pod"), "./testdata/pod")
	testkit.RunCommand(t, build).Want(t, 0)
	// The packer gives any program the operator's path, and starts it from there.
	pack := func(program string, names ...string) {
		archive := t.TempDir() + "/image.tar"
		testkit.Run(t, "go", "run", testkit.Checkout(t, "packaging/image"), archive, "1", "amd64="+program).Want(t, 0)
		for _, name := range names {
			rig.Copy(t, "oci-archive:"+archive, "docker://"+f.registry+"/"+name)
		}
	}
	// The second name is that of containerd's own pause image.
	pack(c.dir.Path("pod"), "pause:1", "pause:3.8")
	pack(testkit.Programs(t)+"/hostlayer-operator", "hostlayer-operator:latest")
}

// wantPods waits until one pod with each label is ready.
func (c *cluster) wantPods(m *machine, apps ...string) {
	m.t.Helper()
	for _, app := range apps {
		c.await(m, "True", "get", "pods", "-A", "-l", app, "-o", `jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}`)
	}
}

// setImage names the image by digest, so the controller does not ask the guest's address for it.
func (c *cluster) setImage(t *testing.T, image rig.Image) {
	t.Helper()
	c.dir.Write("pool.json", fmt.Sprintf(`{"apiVersion": "hostlayer.io/v1alpha1", "kind": "HostPool", "metadata": {"name": "worker"},
		"spec": {"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": %q}}, "osImageURL": %q}}`, nodeName, fromGuest(image.Image)))
	c.kubectl(t, "apply", "-f", c.dir.Path("pool.json"))
}

// awaitUpdated waits for the end of a rollout, after which the node must take pods.
func (c *cluster) awaitUpdated(m *machine, image rig.Image) {
	t := m.t
	t.Helper()
	c.await(m, image.Digest+" 1 True", "get", "hostpool", "worker", "-o",
		`jsonpath={.status.target.digest} {.status.updatedMachineCount} {.status.conditions[?(@.type=="Updated")].status}`)
	m.wantDone(image)
	if cordoned := c.kubectl(t, "get", "node", nodeName, "-o", "jsonpath={.spec.unschedulable}"); cordoned != "" {
		t.Errorf("the node is still cordoned")
	}
}

// wantWritten checks what the pod `network` has left in all its starts, and its mount.
func (m *machine) wantWritten(starts string) {
	m.t.Helper()
	m.run(`for try in $(seq 150); do mountpoint -q /var/lib/kubelet/plugins/test/volume && exit; sleep 2; done; exit 1`)
	m.want("cd /; head -qc9 opt/cni/bin/starts etc/cni/net.d/starts usr/libexec/kubernetes/kubelet-plugins/test/starts", strings.Repeat(starts, 3))
	m.run("hostlayer-applier verify")
}

// TestNode joins examples/node to a cluster, and has the operator update it.
func TestNode(t *testing.T) {
	t.Parallel()
	f, c := newFleet(t), newCluster(t)
	build := f.nodeImages(c)
	policy := rig.DisruptionPolicy("files: [{path: /etc/note, actions: [{type: None}]}]")
	argument, note := rig.KernelConfig("50-kernel", "from=second"), rig.FileConfig("50-note", "/etc/note", "live")
	first, rebooted, live := build(policy), build(policy, argument), build(policy, argument, note)
	f.pushPrograms(c)
	m := newMachine(t, f.disk(first, "--size", "6G"), "-m", "2048")
	m.patience *= 3
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.try(t, "describe", "nodes,pods", "-A").Stdout, c.try(t, "describe", "hostpools,hostnodes").Stdout)
		}
	})

	m.step("joins with kubeadm", func(t *testing.T) {
		m.powerOn()
		c.start(m)
		c.kubectl(t, "apply", "-f", "testdata/join.yaml", "-f", "testdata/pods.yaml")
		m.awaitRunning()
		m.wantDone(first)
		m.run("cat >/run/join.conf <<END\n" + c.kubeconfig(apiService+":443", c.token) + "END\nkubeadm join --discovery-file /run/join.conf")
	})
	m.step("runs pods", func(t *testing.T) {
		c.wantPods(m, "app=network", "app=app")
		m.wantWritten("x")
		if address := c.kubectl(t, "get", "pods", "-l", "app=app", "-o", "jsonpath={.items[0].status.podIP}"); !strings.HasPrefix(address, "10.244.0.") {
			t.Errorf("the pod has the address %q, which is not from the image's CNI plugins", address)
		}
	})
	app := func(t *testing.T) string { return c.kubectl(t, "get", "pods", "-l", "app=app", "-o", "name") }
	firstApp := app(t)

	m.step("runs the agent", func(t *testing.T) {
		c.kubectl(t, "apply", "-k", testkit.Checkout(t, "operator/deploy"))
		c.kubectl(t, "wait", "--for=condition=Established", "--timeout=5m", "crd", "--all")
		c.dir.Write("controller", c.kubeconfig("127.0.0.1:"+c.port, c.kubectl(t, "create", "token", "-n", "hostlayer-system", "--duration=3h", "hostlayer-controller")))
		c.serve(t, testkit.Programs(t)+"/hostlayer-operator", "controller", "--kubeconfig", c.dir.Path("controller"))
		c.wantPods(m, "app.kubernetes.io/component=agent")
	})
	m.step("is drained, rebooted and uncordoned", func(t *testing.T) {
		m.skipConsole()
		c.setImage(t, rebooted)
		m.wantCleanShutdown("reboot: Restarting system")
		if cordoned := c.kubectl(t, "get", "node", nodeName, "-o", "jsonpath={.spec.unschedulable}"); cordoned != "true" || strings.Contains(app(t), firstApp) {
			t.Errorf("as the node restarts, it is unschedulable: %q, and the pods are %q, with %s before", cordoned, app(t), firstApp)
		}
		m.awaitRunning()
		c.awaitUpdated(m, rebooted)
		m.run("cat /proc/cmdline", "from=second")
		c.wantPods(m, "app=app")
		m.wantWritten("xx")
	})
	m.step("takes a live update with no drain", func(t *testing.T) {
		before := app(t)
		c.setImage(t, live)
		c.awaitUpdated(m, live)
		m.want("cat /etc/note", "live")
		m.wantWritten("xx")
		if now := app(t); now != before {
			t.Errorf("%s has become %q", before, now)
		}
		m.skipConsole()
		m.powerOff()
		m.wantCleanShutdown("reboot: Power down")
	})
}
