// Package native moves a native host from one image to the next. No command
// undoes anything: each works out its next step from what is on disk, under a
// lock, so one that was cut off finishes when it is repeated.
package native

import (
	"context"

	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/notice"
)

// Host is a native host. The program must have called store.Init.
type Host struct {
	Root *sysroot.Root
	Log  *notice.Log
	// Programs finds what to stack on an image that has no applier.
	Programs func() (hostfiles.Programs, error)
}

func (h *Host) store() *store.Store { return store.New(h.Root) }

// change runs do under the lock, on the state as it is once the lock is held.
func (h *Host) change(ctx context.Context, do func(*state) error) error {
	if _, err := h.settings(); err != nil {
		return err
	}
	unlock, err := h.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := h.load()
	if err != nil {
		return err
	}
	return do(s)
}

// evenIfFull runs a step that must work on a full disk. If it has to, it gives
// up the reserve and runs the step again.
func (h *Host) evenIfFull(step func() error) error {
	err := step()
	if errdefs.KindOf(err) != errdefs.NoSpace || h.Root.FreeReserve() != nil {
		return err
	}
	return step()
}
