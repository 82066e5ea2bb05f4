//go:build cluster

// Package cluster_test drives offline hosts through a real API server, with the
// shipped RBAC. `mount` stands in for each reboot, and the test for each kubelet.
package cluster_test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/kube"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// lab is what the stories share.
type lab struct {
	*kube.Cluster
	// Each of one, two and three takes a reboot. From one, live takes none, and drained none but a drain.
	one, two, three, live, drained rig.Image
	pipeline                       *rig.Pipeline
}

var policy = rig.DisruptionPolicy(`
	files:
	  - {path: /etc/app, actions: [{type: None}]}
	  - {path: /etc/drained, actions: [{type: Drain}, {type: Reload, reload: {serviceName: app.service}}]}
`)

func newLab(t *testing.T) *lab {
	testkit.NeedRoot(t)
	for _, program := range kube.Programs {
		testkit.NeedProgram(t, program)
	}
	cluster, err := kube.Start(t.TempDir(), testkit.Checkout(t, "operator/deploy"))
	testkit.Must(t, err)
	t.Cleanup(cluster.Stop)
	// The name is text on every command line.
	l := &lab{Cluster: cluster, pipeline: rig.PipelineOn(t, rig.SmallBase(t), "oci:"+t.TempDir()+"/$HOME %n;`id`:latest").Light()}
	version := func(text string, more ...string) rig.Image {
		return l.pipeline.Build(policy, rig.FileConfig("50-os", append([]string{"/etc/version", text}, more...)...))
	}
	l.one, l.two, l.three = version("one"), version("two", "/usr/large", strings.Repeat("x", 1<<20)), version("three")
	l.live, l.drained = version("one", "/etc/app", "live"), version("one", "/etc/drained", "")
	return l
}

// fleet is one pool, with its controller and its hosts.
type fleet struct {
	*lab
	t          *testing.T
	pool       string
	flags      []string
	controller *kube.Process
	hosts      map[string]*host
	// fails is the digest that does not boot. With hold, no host boots.
	fails string
	hold  bool
	// boots lists "node digest" for each reboot.
	boots []string

	mu sync.Mutex
	// cordons lists each cordon, and peak is the most nodes that were out of service at once.
	cordons []string
	peak    int
}

type host struct {
	*rig.Host
	agent *kube.Process
}

// newFleet returns a pool at rest on the first image. flags are the controller's.
func (l *lab) newFleet(t *testing.T, pool string, nodes int, maxUnavailable string, flags ...string) *fleet {
	f := &fleet{lab: l, t: t, pool: pool, hosts: map[string]*host{}, flags: rig.Override([]string{"--leader-elect=false"}, flags)}
	t.Cleanup(func() {
		if t.Failed() {
			f.dump()
		}
		for _, path := range []string{kube.HostPools, kube.Nodes, kube.HostNodes} {
			f.do(http.MethodDelete, path, "")
		}
	})
	f.watch()
	f.startController()
	for i := range nodes {
		f.join(fmt.Sprintf("%s-%d", pool, i+1))
	}
	testkit.Must(t, l.AddPool(pool, l.one.Image, maxUnavailable))
	f.untilUpdated(l.one)
	return f
}

func (f *fleet) dump() {
	out, _ := f.Kubectl("get", "hostpools,hostnodes,nodes", "-o", "wide")
	f.t.Log("\n" + out)
	logs, _ := filepath.Glob(f.Path(f.pool + "*.log"))
	for _, name := range logs {
		text, _ := os.ReadFile(name)
		f.t.Logf("%s:\n%s", filepath.Base(name), text[max(0, len(text)-3000):])
	}
}

func (f *fleet) watch() {
	cordoned, disrupted := map[string]bool{}, map[string]bool{}
	note := func(set map[string]bool, name string, in bool) {
		if delete(set, name); in {
			set[name] = true
		}
		f.peak = max(f.peak, len(set))
	}
	stopNodes, err := kube.Watch(f.t.Context(), f.Cluster, kube.Nodes, func(n kube.Node, deleted bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if n.Spec.Unschedulable && !cordoned[n.Metadata.Name] {
			f.cordons = append(f.cordons, n.Metadata.Name)
		}
		note(cordoned, n.Metadata.Name, n.Spec.Unschedulable && !deleted)
	})
	testkit.Must(f.t, err)
	f.t.Cleanup(stopNodes)
	stopHosts, err := kube.Watch(f.t.Context(), f.Cluster, kube.HostNodes, func(n kube.HostNode, deleted bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		note(disrupted, n.Metadata.Name, n.Spec.Disrupted && !deleted)
	})
	testkit.Must(f.t, err)
	f.t.Cleanup(stopHosts)
}

// wantSince checks what has happened since its last call.
func (f *fleet) wantSince(cordons, boots, peak int) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.cordons) != cordons || len(f.boots) != boots || f.peak > peak {
		f.t.Fatalf("cordons %v, boots %v and %d nodes out at once; want %d, %d and at most %d", f.cordons, f.boots, f.peak, cordons, boots, peak)
	}
	f.cordons, f.boots, f.peak = nil, nil, 0
}

func (f *fleet) operator(log, account, node, path string, args ...string) *kube.Process {
	kubeconfig, err := f.Account(account, node)
	testkit.Must(f.t, err)
	cmd := exec.Command(filepath.Join(testkit.Programs(f.t), "hostlayer-operator"), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "PATH="+path)
	process, err := kube.Background(cmd, f.Path(log+".log"))
	testkit.Must(f.t, err)
	f.t.Cleanup(process.Kill)
	return process
}

