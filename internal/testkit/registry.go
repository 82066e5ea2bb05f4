package testkit

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
)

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
