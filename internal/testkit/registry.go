package testkit

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
)

// Closing any httptest server closes the default transport's idle connections, which
// fails the request of a parallel test that is just taking one. So none is kept.
func init() { http.DefaultTransport.(*http.Transport).DisableKeepAlives = true }

// Registry serves a registry on loopback, in plain http, until the test ends.
// It returns host:port. Each wrap may watch or spoil the requests.
func Registry(t testing.TB, wrap ...func(http.Handler) http.Handler) string {
	t.Helper()
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	for _, outer := range wrap {
		handler = outer(handler)
	}
	server := httptest.NewUnstartedServer(handler)
	// Clients try TLS first, and the server would log each attempt.
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.Listener.Addr().String()
}

// Repositories gives the test registry, which shares its blobs among all
// repositories, a real one's separation and mounts. It logs the requests.
type Repositories struct {
	mu   sync.Mutex
	has  map[string]bool
	seen []string
}

// Wrap is an argument for Registry.
func (s *Repositories) Wrap(next http.Handler) http.Handler {
	s.has = map[string]bool{}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := s.note(r); status != 0 {
			w.WriteHeader(status)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *Repositories) note(r *http.Request) (status int) {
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

// Take returns the requests since the last call.
func (s *Repositories) Take() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := s.seen
	s.seen = nil
	return seen
}
