package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hostlayer/hostlayer/operator/internal/api"
)

var (
	now      = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	old, neu = api.Target{Image: "os@old", Digest: "old"}, api.Target{Image: "os@new", Digest: "new"}
)

// nodeOf reads a step, a phase and further words, as in "Drain Prepared ours".
func nodeOf(name, text string) Node {
	words := strings.Fields(text)
	has := func(word string) bool { return slices.Contains(words, word) }
	n := Node{
		Name: name, Pools: []string{"p"}, Ready: !has("notready"), Cordoned: has("cordoned") || has("ours"), OwnCordon: has("ours") || has("marked"),
		Answered: !has("asked") && !has("silent"), Drained: has("drained"),
		Order:  api.HostNodeSpec{Pool: "p", Target: neu, Step: api.Step(words[0]), Since: metav1.NewTime(now)},
		Report: api.HostNodeStatus{Phase: api.Phase(words[1]), State: "Done", Live: has("live"), Retrying: has("retrying")},
	}
	n.Order.Disrupted = n.OwnCordon || n.Order.Step == api.Drain || n.Order.Step.Moves()
	for _, word := range words[2:] {
		switch word {
		case "silent":
			n.Order.Since.Time = now.Add(-Patience)
		case "long":
			n.Order.Since.Time = now.Add(-Lost)
		case "slow":
			n.Order.Since.Time = now.Add(-Slow)
		case "former":
			n.Order.Target = old
		case "moved":
			n.Order.Reached = neu.Digest
		case "full":
			n.Report.Reason, n.Report.Message = "NoSpace", "short by 2 GB"
		case "fellback":
			n.Report.State, n.Report.Reason = api.StateDegraded, "RolledBack"
		case "blocked":
			n.Blocker = "a budget"
		case "twice":
			n.Pools = []string{"p", "q"}
		case "left":
			n.Pools = nil
		case "idle":
			n.Order.Target, n.Order.Pool = api.Target{}, strings.Join(n.Pools, ",")
		case "new":
			n.Order, n.Report, n.Answered = api.HostNodeSpec{}, api.HostNodeStatus{}, false
		}
	}
	return n
}

func describe(changes []Change) string {
	var words []string
	for _, c := range changes {
		for word, is := range map[string]bool{"forget": c.Forget, "cordon": c.Cordon, "evict": c.Drain, "uncordon": c.Uncordon} {
			if is {
				words = append(words, c.Node+":"+word)
			}
		}
		if c.Order != nil {
			words = append(words, c.Node+":"+string(c.Order.Step))
		}
	}
	return strings.Join(words, " ")
}

