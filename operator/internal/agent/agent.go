// Package agent carries out the orders of one HostNode, and reports in its
// status. It knows the applier only by its command line and its JSON.
package agent

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hostlayer/hostlayer/operator/internal/api"
)

// soon is the wait during a move, and the first after a failure.
const soon = time.Second

// agent remembers only what it can find out again.
type agent struct {
	client   client.Client
	host     Host
	interval time.Duration
	// order identifies the one that attempt is about.
	order   orderID
	attempt attempt
}

type orderID struct {
	uid        types.UID
	generation int64
}

// attempt is how the last work on an order ended.
type attempt struct {
	// prepared is set for the assessment that follows a preflight, with live if the move needs no drain.
	prepared, live bool
	// isBooted is true if the applier has taken the target for the booted image.
	isBooted bool
	// restarting is true once the move lacks only its boot.
	restarting bool
	failure    error
	// retry is when a failure is tried again, after backoff.
	retry   time.Time
	backoff time.Duration
}

// Cache watches the HostNode of one node.
func Cache(node string) cache.Options {
	return cache.Options{DefaultFieldSelector: fields.OneTermEqualSelector("metadata.name", node)}
}

// Add adds the agent to a manager. At rest it reads the host's status at each interval.
func Add(mgr manager.Manager, host Host, interval time.Duration) error {
	return builder.ControllerManagedBy(mgr).For(&api.HostNode{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(&agent{client: mgr.GetClient(), host: host, interval: interval})
}

// Reconcile takes one step, and says when the next is due.
func (a *agent) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	node := &api.HostNode{}
	err := a.client.Get(ctx, request.NamespacedName, node)
	if apierrors.IsNotFound(err) {
		return reconcile.Result{}, nil
	}
	if err == nil {
		err = a.step(ctx, node)
	}
	wait := a.interval
	switch phase := node.Status.Phase; {
	case err != nil && !apierrors.IsConflict(err) && ctx.Err() == nil:
		log.FromContext(ctx).Error(err, "the step will be repeated")
		wait = 5 * soon
	case err != nil || phase == api.Moving || phase == api.Preparing:
		wait = soon
	case time.Now().Before(a.attempt.retry):
		wait = time.Until(a.attempt.retry)
	}
	return reconcile.Result{RequeueAfter: min(wait, a.interval)}, nil
}

// step looks at the host, does what is due, and looks again.
func (a *agent) step(ctx context.Context, node *api.HostNode) error {
	if order := (orderID{node.UID, node.Generation}); a.order != order {
		a.order, a.attempt = order, attempt{}
	}
	look := func() (*status, api.HostNodeStatus, work) {
		s, err := readStatus(ctx, a.host)
		report, due := assess(node, s, err, a.attempt, a.host.Reboots())
		return s, report, due
	}
	s, report, due := look()
	if due == nothing || time.Now().Before(a.attempt.retry) {
		return a.write(ctx, node, report, false)
	}
	moves := due == move
	if moves {
		report.Tries++
		report.Retrying = report.Phase == api.Failed
	}
	// This write fails if the order has changed or the API server is away, and then nothing is begun.
	if err := a.write(ctx, node, report, true); err != nil {
		return err
	}
	next, err := perform(ctx, a.host, due, node.Spec, s)
	if err != nil {
		next = attempt{failure: err, backoff: min(2*a.attempt.backoff+soon, time.Minute)}
		next.retry = time.Now().Add(next.backoff)
	}
	// A move that the applier has ended by itself cannot have restarted the host.
	if moves && errors.As(err, new(*failure)) {
		node.Status.Tries--
	}
	a.attempt = next
	_, report, _ = look()
	a.attempt.prepared, a.attempt.isBooted = false, false
	return a.write(ctx, node, report, moves)
}

func (a *agent) write(ctx context.Context, node *api.HostNode, report api.HostNodeStatus, always bool) error {
	old := node.Status
	if report == old && !always {
		return nil
	}
	node.Status = report
	if err := a.client.Status().Update(ctx, node); err != nil {
		return err
	}
	if old.Phase != report.Phase || old.Reason != report.Reason {
		log.FromContext(ctx).Info(string(report.Phase), "step", node.Spec.Step, "reason", report.Reason, "message", report.Message)
	}
	return nil
}
