package ostree

import (
	"context"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
)

// Status only reads, and takes no lock of ours.
func (h *Host) Status() (*backend.Status, error) {
	s, err := h.load(context.Background())
	if err != nil {
		return nil, err
	}
	status := &backend.Status{State: backend.Done, Booted: s.describe(s.Booted), Staged: s.describe(s.Pending()), Rollback: s.describe(s.fallback())}
	if status.Staged == nil && h.renewing(s) {
		status.Staged = status.Booted
	}
	if status.Staged != nil {
		status.Raise(backend.Working, backend.ReasonStaged, "deployment %d is staged and starts at the next boot", status.Staged.Number)
	}
	if failed := s.find(s.Failed); failed != nil && !s.holds(s.Booted, s.Failed) {
		status.Failed = failed.describe()
		status.Failed.Cause = failed.Cause
		// An update that came after the failure is the answer to it.
		if s.Update == nil || s.Update.Begun {
			status.Raise(backend.Degraded, backend.ReasonRolledBack, "%s failed to boot and was rolled back: %s; apply a mended image, or the booted one to stay on it", failed.Digest, failed.Cause)
		}
	}
	if cause := s.imageOf(s.Booted).Cause; cause != "" && status.State != backend.Degraded {
		status.Raise(backend.Degraded, backend.ReasonUnhealthy, "the booted deployment failed its health check: %s; `hostlayer-applier health` checks again", cause)
	}
	status.RaiseDrift(h.findDrift())
	return status, nil
}
