// Package controller reads the cluster, asks package rollout for the next step, and carries that out.
package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/operator/internal/api"
	"github.com/hostlayer/hostlayer/operator/internal/rollout"
)

const (
	// gather is how long changes are collected, since each pass reads all nodes.
	gather = 100 * time.Millisecond
	// recheck is the wait for what sends no event: a drain, a registry, a silent agent.
	recheck = time.Second
)

// controller has one pass for the whole cluster, since pools can overlap.
type controller struct {
	client   client.Client
	uncached client.Reader
	events   events.EventRecorder
	resolver *resolver
	drainer  *drainer
	// written holds each HostNode as it was last written, until the cache has caught up. With an
	// order missing from its count, a pass would give out the same place again. Nil means unknown.
	written map[string]*api.HostNode
}

// Cache keeps of each Node only what a pass reads.
func Cache() cache.Options {
	return cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{&corev1.Node{}: {Transform: func(object any) (any, error) {
			if node, ok := object.(*corev1.Node); ok {
				node.ManagedFields, node.Status = nil, corev1.NodeStatus{Conditions: node.Status.Conditions}
			}
			return object, nil
		}}},
	}
}

// Add adds the controller to a manager.
func Add(mgr manager.Manager, opts registry.Options) error {
	clientset, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	c := &controller{
		client: mgr.GetClient(), uncached: mgr.GetAPIReader(), events: mgr.GetEventRecorder("hostlayer-operator"),
		resolver: &resolver{opts: opts, lookups: map[string]*lookup{}}, drainer: &drainer{client: clientset},
	}
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	pass := handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, q queue) { q.AddAfter(reconcile.Request{}, gather) },
		UpdateFunc: func(_ context.Context, _ event.UpdateEvent, q queue) { q.AddAfter(reconcile.Request{}, gather) },
		DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q queue) { q.AddAfter(reconcile.Request{}, gather) },
	}
	notHeartbeat := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		old, now := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
		return isReady(old) != isReady(now) || old.Spec.Unschedulable != now.Spec.Unschedulable ||
			!maps.Equal(old.Labels, now.Labels) || !maps.Equal(old.Annotations, now.Annotations)
	}}
	return builder.ControllerManagedBy(mgr).Named("hostpool").
		Watches(&api.HostPool{}, pass).Watches(&api.HostNode{}, pass).Watches(&corev1.Node{}, pass, builder.WithPredicates(notHeartbeat)).
		Complete(c)
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// cluster is what a pass has read. The nodes and hosts belong to the cache.
type cluster struct {
	pools []api.HostPool
	nodes map[string]*corev1.Node
	hosts map[string]*api.HostNode
}

// Reconcile makes one pass. It retries at its own pace, since a backoff would hold up every pool.
func (c *controller) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	again, err := c.pass(ctx)
	if err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "the pass will be repeated")
	}
	if again || err != nil {
		return reconcile.Result{RequeueAfter: recheck}, nil //nolint:nilerr // it is logged, and an error would start the backoff
	}
	return reconcile.Result{}, nil
}

func (c *controller) pass(ctx context.Context) (again bool, err error) {
	seen, err := c.read(ctx)
	if err != nil {
		return false, err
	}
	var pools []rollout.Pool
	selectors := make([]labels.Selector, len(seen.pools))
	for i := range seen.pools {
		pool := &seen.pools[i]
		p, err := c.resolve(ctx, pool)
		if err != nil {
			return true, ignoreStale(err)
		}
		again = again || p.Target == api.Target{}
		if selectors[i], err = metav1.LabelSelectorAsSelector(&pool.Spec.NodeSelector); err != nil {
			selectors[i], p.Target, p.Problem = labels.Nothing(), api.Target{}, "nodeSelector: "+err.Error()
		}
		pools = append(pools, p)
	}
	c.resolver.keep(seen.pools)
	var nodes []rollout.Node
	for _, name := range slices.Sorted(maps.Keys(seen.nodes)) {
		node := seen.nodes[name]
		n := rollout.Node{Name: name, Ready: isReady(node), Cordoned: node.Spec.Unschedulable, OwnCordon: metav1.HasAnnotation(node.ObjectMeta, cordonMark)}
		for i, selector := range selectors {
			if selector.Matches(labels.Set(node.Labels)) {
				n.Pools = append(n.Pools, pools[i].Name)
			}
		}
		if host := seen.hosts[name]; host != nil {
			n.Order, n.Report, n.Answered = host.Spec, host.Status, host.Status.ObservedGeneration == host.Generation
			n.Drained, n.Blocker = c.drainer.progress(host)
		}
		nodes = append(nodes, n)
	}
	plan := rollout.Decide(pools, nodes, time.Now())
	for name := range seen.hosts {
		if seen.nodes[name] == nil {
			plan.Changes = append(plan.Changes, rollout.Change{Node: name, Forget: true})
		}
	}
	var errs []error
	note := func(err error) {
		again = again || err != nil
		errs = append(errs, ignoreStale(err))
	}
	c.drainer.keep(plan.Changes)
	for _, change := range plan.Changes {
		again = again || change.Drain
		note(c.carryOut(ctx, change, seen.nodes[change.Node], seen.hosts[change.Node]))
	}
	for i := range seen.pools {
		note(c.report(ctx, &seen.pools[i], plan.Pools[seen.pools[i].Name]))
	}
	export(plan.Pools)
	return again || plan.Waiting, errors.Join(errs...)
}

