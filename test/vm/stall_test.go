//go:build vm

package vm_test

import (
	"net/http"
	"sync/atomic"

	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// stall is a registry that can be absent, or stop half-way through one blob.
type stall struct {
	absent  atomic.Bool
	spoiler rig.Spoiler
}

func (s *stall) wrap(next http.Handler) http.Handler {
	next = s.spoiler.Wrap(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.absent.Load() {
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
}

// cutPowerAt kills the machine while it pulls a blob, which begin makes it do, and starts it again.
func (s *stall) cutPowerAt(m *machine, blob string, begin func()) {
	m.t.Helper()
	var reached atomic.Bool
	s.spoiler.Spoil(blob, 1, rig.Halfway(func(r *http.Request) {
		reached.Store(true)
		<-r.Context().Done()
	}))
	begin()
	m.until("the host is half-way through a layer", reached.Load)
	m.cutPower()
	m.powerOn()
}
