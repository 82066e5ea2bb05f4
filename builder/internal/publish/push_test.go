package publish

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestAPushSendsOnlyWhatIsMissing(t *testing.T) {
	var server testkit.Repositories
	host := testkit.Registry(t, server.Wrap)
	base := build(t, newBase(t), host+"/base:1").Release().Contents[0].Digest.String()
	server.Take()

	build(t, host+"/base:1", host+"/os:tag", "one", "two")
	seen := server.Take()
	if !slices.Contains(seen, "mount "+base) || slices.Contains(seen, "upload "+base) || slices.Contains(seen, "GET "+base) {
		t.Errorf("the base layer was not just mounted: %q", seen)
	}
	if seen[len(seen)-1] != "PUT tag" {
		t.Errorf("the tag did not move last: %q", seen)
	}

	img := build(t, host+"/base:1", host+"/os:tag", "edited", "two")
	seen = server.Take()
	for i, layer := range img.Release().Contents[:4] {
		touched := slices.ContainsFunc(seen, func(event string) bool { return strings.HasSuffix(event, layer.Digest.String()) })
		if touched != (i == 1) {
			t.Errorf("layer %d: touched is %v: %q", i, touched, seen)
		}
	}
	verified(t, host+"/os:tag")
}

func TestPushFaults(t *testing.T) {
	faults := map[string]http.HandlerFunc{
		"503":  func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"drop": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"429": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
		},
		"stall": func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		},
	}
	for name, fault := range faults {
		for step, prefix := range map[string]string{"ping": "GET /v2/ ", "blob": "PATCH ", "manifest": "PUT /v2/os/manifests/"} {
			t.Run(name+" in "+step, func(t *testing.T) {
				t.Parallel()
				var left atomic.Int32
				to := testkit.Registry(t, func(next http.Handler) http.Handler {
					return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						if strings.HasPrefix(r.Method+" "+r.URL.Path+" ", prefix) && left.Add(-1) >= 0 {
							fault(w, r)
						} else {
							next.ServeHTTP(w, r)
						}
					})
				}) + "/os:tag"
				base, opts := newBase(t), options(t)
				old := build(t, base, to, "old")
				img := assemble(t, open(t, base), "new")
				if name == "stall" {
					opts.Stall = 400 * time.Millisecond
				}

				left.Store(1000)
				opts.Attempts = 2
				if err := Push(t.Context(), img.Release(), parse(t, to), opts); !errors.As(err, new(*registry.TryLaterError)) {
					t.Fatalf("a lasting fault: %v", err)
				}
				left.Store(0)
				if got := verified(t, to).Digest; got != old.Digest {
					t.Fatalf("a failed push moved the tag to %s", got)
				}

				left.Store(2)
				opts.Attempts = 5
				testkit.Must(t, Push(t.Context(), img.Release(), parse(t, to), opts))
				if got := verified(t, to).Digest; got != img.Digest {
					t.Fatalf("the tag is %s, want %s", got, img.Digest)
				}
			})
		}
	}
}

func TestBlobsAreUploadedSideBySide(t *testing.T) {
	var uploads atomic.Int32
	three := make(chan struct{})
	host := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				if uploads.Add(1) == 3 {
					close(three)
				}
				select {
				case <-three:
				case <-r.Context().Done():
				}
			}
			next.ServeHTTP(w, r)
		})
	})
	opts := options(t)
	opts.Attempts = 1
	testkit.Must(t, Push(t.Context(), assemble(t, open(t, newBase(t)), "one", "two").Release(), parse(t, host+"/os:1"), opts))
	verified(t, host+"/os:1")
}
