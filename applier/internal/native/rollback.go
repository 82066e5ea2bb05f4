package native

import (
	"context"
	"errors"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
)

// Rollback stages the newest other deployment that booted healthy, in place of
// any update. Repeating it changes nothing. It works on a full disk.
func (h *Host) Rollback(ctx context.Context) (*backend.RollbackResult, error) {
	var result *backend.RollbackResult
	err := h.change(ctx, func(s *state) error {
		if s.rollback == nil || s.booted == nil {
			if s.staged != nil && s.booted != nil {
				return errors.New("no other deployment has booted healthy, so there is none to roll back to; to drop the staged update, apply the booted image")
			}
			return errors.New("no other deployment has booted healthy, so there is none to roll back to: apply the image that you want")
		}
		result = &backend.RollbackResult{Outcome: backend.Unchanged, Deployment: *s.rollback.describe(), LeftBehind: h.leftBehind(s)}
		if s.staged != s.rollback {
			result.Outcome = backend.Staged
			if err := h.clearDefault(s); err != nil {
				return err
			}
			if err := h.evenIfFull(func() error { return s.reissue(s.rollback, s.nextVersion()) }); err != nil {
				return err
			}
		}
		h.tidy(s, sweep{})
		return nil
	})
	return result, err
}

// leftBehind never fails: a host that needs a rollback may be in any state.
func (h *Host) leftBehind(s *state) []string {
	left, err := etcmerge.LeftBehind(h.Root, s.booted.Deployment, s.rollback.Deployment)
	if err != nil {
		h.Log.Warnf("cannot list the local changes in /etc: %v", err)
	}
	return append([]string{}, left...)
}
