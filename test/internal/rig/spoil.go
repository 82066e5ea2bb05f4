package rig

import (
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"sync"
)

// Fault answers a request for a blob, whose true bytes it is given.
type Fault func(w http.ResponseWriter, r *http.Request, blob []byte)

// Refuse answers with an HTTP status.
func Refuse(status int) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ []byte) {
		w.Header().Set("Retry-After", "1")
		http.Error(w, http.StatusText(status), status)
	}
}

// Halfway sends half of the blob, calls then, and sends the rest.
func Halfway(then func(r *http.Request)) Fault {
	return func(w http.ResponseWriter, r *http.Request, blob []byte) {
		w.Header().Set("Content-Length", strconv.Itoa(len(blob)))
		_, _ = w.Write(blob[:len(blob)/2])
		_ = http.NewResponseController(w).Flush()
		then(r)
		_, _ = w.Write(blob[len(blob)/2:])
	}
}

// Drop closes the connection in the middle of the blob.
func Drop() Fault { return Halfway(func(*http.Request) { panic(http.ErrAbortHandler) }) }

// WrongBytes changes one bit of the blob.
func WrongBytes(w http.ResponseWriter, _ *http.Request, blob []byte) {
	blob[len(blob)/2] ^= 1
	_, _ = w.Write(blob)
}

// Spoiler counts a registry's downloads, and spoils those of one blob.
type Spoiler struct {
	mu     sync.Mutex
	digest string
	fault  Fault
	times  int
	counts map[string]int
}

// Spoil sets the fault of a blob's next downloads, and starts the counts anew.
func (s *Spoiler) Spoil(digest string, times int, fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.digest, s.times, s.fault, s.counts = digest, times, fault, map[string]int{}
}

// Downloads returns how often a blob was asked for since Spoil.
func (s *Spoiler) Downloads(digest string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[digest]
}

func (s *Spoiler) faultFor(r *http.Request) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	digest := path.Base(r.URL.Path)
	if r.Method != http.MethodGet || s.counts == nil {
		return nil
	}
	if s.counts[digest]++; digest != s.digest || s.counts[digest] > s.times {
		return nil
	}
	return s.fault
}

// Wrap is for testkit.Registry.
func (s *Spoiler) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fault := s.faultFor(r)
		if fault == nil {
			next.ServeHTTP(w, r)
			return
		}
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, r)
		fault(w, r, answer.Body.Bytes())
	})
}
