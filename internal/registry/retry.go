package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/containers/image/v5/docker"
	"github.com/docker/distribution/registry/api/errcode"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// ErrWrongBytes is in the chain of an error about bytes that do not match their digest.
var ErrWrongBytes = errors.New("wrong bytes")

// These mark the errors for which the command line has advice.
var (
	ErrOffline           = errors.New("the network is forbidden")
	ErrAuthFile          = errors.New("the auth file cannot be read")
	ErrCertDir           = errors.New("the folder of certificates cannot be read")
	ErrCredentialHelper  = errors.New("the credential helper failed")
	ErrUnauthorized      = errors.New("the registry wants a login")
	ErrLoginRefused      = errors.New("the registry refuses a stored login")
	ErrPlainHTTP         = errors.New("the registry speaks plain http")
	ErrCertificate       = errors.New("the registry's certificate is not trusted")
	ErrPlatformNotListed = errors.New("no index lists the platform")
	ErrUnsigned          = errors.New("the image has no signature")
	ErrOtherName         = errors.New("the image is signed under another name")
	ErrWrongKey          = errors.New("no trusted key signed the image")
)

var errStalled = errors.New("the registry stalled")

// TryLaterError is a fault of the registry or the network that outlasted the retries.
type TryLaterError struct {
	Attempts int
	Err      error
}

func (e *TryLaterError) Error() string {
	return fmt.Sprintf("%v; gave up after %d attempts: try again later", e.Err, e.Attempts)
}

func (e *TryLaterError) Unwrap() error { return e.Err }

// IsUnreachable reports whether err is about a registry as a whole: it is down,
// or it refuses the login.
func IsUnreachable(err error) bool {
	if errors.Is(err, ErrWrongBytes) {
		return false
	}
	status := statusOf(err)
	return errors.As(err, new(*TryLaterError)) || status == http.StatusUnauthorized || status == http.StatusForbidden
}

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

func mayPass(err error) bool {
	if errors.As(err, new(*TryLaterError)) {
		return false
	}
	for _, passing := range []error{ErrWrongBytes, errStalled, docker.ErrTooManyRequests, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(err, passing) {
			return true
		}
	}
	var (
		network *net.OpError
		timeout net.Error
	)
	if errors.As(err, &network) {
		// "remote error" is a TLS alert, such as a refused client certificate.
		return network.Op != "remote error"
	}
	if errors.As(err, &timeout) && timeout.Timeout() {
		return true
	}
	if status := statusOf(err); status != 0 {
		return status == http.StatusTooManyRequests || status == http.StatusRequestTimeout ||
			status >= http.StatusInternalServerError && status != http.StatusNotImplemented
	}
	// These have no exported type.
	text := err.Error()
	return strings.Contains(text, "http2: ") || strings.Contains(text, "stream error: ") || strings.Contains(text, "server closed idle connection")
}

// statusOf returns the HTTP status behind an error of the library, or 0.
func statusOf(err error) int {
	var (
		unexpected docker.UnexpectedHTTPStatusError
		coded      errcode.ErrorCoder
		several    sourceErrors
		status     int
	)
	switch {
	case err == nil:
		return 0
	case errors.As(err, &several):
		return statusOf(several.Unwrap())
	case errors.As(err, new(docker.ErrUnauthorizedForCredentials)):
		return http.StatusUnauthorized
	case errors.As(err, &unexpected):
		return unexpected.StatusCode
	case errors.As(err, &coded):
		// A code that the library does not know came with a 4xx, though it maps to 500.
		if coded.ErrorCode() == errcode.ErrorCodeUnknown {
			// Harbor and Red Hat's registry have codes of their own for a 404, and only the message is left.
			if e, ok := errors.AsType[errcode.Error](err); ok && strings.Contains(strings.ToLower(e.Message), "not found") {
				return http.StatusNotFound
			}
			return http.StatusBadRequest
		}
		return coded.ErrorCode().Descriptor().HTTPStatusCode
	}
	// A 4xx whose body is not JSON has an unexported type.
	if _, rest, ok := strings.Cut(err.Error(), "StatusCode: "); ok {
		_, _ = fmt.Sscanf(rest, "%d", &status)
	}
	return status
}

// classify marks the failures that a user can fix.
func (o Options) classify(ref Ref, err error) error {
	switch status, text := statusOf(err), err.Error(); {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		if file := o.loginFile(ref); file != "" {
			host, _, _ := strings.Cut(ref.Name, "/")
			return errdefs.Mark(ErrLoginRefused, fmt.Errorf("%w: %s refuses the login in %s", err, host, file))
		}
		return errdefs.Mark(ErrUnauthorized, err)
	case strings.Contains(text, "HTTP response to HTTPS client"):
		return errdefs.Mark(ErrPlainHTTP, err)
	case strings.Contains(text, http.StatusText(http.StatusProxyAuthRequired)):
		return fmt.Errorf("%w: put the proxy's login in HTTPS_PROXY, as http://USER:PASSWORD@HOST:PORT", err)
	case strings.Contains(text, "certificate has expired or is not yet valid"):
		return fmt.Errorf("%w: if this machine's clock is wrong, set it; if not, the server needs a new certificate", err)
	case strings.Contains(text, "x509: "):
		return errdefs.Mark(ErrCertificate, err)
	}
	return err
}
