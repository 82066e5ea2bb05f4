package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/containers/image/v5/docker"
)

// Watch cancels an attempt whose registry stays silent. A nil Watch never does.
type Watch struct {
	timer *time.Timer
	limit time.Duration
	// mu orders the timer's function with Pause.
	mu     sync.Mutex
	paused bool
}

// watch starts a Watch. The time for which a registry has asked to be left alone does not count.
func (o Options) watch(cancel context.CancelCauseFunc) *Watch {
	watchThrottle(o.Log)
	w := &Watch{limit: cmp.Or(o.Stall, time.Minute)}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(w.limit, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		switch asleep := time.Until(time.Unix(0, throttle.until.Load())); {
		case w.paused:
		case asleep > 0 && o.Impatient:
			cancel(docker.ErrTooManyRequests)
		case asleep > -w.limit:
			w.timer.Reset(asleep + w.limit)
		default:
			cancel(errStalled)
		}
	})
	return w
}

// Restart gives the registry its whole time again.
func (w *Watch) Restart() {
	if w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.paused = false
		w.timer.Reset(w.limit)
	}
}

// Pause stops the clock, for time that is spent on this side.
func (w *Watch) Pause() {
	if w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.paused = true
		w.timer.Stop()
	}
}

type finalError struct{ error }

// Final marks an attempt's error as none of the registry's doing: Retry hands it on as it is.
func Final(err error) error { return finalError{err} }

// Retry runs a request to ref's registry until it passes, fails for good, or has
// used up its attempts. The Watch is running when attempt starts. For a local
// ref there is one attempt, and no Watch.
func (o Options) Retry(ctx context.Context, ref Ref, attempt func(context.Context, *Watch) error) error {
	wait := cmp.Or(o.Backoff, time.Second)
	for try := 1; ; try++ {
		err := o.watched(ctx, ref, attempt)
		var final finalError
		switch {
		case errors.As(err, &final):
			return final.error
		case err == nil, ctx.Err() != nil, !ref.Remote():
			return err
		case !mayPass(err):
			return o.classify(ref, err)
		case try >= cmp.Or(o.Attempts, 5):
			return &TryLaterError{try, err}
		}
		// The jitter keeps a fleet from coming back in step.
		pause := wait + rand.N(wait/4+1)
		// The library neither obeys nor passes on the Retry-After of an upload. Together these pauses outlast a minute.
		if statusOf(err) == http.StatusTooManyRequests && !o.Impatient {
			pause = min(4*pause, time.Minute)
		}
		o.Log.Infof("%s: %v; trying again in %s", ref, err, pause.Round(time.Millisecond))
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
		wait = min(2*wait, time.Minute)
	}
}

func (o Options) watched(ctx context.Context, ref Ref, attempt func(context.Context, *Watch) error) error {
	if !ref.Remote() {
		return attempt(ctx, nil)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := o.watch(cancel)
	defer watch.Pause()
	err := attempt(ctx, watch)
	switch cause := context.Cause(ctx); {
	case err == nil, errors.As(err, new(finalError)):
	case errors.Is(cause, errStalled):
		return fmt.Errorf("%w for %s", errStalled, watch.limit)
	case errors.Is(cause, docker.ErrTooManyRequests):
		return cause
	}
	return err
}
