package controller

import (
	"context"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/hostlayer/hostlayer/operator/internal/api"
)

// report writes a pool's status if it has changed, and an Event for each new reason of a condition that holds.
func (c *controller) report(ctx context.Context, pool *api.HostPool, decided api.HostPoolStatus) error {
	old, next := pool.Status, decided
	next.ObservedGeneration, next.ResolvedFrom, next.Target = pool.Generation, old.ResolvedFrom, old.Target
	next.Conditions = slices.Clone(old.Conditions)
	for _, condition := range decided.Conditions {
		condition.ObservedGeneration = pool.Generation
		meta.SetStatusCondition(&next.Conditions, condition)
	}
	if reflect.DeepEqual(old, next) {
		return nil
	}
	pool.Status = next
	if err := c.client.Status().Update(ctx, pool); err != nil {
		return err
	}
	for _, condition := range decided.Conditions {
		before := meta.FindStatusCondition(old.Conditions, condition.Type)
		if condition.Status != metav1.ConditionTrue || before != nil && before.Reason == condition.Reason {
			continue
		}
		kind := corev1.EventTypeNormal
		if condition.Type == api.ConditionDegraded || condition.Reason == "DrainBlocked" {
			kind = corev1.EventTypeWarning
		}
		log.FromContext(ctx).Info(condition.Message, "pool", pool.Name, "reason", condition.Reason)
		c.events.Eventf(pool, nil, kind, condition.Reason, "Rollout", "%s", condition.Message)
	}
	return nil
}

var (
	// lastPass holds the pools as the last pass left them.
	lastPass       atomic.Pointer[map[string]api.HostPoolStatus]
	nodesGauge     = prometheus.NewDesc("hostlayer_pool_nodes", "Nodes of a pool: all, updated, degraded and unavailable.", []string{"pool", "state"}, nil)
	conditionGauge = prometheus.NewDesc("hostlayer_pool_condition", "1 if the condition holds, and 0 if not.", []string{"pool", "condition", "reason"}, nil)
)

func export(pools map[string]api.HostPoolStatus) { lastPass.Store(&pools) }

func init() { metrics.Registry.MustRegister(collector{}) }

type collector struct{}

func (collector) Describe(out chan<- *prometheus.Desc) {
	out <- nodesGauge
	out <- conditionGauge
}

func (collector) Collect(out chan<- prometheus.Metric) {
	pools := lastPass.Load()
	if pools == nil {
		return
	}
	for name, s := range *pools {
		for state, count := range map[string]int32{"all": s.MachineCount, "updated": s.UpdatedMachineCount, "degraded": s.DegradedMachineCount, "unavailable": s.UnavailableMachineCount} {
			out <- prometheus.MustNewConstMetric(nodesGauge, prometheus.GaugeValue, float64(count), name, state)
		}
		for _, c := range s.Conditions {
			var value float64
			if c.Status == metav1.ConditionTrue {
				value = 1
			}
			out <- prometheus.MustNewConstMetric(conditionGauge, prometheus.GaugeValue, value, name, c.Type, c.Reason)
		}
	}
}
