//go:build cluster

package cluster_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/kube"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// The stories take turns, since each has a controller of its own.
func TestCluster(t *testing.T) {
	l := newLab(t)
	t.Run("rollout", l.rollout)
	t.Run("refusals", l.refusals)
	t.Run("bad image", l.badImage)
	t.Run("index", l.index)
	t.Run("drain", l.drain)
	t.Run("stubborn pods", l.stubbornPods)
	t.Run("membership", l.membership)
	t.Run("kills", l.kills)
	t.Run("permissions", l.permissions)
	t.Run("first release", l.firstRelease)
	t.Run("server away", l.serverAway)
}

func (l *lab) rollout(t *testing.T) {
	metrics, err := kube.FreeAddress()
	testkit.Must(t, err)
	f := l.newFleet(t, "good", 4, `"50%"`, "--metrics-address", metrics)
	f.wantSince(0, 0, 0)

	f.setImage(l.live.Image)
	f.untilUpdated(l.live)
	f.hosts["good-4"].Root.WantFile("/etc/app", "live")
	f.wantSince(0, 0, 2)

	// A tag is resolved once, so moving it changes nothing.
	f.hold = true
	tagged := l.pipeline.Build(policy, rig.FileConfig("50-os", "/etc/version", "tagged"))
	f.setImage(l.pipeline.To)
	f.untilSaid("Updating", "Moving", "good-1 (moving)")
	l.pipeline.Build(policy, rig.FileConfig("50-os", "/etc/version", "tag moved"))
	f.controller.Kill()
	f.startController()
	for name, h := range f.hosts {
		if name != "good-1" {
			h.Run("status").Want(t, 0, "Download:", tagged.Digest)
		}
	}
	f.wantSince(1, 0, 1)
	f.until("the first boot", func() bool {
		f.hold = len(f.boots) > 0
		return f.hold
	})
	f.untilSaid("Updating", "Moving", "good-2 (moving), good-3 (moving)")
	f.hold = false
	f.untilUpdated(tagged)
	f.wantSince(3, 4, 2)

	f.kubectl("get hostpools", "UPDATEDMACHINECOUNT", l.pipeline.To)
	f.kubectl("get hostnodes good-2", "Done", tagged.Digest)
	f.kubectl("describe hostpool good", "Resolved", "Preflight", "4 of 4 nodes run")
	f.kubectl("get events --field-selector involvedObject.name=good-4", "Cordoned", "HostMoving", "HostUpdated", "Uncordoned")
	response, err := http.Get("http://" + metrics + "/metrics")
	testkit.Must(t, err)
	text, err := io.ReadAll(response.Body)
	testkit.Must(t, errors.Join(err, response.Body.Close()))
	if want := `hostlayer_pool_nodes{pool="good",state="updated"} 4`; !strings.Contains(string(text), want) {
		t.Errorf("the metrics lack %s:\n%s", want, text)
	}

	versions := func() string {
		return fmt.Sprint(get[struct {
			Items []struct {
				Metadata struct{ ResourceVersion string }
			}
		}](f, kube.HostNodes), get[struct {
			Metadata struct{ ResourceVersion string }
		}](f, kube.HostPools+"/good"))
	}
	before := versions()
	if time.Sleep(3 * time.Second); versions() != before {
		t.Error("something was written at rest")
	}
}

// Each cause stops the pool before any node is touched, and the rollout goes on once the last is gone.
func (l *lab) refusals(t *testing.T) {
	f := l.newFleet(t, "refused", 2, "2")
	last := f.hosts["refused-2"]
	f.setImage("oci:" + t.TempDir() + ":absent")
	f.untilSaid("Degraded", "BadSpec", "there is no image")

	var disk unix.Statfs_t
	testkit.Must(t, unix.Statfs(last.Sysroot, &disk))
	last.Disk().Write("filler", string(make([]byte, int64(disk.Bavail)*disk.Bsize-600<<10)))
	f.setImage(l.two.Image)
	f.untilSaid("Degraded", "NoSpace", "node refused-2", "short by")
	if counts := f.status().Status; counts.DegradedMachineCount != 1 || counts.UpdatedMachineCount != 0 {
		t.Errorf("the counts are %+v", counts)
	}
	// Each is laid before the one before it is removed.
	previous := last.Disk().Path("filler")
	for _, cause := range []struct{ file, text, reason string }{
		{"/etc/containers/policy.json", `{"default": [{"type": "reject"}]}`, "SignatureRefused"},
		{"/etc/hostlayer/upgrade.json", `{"format": 1}`, "OwnTimer"},
	} {
		last.Root.Write(cause.file, cause.text)
		testkit.Must(t, os.Remove(previous))
		f.untilSaid("Degraded", cause.reason, "node refused-2")
		previous = last.Root.Path(cause.file)
	}
	f.startAgent("refused-2", t.TempDir())
	f.untilSaid("Degraded", "NoApplier", "node refused-2")
	testkit.Must(t, os.Remove(previous))
	f.wantOn(l.one, "refused-1", "refused-2")
	f.wantSince(0, 0, 0)

	f.startAgent("refused-2", testkit.Programs(t))
	f.untilUpdated(l.two)
	f.wantSince(2, 2, 1)
}

