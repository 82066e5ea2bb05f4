package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/operator/internal/api"
	"github.com/hostlayer/hostlayer/operator/internal/rollout"
)

// resolve returns a pool with its target. That is stored before any node hears of it, so a tag is resolved once.
// No agent is asked, since it would then choose the image of other nodes.
func (c *controller) resolve(ctx context.Context, pool *api.HostPool) (rollout.Pool, error) {
	p := rollout.Pool{Name: pool.Name, Paused: pool.Spec.Paused, MaxUnavailable: *intstr.ValueOrDefault(pool.Spec.MaxUnavailable, intstr.FromInt32(1))}
	if url := pool.Spec.OSImageURL; pool.Status.ResolvedFrom != url {
		target, err := c.resolver.poll(ctx, url)
		if err != nil {
			p.Problem = "osImageURL: " + err.Error()
		}
		if target == (api.Target{}) {
			return p, nil
		}
		pool.Status.ResolvedFrom, pool.Status.Target = url, target
		if err := c.client.Status().Update(ctx, pool); err != nil {
			return p, err
		}
		c.events.Eventf(pool, nil, corev1.EventTypeNormal, "Resolved", "Resolve", "the pool's image is %s", target.Image)
	}
	p.Target = pool.Status.Target
	return p, nil
}

// resolver asks registries in the background, so that a slow one holds up no other pool.
type resolver struct {
	opts    registry.Options
	lookups map[string]*lookup
}

type lookup struct {
	// answers is nil unless a request is under way.
	answers chan answer
	last    answer
	again   time.Time
	wait    time.Duration
}

type answer struct {
	target api.Target
	err    error
}

// poll returns the last answer, which is empty before the first.
func (r *resolver) poll(ctx context.Context, url string) (api.Target, error) {
	ref, err := registry.Parse(url)
	if err != nil {
		return api.Target{}, err
	}
	if ref.Digest != "" {
		return api.Target{Image: ref.String(), Digest: ref.Digest.String()}, nil
	}
	l := cmp.Or(r.lookups[url], &lookup{})
	r.lookups[url] = l
	select {
	case l.last = <-l.answers:
		l.wait = min(2*l.wait+recheck, time.Minute)
		l.answers, l.again = nil, time.Now().Add(l.wait)
	default:
	}
	if l.answers == nil && l.last.target == (api.Target{}) && time.Now().After(l.again) {
		answers := make(chan answer, 1)
		l.answers = answers
		go func() { answers <- r.ask(ctx, ref) }()
	}
	return l.last.target, l.last.err
}

func (r *resolver) ask(ctx context.Context, ref registry.Ref) answer {
	opts := r.opts
	opts.AnyPlatform, opts.Attempts = true, 1
	img, err := registry.Open(ctx, ref, opts)
	if err != nil {
		return answer{err: fmt.Errorf("%w; if only the nodes can reach the image, end its name with @DIGEST", err)}
	}
	defer func() { _ = img.Close() }()
	digest := cmp.Or(img.IndexDigest, img.Digest)
	return answer{target: api.Target{Image: ref.Pinned(digest), Digest: digest.String()}}
}

// keep forgets the answers that no pool waits for, since a tag may move before it is named again.
func (r *resolver) keep(pools []api.HostPool) {
	maps.DeleteFunc(r.lookups, func(url string, _ *lookup) bool {
		return !slices.ContainsFunc(pools, func(p api.HostPool) bool { return p.Spec.OSImageURL == url && p.Status.ResolvedFrom != url })
	})
}
