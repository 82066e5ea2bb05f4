// Package rollout decides what happens next in a cluster. It is one pure function
// of what the API server holds, so a controller that was killed needs no memory.
package rollout

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hostlayer/hostlayer/operator/internal/api"
)

const (
	// Patience is how long an agent may take to answer an order before its node counts as unknown.
	Patience = 30 * time.Second
	// Slow is the same for an agent that was last heard of in a preflight, during which it says nothing.
	Slow = time.Hour
	// Lost is how long a node may take from the start of its move until it is Ready and has a verdict.
	Lost = 20 * time.Minute
	// Downloads bounds the nodes of a pool that prepare at once.
	Downloads = 10
)

// Pool is a HostPool.
type Pool struct {
	Name string
	// Target is empty while osImageURL is not resolved.
	Target api.Target
	// Problem says what is wrong with the spec, if anything.
	Problem        string
	MaxUnavailable intstr.IntOrString
	Paused         bool
}

// Node is a Node with its HostNode, which is empty if there is none yet.
type Node struct {
	Name string
	// Pools names those that select it.
	Pools           []string
	Ready, Cordoned bool
	// OwnCordon is true if the controller has cordoned it.
	OwnCordon bool
	Order     api.HostNodeSpec
	Report    api.HostNodeStatus
	// Answered is true if Report is about Order.
	Answered bool
	// Drained is true if the drain that Order asks for has left no pod, and Blocker says why not.
	Drained bool
	Blocker string
}

// Change is what is to be done to a node. Whichever of them are carried out, in any order, the limits hold.
type Change struct {
	Node string
	// Order, if set, is the new spec of the HostNode.
	Order *api.HostNodeSpec
	// Forget removes the HostNode.
	Forget                  bool
	Cordon, Drain, Uncordon bool
}

// Plan is the next step of every rollout.
type Plan struct {
	Changes []Change
	// Pools holds the counts and conditions of each pool.
	Pools map[string]api.HostPoolStatus
	// Waiting is true if time alone may change the plan.
	Waiting bool
}

// node is a Node while its change is worked out.
type node struct {
	Node
	// target is that of its only pool.
	target api.Target
	// resolving is true if that is still the former one.
	resolving bool
	// silent is true past Patience or Slow, and overdue past Lost.
	silent, overdue bool
	next            api.HostNodeSpec
	change          Change
}

// phase is the reported one, if that is about the present order and target.
func (n *node) phase() api.Phase {
	if !n.Answered || n.Order.Target != n.target {
		return ""
	}
	return n.Report.Phase
}

// unknown is true where no report can be expected, or believed to be current.
func (n *node) unknown() bool { return !n.Ready || n.silent || n.overdue }

func (n *node) unavailable() bool {
	return n.unknown() || n.Cordoned || n.Order.Disrupted || n.next.Disrupted || n.Report.Phase == api.Moving
}

// active is true for a node whose turn it is.
func (n *node) active() bool {
	return n.Order.Step == api.Drain || n.Order.Step.Moves() || n.next.Step == api.Drain || n.next.Step.Moves()
}

// inFlight is true while the agent may be changing the running system. Its order then stands, whatever the pool says.
func (n *node) inFlight() bool {
	return n.Order.Step.Moves() && (!n.Answered || n.Report.Phase == api.Moving || n.Report.Retrying)
}

func (n *node) updated() bool {
	return n.phase() == api.Updated && n.Order.Step == api.Watch && !n.resolving && !n.Order.Disrupted && !n.OwnCordon
}

// lost is true for a node that its pool's image may have kept from coming back.
func (n *node) lost() bool { return n.overdue && n.Order.Target == n.target }

// failed outlasts a new order until that is answered, so that none lifts a halt.
// The old report of an unknown node counts only if the rollout may be why it is unknown.
func (n *node) failed() bool {
	return n.lost() || len(n.Pools) == 1 && n.Report.Phase == api.Failed && !n.silent && (n.Ready || n.Order.Disrupted)
}

