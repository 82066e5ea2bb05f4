package rollout

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hostlayer/hostlayer/operator/internal/api"
)

func (r *rollout) status() api.HostPoolStatus {
	degraded := r.where(func(n *node) bool { return n.failed() || len(n.Pools) > 1 })
	status := api.HostPoolStatus{
		MachineCount:            int32(len(r.nodes)),
		UpdatedMachineCount:     int32(len(r.where((*node).updated))),
		DegradedMachineCount:    int32(len(degraded)),
		UnavailableMachineCount: int32(len(r.where((*node).unavailable))),
	}
	condition := func(kind string, holds bool, reason, message string) {
		c := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: api.Shorten(message)}
		if holds {
			c.Status = metav1.ConditionTrue
		}
		status.Conditions = append(status.Conditions, c)
	}
	hasWork := r.Target != api.Target{} && len(r.nodes) > 0
	done := hasWork && status.UpdatedMachineCount == status.MachineCount
	reason, message := r.waitsFor()
	count := fmt.Sprintf("%d of %d nodes run %s", status.UpdatedMachineCount, status.MachineCount, cmp.Or(r.Target.Image, "the image"))
	if done {
		reason, message = "AllUpdated", ""
	} else if len(r.nodes) == 0 {
		count = message
	}
	condition(api.ConditionUpdated, done, reason, count)
	condition(api.ConditionUpdating, !done && hasWork && !r.Paused && !r.halted(), reason, message)

	switch failed := r.where((*node).failed); {
	case r.Problem != "":
		condition(api.ConditionDegraded, true, "BadSpec", r.Problem)
	case len(degraded) == 0:
		condition(api.ConditionDegraded, false, "NoFailure", "")
	default:
		reason := "SeveralPools"
		if len(failed) > 0 {
			reason, _ = failed[0].failure()
		}
		condition(api.ConditionDegraded, true, reason, describeFailures(append(failed, r.where(func(n *node) bool { return len(n.Pools) > 1 })...)))
	}
	return status
}

func (n *node) failure() (reason, message string) {
	if n.lost() && n.Report.Phase != api.Failed {
		state := n.doing()
		if n.Ready && n.Answered && n.Report.Message != "" {
			state = n.Report.Message
		}
		return "NodeLost", fmt.Sprintf("it is not back %v minutes after its move began (%s): repair it, or delete the Node", Lost.Minutes(), state)
	}
	return cmp.Or(n.Report.Reason, string(api.Failed)), n.Report.Message
}

// describeFailures names the nodes first, since their causes may be cut short.
func describeFailures(nodes []*node) string {
	var causes []string
	if len(nodes) > 1 {
		causes = append(causes, list(nodes, nil)+" are degraded")
	}
	for _, n := range nodes[:min(len(nodes), shown)] {
		if len(n.Pools) > 1 {
			causes = append(causes, fmt.Sprintf("node %s is in the pools %s, so none moves it: change its labels or a nodeSelector", n.Name, strings.Join(n.Pools, " and ")))
		} else {
			reason, message := n.failure()
			causes = append(causes, fmt.Sprintf("node %s: %s: %s", n.Name, reason, message))
		}
	}
	return strings.Join(causes, ". ")
}

// waitsFor says why the pool is not updated yet.
func (r *rollout) waitsFor() (reason, message string) {
	// A move ends with the answer to one more order.
	active := r.where(func(n *node) bool {
		return n.active() || !n.Answered && !n.silent && n.Order.Reached == r.Target.Digest && n.Report.Phase == api.Updated
	})
	unchecked, unavailable := r.unchecked(), r.where((*node).unavailable)
	blocked := r.where(func(n *node) bool { return n.change.Drain && n.Blocker != "" })
	switch {
	case r.Problem != "":
		return "BadSpec", r.Problem
	case len(r.nodes) == 0:
		return "NoNodes", "nodeSelector matches no node: compare it with kubectl get nodes --show-labels"
	case r.Target == api.Target{}:
		return "Resolving", "waiting for the digest of osImageURL"
	case r.Paused:
		return "Paused", "waiting for spec.paused to be unset"
	case r.halted():
		return "Halted", "waiting for a fix, or for another image: " + describeFailures(r.where((*node).failed))
	case len(blocked) > 0:
		return "DrainBlocked", fmt.Sprintf("waiting for the drain of %s: %s", list(blocked, nil), blocked[0].Blocker)
	case len(active) > 0:
		return "Moving", "waiting for " + list(active, (*node).doing)
	case len(unchecked) > 0:
		return "Preflight", "waiting for the checks and the download of " + list(unchecked, nil)
	case len(unavailable) > 0:
		return "Unavailable", fmt.Sprintf("waiting for %s; maxUnavailable allows %d", list(unavailable, (*node).doing), r.limit())
	}
	return "Waiting", "waiting for " + list(r.where(func(n *node) bool { return !n.updated() }), (*node).doing)
}

func (n *node) doing() string {
	switch {
	case n.silent:
		return "unknown: its agent does not answer"
	case !n.Ready:
		return "NotReady"
	case n.next.Step == api.Drain:
		return "draining"
	case n.active() || n.Report.Phase == api.Moving || !n.Answered && n.Report.Phase == api.Updated:
		return "moving"
	case len(n.Pools) > 1:
		return "in several pools"
	case n.Cordoned:
		return "cordoned"
	}
	return "not updated"
}

// shown bounds the nodes that a message names.
const shown = 5

func list(nodes []*node, note func(*node) string) string {
	var names []string
	for _, n := range nodes[:min(len(nodes), shown)] {
		name := n.Name
		if note != nil {
			name += " (" + note(n) + ")"
		}
		names = append(names, name)
	}
	if len(nodes) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(nodes)-shown)
	}
	return strings.Join(names, ", ")
}