func (l *lab) badImage(t *testing.T) {
	f := l.newFleet(t, "bad", 3, "3")
	f.fails = l.three.Digest
	f.setImage(l.three.Image)
	f.untilSaid("Degraded", "RolledBack", "node bad-1", l.three.Digest+" failed on this host")
	time.Sleep(2 * time.Second)
	f.wantOn(l.one, "bad-2", "bad-3")
	f.wantSince(1, 1, 1)
	f.setImage(l.one.Image)
	f.untilUpdated(l.one)
	if f.wantSince(0, 0, 1); f.cordoned("bad-1") {
		t.Error("bad-1 is still cordoned")
	}

	// The image changes while the first node restarts. That serves again until the next preflight is over.
	f.hold = true
	f.setImage(l.two.Image)
	f.until("a restart", func() bool { return f.reports()[0].Status.Reason == "Restarting" })
	f.setImage(l.one.Image)
	f.untilSaid("Updated", "Moving", l.one.Digest)
	f.hold = false
	f.untilUpdated(l.one)
	f.wantSince(2, 2, 1)
	if booted := rig.Decode[struct{ Booted struct{ Number int } }](t, f.hosts["bad-1"].Run("status", "--json").Stdout).Booted; booted.Number != 1 {
		t.Errorf("bad-1 came back to deployment %d, and so not by a rollback", booted.Number)
	}
}

// A tag in a registry names an index. A later index with the same image for this machine moves no node.
func (l *lab) index(t *testing.T) {
	registry := testkit.Registry(t)
	pipeline := rig.PipelineOn(t, rig.MultiBase(t, "riscv64", runtime.GOARCH), registry+"/os:1")
	pipeline.Flags = []string{"--applier", rig.EmptyPrograms(t, "riscv64", runtime.GOARCH)}
	config := rig.FileConfig("50-note", "/etc/note", "note")
	first := pipeline.Build(config)
	// The other machine's applier changes.
	rig.TreeAt(t, pipeline.Flags[1]).Write("linux-riscv64/hostlayer-applier", rig.EmptyProgram(t, "riscv64")+"newer")
	pipeline.To = registry + "/os:2"
	second, own := pipeline.Build(config), rig.Image{Digest: first.Platforms[1].Digest}
	if first.Digest == second.Digest {
		t.Fatal("the two indexes are the same")
	}
	f := l.newFleet(t, "index", 1, "1", "--tls-verify=false")
	f.hosts["index-1"].Root.Write("/etc/containers/registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", registry))
	f.setImage(registry + "/os:1")
	f.untilUpdated(own)
	f.untilSaid("Updated", "AllUpdated", first.Digest)
	f.wantSince(1, 1, 1)
	f.setImage(registry + "/os:2")
	f.untilUpdated(own)
	f.untilSaid("Updated", "AllUpdated", second.Digest)
	f.wantSince(0, 0, 0)
}

func (l *lab) drain(t *testing.T) {
	f := l.newFleet(t, "drain", 2, "2")
	f.do(http.MethodPatch, kube.Nodes+"/drain-2", `{"spec": {"unschedulable": true}}`)
	f.addPod("web", "drain-1", `"labels": {"app": "web"}`)
	f.addPod("other", "drain-2", `"labels": {}`)
	f.addPod("agent", "drain-1", `"labels": {"stays": ""}, "ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true}]`)
	f.do(http.MethodPost, "/apis/apps/v1/namespaces/default/daemonsets", `{"metadata": {"name": "agent"}, "spec": {"selector": {"matchLabels": {"stays": ""}},
		"template": {"metadata": {"labels": {"stays": ""}}, "spec": {"containers": [{"name": "c", "image": "none"}]}}}}`)
	const budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
	f.do(http.MethodPost, budgets, `{"metadata": {"name": "keep-web"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}}`)
	f.do(http.MethodPatch, budgets+"/keep-web/status", `{"status": {"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1, "disruptionsAllowed": 0}}`)

	f.setImage(l.drained.Image)
	f.untilSaid("Updating", "DrainBlocked", "drain-1", "default/web", "keep-web")
	f.wantOn(l.one, "drain-1")
	f.set("paused", "true")
	f.until("the uncordon of a paused pool", func() bool { return !f.cordoned("drain-1") })
	f.untilSaid("Updating", "Paused")
	f.do(http.MethodDelete, budgets+"/keep-web", "")
	time.Sleep(time.Second)
	f.kubectl("get pods", "web")
	f.set("paused", "false")
	f.untilUpdated(l.drained)
	f.wantSince(3, 0, 2)
	if pods := get[struct {
		Items []struct{ Metadata kube.Meta }
	}](f, "/api/v1/pods").Items; len(pods) != 1 || pods[0].Metadata.Name != "agent" {
		t.Errorf("the pods left are %v, want the DaemonSet's", pods)
	}
	if f.cordoned("drain-1") || !f.cordoned("drain-2") {
		t.Error("only the node that a person has cordoned should be so")
	}
}