// Decide returns the next step. It takes the nodes in the order given.
func Decide(pools []Pool, nodes []Node, now time.Time) Plan {
	plan := Plan{Pools: map[string]api.HostPoolStatus{}}
	targets := map[string]api.Target{}
	for _, p := range pools {
		targets[p.Name] = p.Target
	}
	all := make([]node, len(nodes))
	members := map[string][]*node{}
	for i, given := range nodes {
		n := &all[i]
		*n = node{Node: given, next: given.Order, change: Change{Node: given.Name}}
		past := func(limit time.Duration) bool {
			over := now.Sub(n.Order.Since.Time) >= limit
			plan.Waiting = plan.Waiting || !over
			return over
		}
		if n.Report.Phase == api.Preparing {
			n.silent = past(Slow)
		} else if !n.Answered && n.Order.Step != "" {
			n.silent = past(Patience)
		}
		n.overdue = n.Order.Step.Moves() && (!n.Ready || !n.Answered || n.Report.Phase == api.Moving) && past(Lost)
		if len(n.Pools) == 1 {
			n.target = cmp.Or(targets[n.Pools[0]], n.Order.Target)
			n.resolving = targets[n.Pools[0]] == api.Target{}
		}
		for _, name := range n.Pools {
			members[name] = append(members[name], n)
		}
		n.follow()
	}
	for _, p := range pools {
		r := &rollout{Pool: p, nodes: members[p.Name]}
		r.advance()
		plan.Pools[p.Name] = r.status()
	}
	for i := range all {
		n := &all[i]
		if n.next != n.Order && !n.change.Forget {
			n.next.Since, n.change.Order = metav1.NewTime(now), &n.next
		}
		if n.change != (Change{Node: n.Name}) {
			plan.Changes = append(plan.Changes, n.change)
		}
	}
	return plan
}

// follow takes the steps that need no regard for other nodes.
func (n *node) follow() {
	// Once a person has ended our cordon, the next one is theirs.
	n.change.Uncordon = n.OwnCordon && !n.Cordoned
	if n.inFlight() {
		return
	}
	n.next.Pool = strings.Join(n.Pools, ",")
	if len(n.Pools) == 0 && !n.OwnCordon {
		n.change.Forget = n.Order.Step != ""
		n.next = n.Order
		return
	}
	phase := n.phase()
	if n.Order.Step == "" || n.Order.Target != n.target {
		n.next.Target, n.next.Step = n.target, api.Watch
		// A cordon whose HostNode was removed is still ours to end.
		n.next.Disrupted = n.next.Disrupted || n.OwnCordon
		return
	}
	switch step := n.Order.Step; {
	case step == api.Prepare && phase == api.Updated:
		n.next.Step = api.Watch
	case step == api.Drain && (n.silent || phase != "" && phase != api.Prepared):
		n.next.Step = api.Watch
	case step.Moves() && phase == api.Outdated:
		n.next.Step = api.Watch
	case step == api.Switch && phase == api.Prepared:
		// The host has found that it needs a drain after all.
		n.next.Step = api.Drain
	}
	// A host that is degraded stays out of service for as long as its pool has a use for it.
	sound := n.Report.State != api.StateDegraded || n.target == (api.Target{})
	over := !n.active() || n.Order.Step.Moves() && phase == api.Updated
	if !n.Ready || phase == "" || phase == api.Moving || !sound || !over {
		return
	}
	if n.change.Uncordon = n.OwnCordon; !n.OwnCordon {
		if n.next.Disrupted = false; n.Order.Step.Moves() {
			n.next.Step, n.next.Reached = api.Watch, n.target.Digest
		}
	}
}

// rollout is one pool's.
type rollout struct {
	Pool
	nodes []*node
}

func (r *rollout) where(is func(*node) bool) (found []*node) {
	for _, n := range r.nodes {
		if is(n) {
			found = append(found, n)
		}
	}
	return found
}

