//go:build bench

package bench_test

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/kube"
)

// fleet rolls an image out through a real API server, to nodes whose agents are simulated.
func (l *lab) fleet() {
	const title, nodes, percent = "Rollout to 1,000 nodes", 1000, 5
	small, large := l.rollout(nodes/10, percent), l.rollout(nodes, percent)
	l.report.measured(title, "hostlayer-operator", large.sample)
	l.report.measured(title, "hostlayer-operator, a tenth", small.sample)
	limit := nodes * percent / 100
	l.report.target(title, fmt.Sprintf("at most %d nodes out of service", limit), fmt.Sprint(large.peak), large.peak <= limit && small.peak <= limit/10)
	ratio := float64(large.writes) / float64(small.writes)
	l.report.target(title, "at most 12 times the API writes of a tenth", fmt.Sprintf("%.1f times, %.1f a node", ratio, float64(large.writes)/nodes), ratio <= 12)
	l.report.none(title, "API write at rest, but for the leader's lease", large.atRest+small.atRest)
	l.report.under(title, large.memory, "of memory", 300*mB)
}

type rolledOut struct {
	sample
	peak, writes, atRest int
}

func (l *lab) rollout(nodes, percent int) (result rolledOut) {
	for _, program := range kube.Programs {
		testkit.NeedProgram(l, program)
	}
	cluster, err := kube.Start(l.TempDir(), testkit.Checkout(l, "operator/deploy"))
	testkit.Must(l, err)
	defer cluster.Stop()
	for i := range nodes {
		testkit.Must(l, cluster.AddNode(fmt.Sprintf("node-%04d", i), "fleet"))
	}
	var mu sync.Mutex
	count := func(set map[string]bool, name string, in bool) {
		mu.Lock()
		defer mu.Unlock()
		if delete(set, name); in {
			set[name] = true
		}
		result.peak = max(result.peak, len(set))
	}
	image := func(digit string) string { return "sha256:" + strings.Repeat(digit, 64) }
	var agents errgroup.Group
	agents.SetLimit(16)
	cordoned, disrupted, booted := map[string]bool{}, map[string]bool{}, map[string]string{}
	stopNodes, err := kube.Watch(l.Context(), cluster, kube.Nodes, func(n kube.Node, _ bool) { count(cordoned, n.Metadata.Name, n.Spec.Unschedulable) })
	testkit.Must(l, err)
	defer stopNodes()
	stopHosts, err := kube.Watch(l.Context(), cluster, kube.HostNodes, func(n kube.HostNode, _ bool) {
		name := n.Metadata.Name
		count(disrupted, name, n.Spec.Disrupted)
		if n.Status.Phase == "Moving" {
			booted[name] = n.Spec.Target.Digest
		}
		digest := cmp.Or(booted[name], image("1"))
		if phase := nextPhase(n, digest); phase != "" {
			agents.Go(func() error {
				return cluster.Do(http.MethodPatch, kube.HostNodes+"/"+name+"/status",
					fmt.Sprintf(`{"status": {"observedGeneration": %d, "phase": %q, "state": "Done", "digest": %q}}`, n.Metadata.Generation, phase, digest), nil)
			})
		}
	})
	testkit.Must(l, err)
	defer stopHosts()

	kubeconfig, err := cluster.Account("hostlayer-controller", "")
	testkit.Must(l, err)
	controller, err := kube.Background(exec.Command(filepath.Join(testkit.Programs(l), "hostlayer-operator"), "controller", "--kubeconfig", kubeconfig), cluster.Path("controller.log"))
	testkit.Must(l, err)
	defer controller.Kill()
	await := func() {
		for deadline := time.Now().Add(25 * time.Minute); ; time.Sleep(200 * time.Millisecond) {
			var pool kube.HostPool
			testkit.Must(l, cluster.Do(http.MethodGet, kube.HostPools+"/fleet", "", &pool))
			if pool.Condition("Updated").Status == "True" && pool.Status.UpdatedMachineCount == nodes {
				return
			} else if time.Now().After(deadline) || !controller.Running() {
				l.Fatalf("the rollout does not end: %+v", pool.Status)
			}
		}
	}
	testkit.Must(l, cluster.AddPool("fleet", "oci:/images@"+image("1"), fmt.Sprintf(`"%d%%"`, percent)))
	await()
	before, start := l.apiWrites(cluster), time.Now()
	testkit.Must(l, cluster.Do(http.MethodPatch, kube.HostPools+"/fleet", fmt.Sprintf(`{"spec": {"osImageURL": "oci:/images@%s"}}`, image("2")), nil))
	await()
	result.wall = time.Since(start)
	// Events are written a little later.
	time.Sleep(10 * time.Second)
	after := l.apiWrites(cluster)
	time.Sleep(30 * time.Second)
	result.writes, result.atRest = after-before, l.apiWrites(cluster)-after

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", controller.Cmd.Process.Pid))
	testkit.Must(l, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(peak, &result.memory)
	testkit.Must(l, err)
	controller.Kill()
	stopNodes()
	stopHosts()
	testkit.Must(l, agents.Wait())
	result.memory, result.cpu = result.memory<<10, controller.Cmd.ProcessState.UserTime()+controller.Cmd.ProcessState.SystemTime()
	if len(booted) != nodes || len(cordoned) > 0 || result.writes < nodes {
		l.Fatalf("%d of %d nodes have moved in %d writes, and %d are cordoned", len(booted), nodes, result.writes, len(cordoned))
	}
	return result
}

// nextPhase returns what an agent whose every step works would report next, if anything.
func nextPhase(n kube.HostNode, booted string) string {
	answered := n.Status.ObservedGeneration == n.Metadata.Generation
	switch {
	case answered && n.Status.Phase == "Preparing":
		return "Prepared"
	case answered && n.Status.Phase != "Moving":
		return ""
	case booted == n.Spec.Target.Digest:
		return "Updated"
	}
	return map[string]string{"Watch": "Outdated", "Prepare": "Preparing", "Drain": "Prepared", "Restart": "Moving"}[n.Spec.Step]
}

var writeCount = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(?:host\w+|nodes|pods|events)".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$`)

// apiWrites asks the API server itself, so refused and empty writes count too.
func (l *lab) apiWrites(cluster *kube.Cluster) (writes int) {
	var metrics strings.Builder
	testkit.Must(l, cluster.Do(http.MethodGet, "/metrics", "", &metrics))
	for _, match := range writeCount.FindAllStringSubmatch(metrics.String(), -1) {
		count, err := strconv.ParseFloat(match[1], 64)
		testkit.Must(l, err)
		writes += int(count)
	}
	return writes
}