// ignoreStale drops the errors of a write that another has overtaken.
func ignoreStale(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

func (c *controller) read(ctx context.Context) (*cluster, error) {
	var pools api.HostPoolList
	var nodes corev1.NodeList
	var hosts api.HostNodeList
	if c.written == nil {
		var current api.HostNodeList
		if err := c.uncached.List(ctx, &current); err != nil {
			return nil, err
		}
		c.written = byName(current.Items)
	}
	if err := errors.Join(c.client.List(ctx, &pools), c.client.List(ctx, &nodes, client.UnsafeDisableDeepCopy), c.client.List(ctx, &hosts, client.UnsafeDisableDeepCopy)); err != nil {
		return nil, err
	}
	slices.SortFunc(pools.Items, func(a, b api.HostPool) int { return strings.Compare(a.Name, b.Name) })
	seen := &cluster{pools: pools.Items, nodes: byName(nodes.Items), hosts: byName(hosts.Items)}
	for name, written := range c.written {
		switch cached := seen.hosts[name]; {
		case cached == nil || cached.UID != written.UID:
			// Either the cache is behind, or someone has removed it.
			current := &api.HostNode{}
			if err := c.uncached.Get(ctx, client.ObjectKey{Name: name}, current); apierrors.IsNotFound(err) {
				delete(c.written, name)
				delete(seen.hosts, name)
			} else if err != nil {
				return nil, err
			} else {
				c.written[name], seen.hosts[name] = current, current
			}
		case cached.Generation < written.Generation:
			seen.hosts[name] = written
		default:
			delete(c.written, name)
		}
	}
	return seen, nil
}

func byName[T any, P interface {
	*T
	GetName() string
}](items []T) map[string]P {
	named := make(map[string]P, len(items))
	for i := range items {
		named[P(&items[i]).GetName()] = &items[i]
	}
	return named
}

// carryOut writes only to the versions that the decision was made on.
func (c *controller) carryOut(ctx context.Context, change rollout.Change, node *corev1.Node, host *api.HostNode) (err error) {
	switch {
	case change.Forget:
		return c.client.Delete(ctx, host, client.Preconditions{ResourceVersion: &host.ResourceVersion})
	case change.Drain:
		c.drainer.drain(ctx, host, isReady(node))
	case change.Cordon || change.Uncordon:
		err = c.cordon(ctx, node, change.Cordon)
	}
	if err == nil && change.Order != nil {
		err = c.order(ctx, node, host, *change.Order)
	}
	if err != nil {
		return fmt.Errorf("node %s: %w", change.Node, err)
	}
	return nil
}

func (c *controller) order(ctx context.Context, node *corev1.Node, host *api.HostNode, order api.HostNodeSpec) (err error) {
	next := &api.HostNode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}, Spec: order}
	if host == nil {
		err = c.client.Create(ctx, next)
	} else {
		host.ObjectMeta.DeepCopyInto(&next.ObjectMeta)
		err = c.client.Update(ctx, next)
	}
	if err != nil {
		if ignoreStale(err) != nil {
			// The write may have been made all the same.
			c.written = nil
		}
		return err
	}
	if c.written != nil {
		c.written[node.Name] = next
	}
	switch {
	case order.Step.Moves():
		c.events.Eventf(node, next, corev1.EventTypeNormal, "HostMoving", "Move", "moving to %s", order.Target.Image)
	case host != nil && host.Spec.Step.Moves() && order.Reached == host.Spec.Target.Digest:
		c.events.Eventf(node, next, corev1.EventTypeNormal, "HostUpdated", "Move", "the host runs %s", host.Spec.Target.Image)
	}
	return nil
}
