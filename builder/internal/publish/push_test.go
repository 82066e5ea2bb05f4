package publish

import (
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// repositories gives the test registry, which shares its blobs among all
// repositories, a real one's separation and mounts. It logs the requests.
type repositories struct {
	mu   sync.Mutex
	has  map[string]bool
	seen []string
}

func (s *repositories) wrap(next http.Handler) http.Handler {
	s.has = map[string]bool{}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := s.note(r); status != 0 {
			w.WriteHeader(status)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *repositories) note(r *http.Request) (status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	repo, _, isBlob := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v2/"), "/blobs/")
	query, event := r.URL.Query(), r.Method+" "+path.Base(r.URL.Path)
	switch {
	case query.Has("mount") && s.has[query.Get("from")+query.Get("mount")]:
		s.has[repo+query.Get("mount")], event, status = true, "mount "+query.Get("mount"), http.StatusCreated
	case query.Has("digest"):
		s.has[repo+query.Get("digest")], event = true, "upload "+query.Get("digest")
	case isBlob && r.Method == http.MethodHead && !s.has[repo+path.Base(r.URL.Path)]:
		status = http.StatusNotFound
	}
	s.seen = append(s.seen, event)
	return status
}

// take returns the requests since the last call.
func (s *repositories) take() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := s.seen
	s.seen = nil
	return seen
}

func TestAPushSendsOnlyWhatIsMissing(t *testing.T) {
	var server repositories
	host := testkit.Registry(t, server.wrap)
	base := build(t, newBase(t), host+"/base:1").manifest.Layers[0].Digest.String()
	server.take()

	build(t, host+"/base:1", host+"/os:tag", "one", "two")
	seen := server.take()
	if !slices.Contains(seen, "mount "+base) || slices.Contains(seen, "upload "+base) || slices.Contains(seen, "GET "+base) {
		t.Errorf("the base layer was not just mounted: %q", seen)
	}
	if seen[len(seen)-1] != "PUT tag" {
		t.Errorf("the tag did not move last: %q", seen)
	}

	img := build(t, host+"/base:1", host+"/os:tag", "edited", "two")
	seen = server.take()
	for i, layer := range img.manifest.Layers {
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
				img := assemble(t, open(t, base), Provenance{}, "new")
				if name == "stall" {
					opts.Stall = 400 * time.Millisecond
				}

				left.Store(1000)
				opts.Attempts = 2
				if err := img.Push(t.Context(), parse(t, to), opts); !errors.As(err, new(*registry.TryLaterError)) {
					t.Fatalf("a lasting fault: %v", err)
				}
				left.Store(0)
				if got := verified(t, to).Digest; got != old.Digest {
					t.Fatalf("a failed push moved the tag to %s", got)
				}

				left.Store(2)
				opts.Attempts = 5
				testkit.Must(t, img.Push(t.Context(), parse(t, to), opts))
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
	testkit.Must(t, assemble(t, open(t, newBase(t)), Provenance{}, "one", "two").Push(t.Context(), parse(t, host+"/os:1"), opts))
	verified(t, host+"/os:1")
}