func TestDecide(t *testing.T) {
	const prepared, done = "Prepare Prepared", "Watch Updated moved"
	for name, c := range map[string]struct {
		// pool is maxUnavailable and further words. The nodes are a, b, c and so on.
		pool, nodes, changes, says string
	}{
		"at rest":                           {"1", done + "|Watch Updated", "", "Updated=True 2 of 2"},
		"a node joins":                      {"1", done + "|- - new", "b:Watch", "Preflight"},
		"a new image":                       {"1", "Watch Updated former|Watch Updated former", "a:Watch b:Watch", "Updated=False 0 of 2"},
		"downloads are bounded":             {"1", strings.Repeat("Prepare Preparing|", Downloads-1) + "Watch Outdated|Watch Outdated", "j:Prepare", "and 6 more"},
		"with those that are tried again":   {"1", strings.Repeat("Prepare Failed|", Downloads) + "Watch Outdated", "", "Halted"},
		"and those of an earlier image":     {"1", strings.Repeat("Watch Preparing asked|", Downloads) + "Watch Outdated", "", "Preflight"},
		"an agent dies in its preflight":    {"2", prepared + "|Prepare Preparing slow", "a:Drain", "Degraded=False"},
		"and misses the next image":         {"1", prepared + "|Watch Preparing asked slow", "", "b (unknown"},
		"the whole pool is checked first":   {"2", prepared + "|Prepare Preparing", "", "download of b"},
		"an answer is waited for":           {"2", prepared + "|Watch Updated asked", "", "download of b"},
		"so is an earlier image's download": {"2", prepared + "|Watch Preparing silent", "", "download of b"},
		"a full node stops all":             {"2", prepared + "|Prepare Failed full", "", "Degraded=True node b: NoSpace: short by 2 GB"},
		"others download meanwhile":         {"2", "Watch Outdated|Prepare Failed full", "a:Prepare", "Halted"},
		"a silent node is not full":         {"2", prepared + "|Prepare Failed full silent", "a:Drain", "Degraded=False"},
		"nor is a NotReady one":             {"2", prepared + "|Prepare Failed full notready", "a:Drain", "Degraded=False"},
		"a silent node is unavailable":      {"1", prepared + "|Watch Outdated silent", "", "b (unknown"},
		"a NotReady node is not moved":      {"1", prepared + "|" + prepared + " notready", "", "b (NotReady)"},
		"one node goes first":               {"3", prepared + "|" + prepared, "a:Drain", "a (draining)"},
		"a node installed so is no proof":   {"3", "Watch Updated|" + prepared + "|" + prepared, "b:Drain", ""},
		"then maxUnavailable":               {"2", done + strings.Repeat("|"+prepared, 3), "b:Drain c:Drain", ""},
		"a percentage is rounded down":      {"59%", done + strings.Repeat("|"+prepared, 4), "b:Drain c:Drain", ""},
		"and is at least one":               {"1%", done + "|" + prepared + "|" + prepared, "b:Drain", ""},
		"a live update needs no drain":      {"1", prepared + " live", "a:Switch", ""},
		"unless the host finds it does":     {"1", "Switch Prepared", "a:Drain", ""},
		"no cordon before the answer":       {"1", "Drain Prepared asked", "", ""},
		"no drain without an agent":         {"1", "Drain Prepared silent", "a:Watch", ""},
		"cordon":                            {"1", "Drain Prepared", "a:cordon", ""},
		"a blocked drain is reported":       {"1", "Drain Prepared ours blocked long", "a:evict", "drain of a: a budget"},
		"drained":                           {"1", "Drain Prepared ours drained", "a:Restart", ""},
		"uncordoned during the drain":       {"1", "Drain Prepared drained", "a:cordon", ""},
		"Done but NotReady":                 {"2", "Restart Updated ours notready|" + prepared, "", "a (NotReady)"},
		"Done and Ready":                    {"1", "Restart Updated ours|" + prepared, "a:uncordon", "0 of 2"},
		"back in service":                   {"1", "Restart Updated|" + prepared, "a:Watch", ""},
		"a person's cordon goes first":      {"1", prepared + "|" + prepared + " cordoned", "b:Drain", ""},
		"and stays":                         {"1", "Restart Updated cordoned", "a:Watch", ""},
		"and counts":                        {"1", done + " cordoned|" + prepared, "", "a (cordoned)"},
		"our cordon is ended by a person":   {"1", "Restart Moving marked", "a:uncordon", ""},
		"and made again for a drain":        {"1", "Drain Prepared marked", "a:cordon", ""},
		"a fallback halts":                  {"3", done + "|Restart Failed fellback ours|" + prepared, "", "Degraded=True node b: RolledBack"},
		"and ends other drains":             {"3", "Restart Failed fellback ours|Drain Prepared ours drained", "b:Prepare", ""},
		"a node that never comes back":      {"3", done + "|Restart Moving ours notready long|" + prepared, "", "NodeLost"},
		"does not stop the way back":        {"2", "Restart Moving ours notready long former|" + prepared, "b:Drain", "Degraded=False"},
		"a move with no end halts":          {"3", done + "|Restart Moving ours long|" + prepared, "", "b: NodeLost"},
		"as does one with no agent":         {"3", done + "|Restart Prepared ours asked long|" + prepared, "", "began (unknown: its agent"},
		"neither stops the way back":        {"2", "Restart Moving ours long former|" + prepared, "b:Drain", "Degraded=False"},
		"a failed node goes on first":       {"1", prepared + "|" + prepared + " fellback ours notready", "b:Drain", ""},
		"a move outlasts its image":         {"1", "Restart Moving ours former", "", ""},
		"so does an unanswered one":         {"1", "Restart Prepared ours former asked", "", ""},
		"and a retry":                       {"1 paused", "Restart Failed ours retrying", "", ""},
		"a drain does not":                  {"1", "Drain Prepared ours drained former", "a:Watch", ""},
		"no retry on an uncordoned node":    {"1", "Restart Failed", "a:Watch", ""},
		"paused":                            {"2 paused", prepared + "|Watch Outdated|Drain Prepared ours", "c:Prepare", "spec.paused"},
		"paused, a move ends":               {"1 paused", "Restart Updated ours", "a:uncordon", ""},
		"an unresolved image starts none":   {"2 unresolved", prepared + " former|Drain Prepared former", "b:Prepare", "Resolving"},
		"a node in two pools":               {"1", prepared + " twice", "a:Watch", "node a is in the pools p and q"},
		"does not stop the others":          {"1", "Watch Idle twice idle|" + prepared, "b:Drain", "Degraded=True"},
		"a node leaves":                     {"1", done + " left", "a:forget", "Updated=False nodeSelector matches no node"},
		"an empty pool is not updating":     {"1", done + " left", "a:forget", "(NoNodes)\nUpdating=False"},
		"not in the middle of its move":     {"1", "Restart Moving left", "", ""},
		"and not with the rollout's cordon": {"1", "Watch Idle fellback ours left idle", "a:uncordon", ""},
	} {
		t.Run(name, func(t *testing.T) {
			pool := Pool{Name: "p", Target: neu, MaxUnavailable: intstr.Parse(strings.Fields(c.pool)[0]), Paused: strings.Contains(c.pool, "paused")}
			if strings.Contains(c.pool, "unresolved") {
				pool.Target = api.Target{}
			}
			var nodes []Node
			for i, text := range strings.Split(c.nodes, "|") {
				nodes = append(nodes, nodeOf(string(rune('a'+i)), text))
			}
			plan := Decide([]Pool{pool}, nodes, now)
			if got := describe(plan.Changes); got != c.changes {
				t.Errorf("the changes are %q, want %q", got, c.changes)
			}
			var said string
			for _, condition := range plan.Pools["p"].Conditions {
				said += fmt.Sprintf("%s=%s %s (%s)\n", condition.Type, condition.Status, condition.Message, condition.Reason)
			}
			if !strings.Contains(said, c.says) {
				t.Errorf("the conditions lack %q:\n%s", c.says, said)
			}
		})
	}
}