func (r *rollout) limit() int {
	// The CRD has validated the text.
	limit, _ := intstr.GetScaledValueFromIntOrPercent(&r.MaxUnavailable, len(r.nodes), false)
	return max(limit, 1)
}

// own returns the nodes that this pool may give orders to.
func (r *rollout) own() []*node { return r.where(func(n *node) bool { return len(n.Pools) == 1 }) }

// unchecked returns the nodes whose preflight is still to end.
func (r *rollout) unchecked() []*node {
	return r.where(func(n *node) bool {
		return len(n.Pools) == 1 && !n.unknown() && !n.active() && !n.updated() &&
			!slices.Contains([]api.Phase{api.Prepared, api.Updated}, n.phase())
	})
}

func (r *rollout) halted() bool { return slices.ContainsFunc(r.nodes, (*node).failed) }

func (r *rollout) advance() {
	paused := r.Paused || r.Target == api.Target{}
	stopped := paused || r.halted()
	for _, n := range r.own() {
		draining := n.Order.Step == api.Drain && n.next == n.Order
		switch {
		case stopped && n.next.Step == api.Drain:
			n.next.Step = api.Prepare
		// The agent tries a failed move again for as long as its order stands.
		case n.Order.Step.Moves() && n.phase() == api.Failed && !n.inFlight() && (paused || n.Order.Step == api.Restart && !n.Cordoned):
			n.next.Step = api.Watch
		case !draining || !n.Answered:
		case !n.Cordoned:
			n.change.Cordon, n.change.Uncordon = true, false
		case n.Drained:
			n.next.Step = api.Restart
		default:
			n.change.Drain = true
		}
	}
	if !paused {
		r.prepare()
	}
	if !stopped && len(r.unchecked()) == 0 {
		r.move()
	}
}

func (r *rollout) prepare() {
	// A preflight that has failed keeps its place, since the agent tries it again. So does that of an earlier image.
	busy := len(r.where(func(n *node) bool {
		return !n.unknown() && (n.Report.Phase == api.Preparing || n.next.Step == api.Prepare && (!n.Answered || n.Report.Phase == api.Failed))
	}))
	for _, n := range r.own() {
		if busy < Downloads && n.Order.Step == api.Watch && n.phase() == api.Outdated && (n.Ready || n.Order.Disrupted) {
			n.next.Step = api.Prepare
			busy++
		}
	}
}

// proven reports whether some node has made this move, and works.
func (r *rollout) proven() bool {
	return slices.ContainsFunc(r.nodes, func(n *node) bool { return n.Order.Reached == r.Target.Digest && n.updated() && n.Ready })
}

func (r *rollout) move() {
	limit, atOnce := r.limit(), 1
	if r.proven() {
		atOnce = limit
	}
	// A node that has gone missing on its way to an earlier image is only unavailable.
	active := len(r.where(func(n *node) bool { return n.active() && (n.Order.Target == r.Target || !n.unknown()) }))
	unavailable := len(r.where((*node).unavailable))
	ready := r.where(func(n *node) bool {
		return len(n.Pools) == 1 && n.Order.Step == api.Prepare && n.phase() == api.Prepared && (n.Ready || n.Order.Disrupted)
	})
	// Those that are out of service anyway go first.
	cost := func(n *node) int {
		if n.unavailable() {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(ready, func(a, b *node) int { return cmp.Compare(cost(a), cost(b)) })
	for _, n := range ready {
		// A node that an earlier image has left out of service may always go on.
		if active >= atOnce || unavailable+cost(n) > limit && !n.Order.Disrupted {
			continue
		}
		active, unavailable = active+1, unavailable+cost(n)
		n.next.Step, n.next.Disrupted, n.change.Uncordon = api.Drain, true, false
		if n.Report.Live {
			n.next.Step = api.Switch
		}
	}
}
