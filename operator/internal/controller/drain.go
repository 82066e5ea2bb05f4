package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubectl/pkg/drain"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hostlayer/hostlayer/operator/internal/api"
	"github.com/hostlayer/hostlayer/operator/internal/rollout"
)

// cordonMark is written and removed together with the cordon, and tells ours from a person's.
const cordonMark = "hostlayer.io/cordoned"

func (c *controller) cordon(ctx context.Context, node *corev1.Node, on bool) error {
	next, reason := node.DeepCopy(), "Uncordoned"
	if next.Spec.Unschedulable = on; on {
		reason = "Cordoned"
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, cordonMark, "true")
	} else {
		delete(next.Annotations, cordonMark)
	}
	err := c.client.Patch(ctx, next, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}))
	if err == nil && node.Spec.Unschedulable != on {
		c.events.Eventf(next, nil, corev1.EventTypeNormal, reason, "Cordon", "%s by the rollout of an OS image", reason)
	}
	return err
}

// evictAgain is kubectl's wait after an eviction was refused.
const evictAgain = 5 * time.Second

// drainer evicts pods and never waits for them, so that no drain holds up a pass.
type drainer struct {
	client kubernetes.Interface
	last   map[string]attempt
}

type attempt struct {
	// generation is that of the order to drain.
	generation int64
	next       time.Time
	empty      bool
	blocker    string
	met        met
}

// met holds the pods that a drain has found, and their controllers.
type met map[types.UID]bool

// withoutReplacements leaves out the pods that have come in place of others. One
// that tolerates the cordon can come back after each eviction, and no drain would end.
func (m met) withoutReplacements(pods []corev1.Pod) []corev1.Pod {
	before := maps.Clone(m)
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		if owner == nil {
			return false
		}
		if before[owner.UID] && !before[pod.UID] {
			return true
		}
		m[owner.UID], m[pod.UID] = true, true
		return false
	})
}

func (d *drainer) progress(host *api.HostNode) (drained bool, blocker string) {
	last := d.last[host.Name]
	if last.generation != host.Generation {
		return false, ""
	}
	return last.empty, last.blocker
}

// keep forgets all but the drains that go on. One that was interrupted, if only by an uncordon, starts again.
func (d *drainer) keep(changes []rollout.Change) {
	kept := map[string]attempt{}
	for _, change := range changes {
		if change.Drain {
			kept[change.Node] = d.last[change.Node]
		}
	}
	d.last = kept
}

func (d *drainer) drain(ctx context.Context, host *api.HostNode, ready bool) {
	last := d.last[host.Name]
	if last.generation != host.Generation {
		last = attempt{met: met{}}
	}
	if time.Now().Before(last.next) {
		return
	}
	now := attempt{generation: host.Generation, next: time.Now().Add(recheck), met: last.met}
	left, err := d.evict(ctx, host.Name, ready, now.met)
	if now.empty = err == nil && len(left) == 0; err != nil {
		now.blocker, now.next = err.Error(), time.Now().Add(evictAgain)
	}
	for _, pod := range left {
		if err == nil && pod.DeletionTimestamp != nil && time.Since(pod.DeletionTimestamp.Time) > evictAgain {
			now.blocker = fmt.Sprintf("pod %s/%s is still there after its grace period", pod.Namespace, pod.Name)
		}
	}
	d.last[host.Name] = now
}

// evict returns the pods that were still to go.
func (d *drainer) evict(ctx context.Context, node string, ready bool, found met) ([]corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	// Force is about pods that have no controller. Disruption budgets hold for all.
	helper := &drain.Helper{
		Ctx: ctx, Client: d.client, Force: true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true,
		GracePeriodSeconds: -1, Out: io.Discard, ErrOut: io.Discard,
		// Once evicted, the controller might find no other node, and so never end the drain.
		PodSelector: "app.kubernetes.io/name!=hostlayer-operator",
	}
	if !ready {
		// No kubelet may be there to confirm that a pod is gone.
		helper.SkipWaitForDeleteTimeoutSeconds = 60
	}
	list, errs := helper.GetPodsForDeletion(node)
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	var first error
	pods := found.withoutReplacements(list.Pods())
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		if err := client.IgnoreNotFound(helper.EvictPod(pod, policyv1.SchemeGroupVersion)); err != nil {
			budget, _ := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
			first = cmp.Or(first, fmt.Errorf("pod %s/%s: %w %s", pod.Namespace, pod.Name, err, budget.Message))
		}
	}
	return pods, first
}