func (l *lab) stubbornPods(t *testing.T) {
	f := l.newFleet(t, "stubborn", 1, "1")
	// One that tolerates the cordon is back after each eviction.
	made := 0
	f.until("the pool to be updated", func() bool {
		if len(get[struct{ Items []struct{} }](f, "/api/v1/pods?labelSelector=app=back").Items) == 0 {
			made++
			f.do(http.MethodPost, "/api/v1/namespaces/default/pods", fmt.Sprintf(`{"metadata": {"name": "back-%d", "labels": {"app": "back"},
				"ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "back", "uid": "2", "controller": true}]},
				"spec": {"nodeName": "stubborn-1", "terminationGracePeriodSeconds": 0, "containers": [{"name": "c", "image": "none"}]}}`, made))
			f.setImage(l.drained.Image)
		}
		return f.status().Condition("Updated").Status == "True"
	})
	if f.wantOn(l.drained, "stubborn-1"); made != 2 {
		t.Errorf("the pod was made %d times, want one eviction", made)
	}

	// Another never ends, and the pool is deleted meanwhile.
	f.addPod("held", "stubborn-1", `"finalizers": ["example.com/held"]`)
	f.setImage(l.two.Image)
	f.untilSaid("Updating", "DrainBlocked", "default/held is still there")
	f.do(http.MethodDelete, kube.HostPools+"/stubborn", "")
	f.until("the node to be let go", func() bool { return len(f.reports()) == 0 })
	if f.wantOn(l.drained, "stubborn-1"); f.cordoned("stubborn-1") {
		t.Error("the node of a deleted pool is still cordoned")
	}
	f.wantSince(2, 0, 1)
}

func (l *lab) membership(t *testing.T) {
	f := l.newFleet(t, "member", 3, "1")
	f.do(http.MethodPatch, kube.Nodes+"/member-2", `{"metadata": {"labels": {"also": "yes"}}}`)
	f.do(http.MethodPost, kube.HostPools, fmt.Sprintf(`{"apiVersion": "hostlayer.io/v1alpha1", "kind": "HostPool", "metadata": {"name": "also"},
		"spec": {"nodeSelector": {"matchLabels": {"also": "yes"}}, "osImageURL": %q}}`, l.three.Image))
	f.untilSaid("Degraded", "SeveralPools", "node member-2 is in the pools also and member")
	f.setReady("member-3", "Unknown")
	f.untilSaid("Updating", "Unavailable", "member-3 (NotReady)")
	f.setImage(l.two.Image)
	f.until("the download", func() bool { return f.reports()[0].Status.Phase == "Prepared" })
	f.untilSaid("Updating", "Unavailable", "member-3 (NotReady)")
	f.wantSince(0, 0, 0)

	// It never comes back, and another takes its place.
	f.hosts["member-3"].agent.Kill()
	delete(f.hosts, "member-3")
	f.do(http.MethodDelete, kube.Nodes+"/member-3", "")
	f.join("member-4")
	f.until("two nodes", func() bool { return f.status().Status.UpdatedMachineCount == 2 })
	f.wantOn(l.one, "member-2")
	f.wantSince(2, 2, 1)

	// A node leaves in the middle of its move.
	f.hold = true
	f.do(http.MethodDelete, kube.HostPools+"/also", "")
	f.until("a restart", func() bool { return f.reports()[1].Status.Reason == "Restarting" })
	f.do(http.MethodPatch, kube.Nodes+"/member-2", `{"metadata": {"labels": {"pool": null}}}`)
	f.untilSaid("Updated", "AllUpdated", "2 of 2")
	f.hold = false
	f.until("the node to be let go", func() bool { return len(f.reports()) == 2 })
	if f.wantOn(l.two, "member-2"); f.cordoned("member-2") {
		t.Error("the node that has left is still cordoned")
	}
}

