package deploy

import (
	"fmt"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
)

// State sums up a host.
type State string

// The states of a host.
const (
	Done     State = "Done"
	Working  State = "Working"
	Degraded State = "Degraded"
)

// Reason is a fixed word that says why a host is not Done.
type Reason string

// The reasons for a State.
const (
	ReasonStaged     Reason = "Staged"
	ReasonDrift      Reason = "Drift"
	ReasonRolledBack Reason = "RolledBack"
	// ReasonUnhealthy means that the booted deployment failed its last health check.
	ReasonUnhealthy Reason = "Unhealthy"
	// ReasonUnreadable means that the check for drift itself failed.
	ReasonUnreadable Reason = "Unreadable"
)

// Deployment is an image on a host.
type Deployment struct {
	Number int    `json:"number"`
	Image  string `json:"image"`
	Digest string `json:"digest"`
	// IndexDigest is that of the index from which the image was picked, if any.
	IndexDigest string `json:"indexDigest,omitempty"`
	// Cause says why a failed deployment did not boot.
	Cause string `json:"cause,omitempty"`
}

// Holds reports whether d, which may be nil, has other's image. Ostree's tools may know one by its index alone.
func (d *Deployment) Holds(other *Deployment) bool {
	return d != nil && (d.Digest == other.Digest || d.Digest == other.IndexDigest)
}

// Status is what `status` shows.
type Status struct {
	State    State       `json:"state"`
	Reason   Reason      `json:"reason"`
	Message  string      `json:"message"`
	Booted   *Deployment `json:"booted"`
	Staged   *Deployment `json:"staged"`
	Rollback *Deployment `json:"rollback"`
	Failed   *Deployment `json:"failed"`
}

func (s *slot) describe() *Deployment {
	if s == nil {
		return nil
	}
	return &Deployment{Number: s.Number, Image: s.Image, Digest: s.Digest, IndexDigest: s.IndexDigest}
}

// Status only reads. It takes no lock and never opens the store.
func (h *Host) Status() (*Status, error) {
	s, err := h.load()
	if err != nil {
		return nil, err
	}
	status := &Status{State: Done, Booted: s.booted.describe(), Staged: s.staged.describe(), Rollback: s.rollback.describe()}
	if s.staged != nil {
		status.Raise(Working, ReasonStaged, "deployment %d is staged and starts at the next boot", s.staged.Number)
	}
	if failed := s.failures.newest(func(f failure) bool { return !f.Settled }); failed != nil {
		status.Failed = &Deployment{Number: failed.Number, Image: failed.Image, Digest: failed.Digest, Cause: failed.Cause}
		// An update that came after the failure is the answer to it.
		if s.nextNumber() == failed.Number+1 {
			status.Raise(Degraded, ReasonRolledBack, "%s failed to boot and was rolled back: %s; apply a mended image, or the booted one to stay on it", failed.Digest, failed.Cause)
		}
	}
	if s.booted == nil || h.raiseSwitch(status) {
		return status, nil
	}
	// Also after a rollback that left the host no better off, RolledBack says more.
	if cause := h.Root.Failure(s.booted.Number); cause != "" && status.State != Degraded {
		status.Raise(Degraded, ReasonUnhealthy, "the booted deployment failed its health check: %s; `hostlayer-applier health` checks again", cause)
	}
	status.RaiseDrift(drift.Check(h.Root, s.booted.Deployment))
	return status, nil
}

// RaiseDrift adds the result of a check for drift.
func (s *Status) RaiseDrift(findings []drift.Finding, err error) {
	if err != nil {
		s.Raise(Degraded, ReasonUnreadable, "the check for drift failed: %v", err)
	} else if len(findings) > 0 {
		s.Raise(Degraded, ReasonDrift, "%s; `hostlayer-applier verify` shows how", summarize(findings))
	}
}

// Raise puts a graver finding before the others.
func (s *Status) Raise(state State, reason Reason, format string, args ...any) {
	s.State, s.Reason = state, reason
	s.Message = strings.TrimSuffix(fmt.Sprintf(format, args...)+". Also, "+s.Message, ". Also, ")
}
