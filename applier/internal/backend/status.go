package backend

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
	// ReasonSwitching means that a live switch is under way.
	ReasonSwitching Reason = "Switching"
	// ReasonInterrupted means that a live switch was cut off, so the running system may be a mixture.
	ReasonInterrupted Reason = "Interrupted"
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