// Each write that can be seen is followed by the death of the controller, and each new phase by that of its agent.
func (l *lab) kills(t *testing.T) {
	f := l.newFleet(t, "kill", 2, "1")
	f.addPod("first", "kill-1", `"labels": {}`)
	f.setImage(l.two.Image)
	var last string
	var steps []string
	phases := map[string]string{}
	f.until("the pool to be updated", func() bool {
		state := fmt.Sprint(f.cordoned("kill-1"), f.cordoned("kill-2"))
		for _, r := range f.reports() {
			name := r.Metadata.Name
			state += fmt.Sprint(r.Metadata.Generation, r.Status.Phase)
			if steps = append(steps, r.Spec.Step); phases[name] != r.Status.Phase {
				phases[name] = r.Status.Phase
				f.startAgent(name, testkit.Programs(t))
			}
		}
		if state != last {
			last = state
			f.controller.Kill()
			f.startController()
		}
		return f.status().Condition("Updated").Status == "True"
	})
	f.untilUpdated(l.two)
	f.wantSince(2, 2, 1)
	for _, step := range []string{"Watch", "Prepare", "Drain", "Restart"} {
		if !slices.Contains(steps, step) {
			t.Errorf("the controller was not killed at the step %s", step)
		}
	}
}

func (l *lab) permissions(t *testing.T) {
	f := l.newFleet(t, "rights", 2, "1")
	agent, err := l.Account("hostlayer-agent", "rights-1")
	testkit.Must(t, err)
	unbound, err := l.Account("hostlayer-agent", "")
	testkit.Must(t, err)
	replace := func(kubeconfig, path, suffix string) error {
		var object strings.Builder
		testkit.Must(t, l.Do(http.MethodGet, path, "", &object))
		_, err := l.Kubectl("--kubeconfig", kubeconfig, "replace", "--raw", path+suffix, "-f", rig.File(t, object.String()))
		return err
	}
	testkit.Must(t, replace(agent, kube.HostNodes+"/rights-1", "/status"))
	for _, c := range []struct{ kubeconfig, path, suffix, want string }{
		{agent, kube.HostNodes + "/rights-2", "/status", "only for the node that its token is bound to"},
		{unbound, kube.HostNodes + "/rights-1", "/status", "only for the node that its token is bound to"},
		{agent, kube.HostNodes + "/rights-1", "", "cannot update"},
		{agent, kube.HostPools + "/rights", "/status", "cannot update"},
		{agent, kube.Nodes + "/rights-1", "", "cannot update"},
	} {
		if err := replace(c.kubeconfig, c.path, c.suffix); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("a write to %s%s: %v, want %q", c.path, c.suffix, err, c.want)
		}
	}
	for spec, want := range map[string]string{
		`"maxUnavailable": 0`: "set paused", `"maxUnavailable": "101%"`: "1% to 100%", `"maxUnavailable": "two"`: "1% to 100%", `"maxUnavailable": "2"`: "without quotes",
		`"osImageURL": ""`: "on one line", `"osImageURL": "--force"`: "on one line", `"osImageURL": "a/b:c\n"`: "on one line", `"nodeSelector": null`: "Required",
	} {
		if err := l.Do(http.MethodPatch, kube.HostPools+"/rights", `{"spec": {`+spec+`}}`, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", spec, err, want)
		}
	}
	f.set("nodeSelector", `{"matchExpressions": [{"key": "pool", "operator": "Like"}]}`)
	f.untilSaid("Degraded", "BadSpec", "nodeSelector", "Like")
}

// That applier cannot download or tell the way beforehand, so its node is always drained.
func (l *lab) firstRelease(t *testing.T) {
	released := rig.Released(t)
	f := l.newFleet(t, "old", 1, "1")
	f.startAgent("old-1", released)
	f.setImage(l.live.Image)
	f.untilUpdated(l.live)
	f.wantSince(1, 0, 1)
	for _, image := range []rig.Image{l.two, l.live} {
		f.setImage(image.Image)
		f.untilUpdated(image)
		f.wantSince(1, 1, 1)
	}
}

func (l *lab) serverAway(t *testing.T) {
	f := l.newFleet(t, "away", 2, "1", "--leader-elect=true")
	f.kubectl("get lease -n hostlayer-system", "hostlayer-operator")
	f.hold = true
	f.setImage(l.two.Image)
	f.until("a restart", func() bool { return f.reports()[0].Status.Reason == "Restarting" })
	l.StopServer()
	f.hosts["away-1"].Boot()
	for log := rig.TreeAt(t, "/"); !strings.Contains(log.Read(l.Path("away.log")), "leader election lost"); time.Sleep(200 * time.Millisecond) {
		if !f.controller.Running() {
			t.Error("the controller has ended")
			break
		}
	}
	testkit.Must(t, l.StartServer())
	f.hold = false
	f.untilUpdated(l.two)
	f.wantSince(1, 1, 1)
}