func (f *fleet) startController() {
	f.controller = f.operator(f.pool, "hostlayer-controller", "", "", append([]string{"controller"}, f.flags...)...)
}

// startAgent replaces a host's agent with one that finds its applier in path.
func (f *fleet) startAgent(name, path string) {
	h := f.hosts[name]
	h.agent.Kill()
	h.agent = f.operator(name, "hostlayer-agent", name, path, "agent", "--node", name, "--sysroot", h.Sysroot, "--interval=2s")
}

// join adds a host that runs the first image.
func (f *fleet) join(name string) {
	h := &host{Host: rig.HostAt(f.t, testkit.Mount(f.t, "tmpfs", "size=16m"))}
	h.Pull("install", f.one).Want(f.t, 0)
	h.Boot()
	f.hosts[name] = h
	testkit.Must(f.t, f.AddNode(name, f.pool))
	f.startAgent(name, testkit.Programs(f.t))
}

func (f *fleet) do(method, path, body string) {
	f.t.Helper()
	testkit.Must(f.t, f.Do(method, path, body, nil))
}

func get[T any](f *fleet, path string) (object T) {
	f.t.Helper()
	testkit.Must(f.t, f.Do(http.MethodGet, path, "", &object))
	return object
}

func (f *fleet) set(field, value string) {
	f.t.Helper()
	f.do(http.MethodPatch, kube.HostPools+"/"+f.pool, fmt.Sprintf(`{"spec": {%q: %s}}`, field, value))
}

func (f *fleet) setImage(image string) { f.set("osImageURL", fmt.Sprintf("%q", image)) }

func (f *fleet) setReady(node, status string) {
	f.do(http.MethodPatch, kube.Nodes+"/"+node+"/status", fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status))
}

func (f *fleet) status() kube.HostPool { return get[kube.HostPool](f, kube.HostPools+"/"+f.pool) }

func (f *fleet) reports() []kube.HostNode {
	return get[struct{ Items []kube.HostNode }](f, kube.HostNodes).Items
}

func (f *fleet) cordoned(node string) bool {
	return get[kube.Node](f, kube.Nodes+"/"+node).Spec.Unschedulable
}

// until plays the firmware and the boot loader of each host, until done.
func (f *fleet) until(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("waited in vain for %s", what)
		}
		for _, report := range f.reports() {
			if h := f.hosts[report.Metadata.Name]; h != nil && report.Status.Reason == "Restarting" && !f.hold {
				f.reboot(report.Metadata.Name, h)
			}
		}
	}
}

func (f *fleet) reboot(name string, h *host) {
	f.t.Helper()
	staged := h.Status().Staged.ID()
	if staged == "" {
		return
	}
	pods := get[struct {
		Items []struct{ Metadata kube.Meta }
	}](f, "/api/v1/pods?labelSelector=!stays&fieldSelector=spec.nodeName="+name).Items
	if !f.cordoned(name) || len(pods) > 0 {
		f.t.Fatalf("%s restarts though it is not cordoned and drained; its pods are %v", name, pods)
	}
	f.boots = append(f.boots, name+" "+staged)
	if staged == f.fails {
		// The loader uses up the entry's tries.
		entries, _ := filepath.Glob(h.Sysroot + "/boot/loader/entries/*+3-0.conf")
		testkit.Must(f.t, os.Rename(entries[0], strings.Replace(entries[0], "+3-0", "+0-3", 1)))
	}
	h.Boot()
}

// untilSaid waits for a condition of the pool to have that reason and each phrase.
func (f *fleet) untilSaid(kind, reason string, phrases ...string) {
	f.t.Helper()
	f.until(fmt.Sprintf("%s to be %s and say %q", kind, reason, phrases), func() bool {
		c := f.status().Condition(kind)
		return c.Reason == reason && !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(c.Message, phrase) })
	})
}

func (f *fleet) untilUpdated(image rig.Image) {
	f.t.Helper()
	f.until("the pool to be updated", func() bool {
		pool := f.status()
		return pool.Condition("Updated").Status == "True" && pool.Status.UpdatedMachineCount == len(f.hosts)
	})
	f.wantOn(image, slices.Collect(maps.Keys(f.hosts))...)
}

// wantOn asks the hosts themselves.
func (f *fleet) wantOn(image rig.Image, names ...string) {
	f.t.Helper()
	for _, name := range names {
		if s := f.hosts[name].Status(); s.Booted.ID() != image.Digest || s.Staged != nil || s.State != "Done" {
			f.t.Fatalf("%s is %s (%s) on %s, want Done on %s", name, s.State, s.Message, s.Booted.ID(), image.Digest)
		}
	}
}

func (f *fleet) kubectl(command string, phrases ...string) {
	f.t.Helper()
	f.until(fmt.Sprintf("`kubectl %s` to say %q", command, phrases), func() bool {
		out, err := f.Kubectl(strings.Fields(command)...)
		testkit.Must(f.t, err)
		return !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(out, phrase) })
	})
}

// addPod runs a pod that ends at once when it is evicted. metadata is more of that object's fields.
func (f *fleet) addPod(name, node, metadata string) {
	const pods = "/api/v1/namespaces/default/pods"
	f.do(http.MethodPost, pods, fmt.Sprintf(`{"metadata": {"name": %q, %s}, "spec": {"nodeName": %q, "terminationGracePeriodSeconds": 0, "containers": [{"name": "c", "image": "none"}]}}`, name, metadata, node))
	f.do(http.MethodPatch, pods+"/"+name+"/status", `{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`)
}
