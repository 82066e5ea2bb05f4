package registry_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// A fault answers a request whose right answer is body.
type fault func(w http.ResponseWriter, r *http.Request, body []byte)

func status(code int) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ []byte) {
		w.Header().Set("Retry-After", "0")
		http.Error(w, "not now", code)
	}
}

func sendHalf(w http.ResponseWriter, body []byte) {
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body[:len(body)/2])
	_ = http.NewResponseController(w).Flush()
}

var faults = map[string]fault{
	"429": status(http.StatusTooManyRequests),
	"503": status(http.StatusServiceUnavailable),
	"drop": func(w http.ResponseWriter, _ *http.Request, body []byte) {
		sendHalf(w, body)
		panic(http.ErrAbortHandler)
	},
	"stall": func(w http.ResponseWriter, r *http.Request, body []byte) {
		sendHalf(w, body)
		<-r.Context().Done()
	},
	"flipped bit": func(w http.ResponseWriter, _ *http.Request, body []byte) {
		body[len(body)/2] ^= 1
		_, _ = w.Write(body)
	},
	"too short": func(w http.ResponseWriter, _ *http.Request, body []byte) { _, _ = w.Write(body[:len(body)/2]) },
	"too long":  func(w http.ResponseWriter, _ *http.Request, body []byte) { _, _ = w.Write(append(body, "more"...)) },
}

// spoil applies f to the next `left` GET requests whose path holds part.
func spoil(part string, left *atomic.Int32, f fault) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet || !strings.Contains(r.URL.Path, part) || left.Add(-1) < 0 {
				next.ServeHTTP(w, r)
				return
			}
			right := httptest.NewRecorder()
			next.ServeHTTP(right, r)
			w.Header().Set("Content-Type", right.Header().Get("Content-Type"))
			f(w, r, right.Body.Bytes())
		})
	}
}

func TestFaultsAreRetriedWithinBounds(t *testing.T) {
	layer, tar := sample(t)
	for name, f := range faults {
		for target, part := range map[string]string{"manifest": "/manifests/", "config": "/blobs/", "layer": layer.Digest.String()} {
			t.Run(name+" in "+target, func(t *testing.T) {
				t.Parallel()
				var left atomic.Int32
				host := testkit.Registry(t, spoil(part, &left, f))
				ref := host + "/os@" + repo{t, host}.image("1", "amd64", ociGzip, layer.Blob, layer.DiffID).Digest.String()
				opts := options(t)
				if name == "stall" {
					opts.Stall, opts.Attempts = 500*time.Millisecond, 4
				}

				// The library itself takes five 429s before it gives up.
				left.Store(map[bool]int32{true: 7, false: 1}[name == "429"])
				got, err := pull(t, ref, opts)
				if err != nil || !bytes.Equal(got, tar) || left.Load() > 0 {
					t.Fatalf("a passing fault: %d of %d bytes, %d faults unused: %v", len(got), len(tar), left.Load(), err)
				}

				left.Store(1000)
				opts.Attempts = 2
				_, err = pull(t, ref, opts)
				if !errors.As(err, new(*registry.TryLaterError)) || errdefs.KindOf(err) != errdefs.Failure || left.Load() < 980 {
					t.Fatalf("a lasting fault, after %d requests: %v", 1000-left.Load(), err)
				}
			})
		}
	}
}

func TestWrongDiffIDFailsEvenUnread(t *testing.T) {
	layer, _ := sample(t)
	host := testkit.Registry(t)
	repo{t, host}.image("1", "amd64", ociGzip, layer.Blob, digest.FromString("another tar"))
	img, err := open(t, host+"/os:1", options(t))
	testkit.Must(t, err)
	calls := 0
	err = img.ReadLayer(t.Context(), 0, func(io.Reader) error { calls++; return nil })
	if !errors.Is(err, registry.ErrWrongBytes) || calls != 1 {
		t.Fatalf("after %d calls: %v", calls, err)
	}
}

func TestTheReadersOwnFaultIsNotRetried(t *testing.T) {
	layer, _ := sample(t)
	host := testkit.Registry(t)
	repo{t, host}.image("1", "amd64", ociGzip, layer.Blob, layer.DiffID)
	img, err := open(t, host+"/os:1", options(t))
	testkit.Must(t, err)
	for _, own := range []error{syscall.ENOSPC, io.ErrUnexpectedEOF} {
		calls := 0
		err = img.ReadLayer(t.Context(), 0, func(io.Reader) error { calls++; return own })
		if !errors.Is(err, own) || calls != 1 {
			t.Errorf("after %d calls: %v, want %v", calls, err, own)
		}
	}
}

// cutWriter drops the connection after some bytes.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; n < len(p) {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func TestADownloadResumesWhileThereIsProgress(t *testing.T) {
	t.Parallel()
	layer, tar := sample(t)
	const pieces = 12
	var requests atomic.Int32
	host := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet || !strings.Contains(r.URL.Path, layer.Digest.String()) {
				next.ServeHTTP(w, r)
				return
			}
			requests.Add(1)
			http.ServeContent(&cutWriter{w, len(layer.Blob)/pieces + 1}, r, "", time.Time{}, bytes.NewReader(layer.Blob))
		})
	})
	repo{t, host}.image("1", "amd64", ociGzip, layer.Blob, layer.DiffID)
	opts := options(t)
	opts.Attempts = 1
	if got, err := pull(t, host+"/os:1", opts); err != nil || !bytes.Equal(got, tar) || requests.Load() > pieces {
		t.Fatalf("%d of %d bytes in %d requests: %v", len(got), len(tar), requests.Load(), err)
	}
}
