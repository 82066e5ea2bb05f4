package native

import (
	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
)

func (s *slot) describe() *backend.Deployment {
	if s == nil {
		return nil
	}
	return &backend.Deployment{Number: s.Number, Image: s.Image, Digest: s.Digest, IndexDigest: s.IndexDigest}
}

// Status only reads. It takes no lock and never opens the store.
func (h *Host) Status() (*backend.Status, error) {
	s, err := h.load()
	if err != nil {
		return nil, err
	}
	status := &backend.Status{State: backend.Done, Booted: s.booted.describe(), Staged: s.staged.describe(), Rollback: s.rollback.describe()}
	if s.staged != nil {
		status.Raise(backend.Working, backend.ReasonStaged, "deployment %d is staged and starts at the next boot", s.staged.Number)
	}
	if failed := s.failures.newest(func(f failure) bool { return !f.Settled }); failed != nil {
		status.Failed = &backend.Deployment{Number: failed.Number, Image: failed.Image, Digest: failed.Digest, Cause: failed.Cause}
		// An update that came after the failure is the answer to it.
		if s.nextNumber() == failed.Number+1 {
			status.Raise(backend.Degraded, backend.ReasonRolledBack, "%s failed to boot and was rolled back: %s; apply a mended image, or the booted one to stay on it", failed.Digest, failed.Cause)
		}
	}
	if s.booted == nil || h.raiseSwitch(status) {
		return status, nil
	}
	// Also after a rollback that left the host no better off, RolledBack says more.
	if cause := h.Root.Failure(s.booted.Number); cause != "" && status.State != backend.Degraded {
		status.Raise(backend.Degraded, backend.ReasonUnhealthy, "the booted deployment failed its health check: %s; `hostlayer-applier health` checks again", cause)
	}
	status.RaiseDrift(drift.Check(h.Root, s.booted.Deployment))
	return status, nil
}
