package backend

import (
	"fmt"

	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// State is all that the engine's decisions rest on.
type State struct {
	// Each role may be nil. Staged is what the next boot starts in place of Booted.
	// Rollback has a Cause if it is known not to work.
	Booted, Staged, Rollback *Slot
	// Deployments holds all that the host has, the roles among them.
	Deployments []*Slot
	// Downloaded is an image whose layers wait for an apply, or nil.
	Downloaded *Deployment
	// RollbackQueued is true if Staged is Rollback.
	RollbackQueued bool
	// TriesArguments is true if Staged is the booted image with other kernel arguments of the host's own.
	TriesArguments bool
	// Failed is the last update, if that failed and the host has not been told to stay.
	Failed *Deployment
	// Superseded is true if another update was staged after Failed.
	Superseded bool
	// Banned holds the images that have failed by their own fault, the newest last.
	Banned []Deployment

	// Rejected holds the digests that a person has rolled back from, and Left those that
	// the host, or the tag that it follows, has moved on from. The engine sets them.
	Rejected, Left []string
	// Retry holds the numbers of the failed deployments whose image gets one more try. The engine sets it.
	Retry []int

	// Trial is true while Booted is an update that has not been kept.
	Trial bool
	// Checking is true until the health check of a running host has its verdict. The engine sets it.
	Checking bool
	// FixedOrder is true if the loader would start Booted again even if it were marked bad.
	FixedOrder bool
	// Defect says what Booted lacks, if it is on trial and its staging was cut off.
	Defect string
	// EntryLost is true if Booted has no boot entry.
	EntryLost bool
	// Switching is true during a live switch, and Interrupted after one that never ended.
	Switching, Interrupted bool
	// Updated is true if an update led to Booted before any first boot of ours was recorded.
	Updated bool

	// Damage is set by Repairer.Survey alone.
	Damage []Damage

	// NoBootloader is true for a host that was installed without one.
	NoBootloader bool
	// Outdated says why the host's tools cannot stage an image, or is nil.
	Outdated error
	// MCO is the file that shows the Machine Config Operator to be in charge, or "".
	MCO string
}

// Slot is a deployment in one of the roles.
type Slot struct {
	Deployment
	// Healthy is true once it has passed a health check. Failure says why its last one failed.
	Healthy bool
	Failure string
	// Applied is true for a deployment that an apply has staged, and CutOff if that did not finish.
	Applied, CutOff bool
	// Unfit is true for one that another program has staged as an apply would not.
	Unfit  bool
	Pinned bool
	// Reachable is true for another deployment than the booted one that QueueRollback can start.
	Reachable bool
}

// Holds reports whether s, which may be nil, has other's image.
func (s *Slot) Holds(other *Deployment) bool { return s != nil && s.Deployment.Holds(other) }

// Describe returns the deployment of s, or nil.
func (s *Slot) Describe() *Deployment {
	if s == nil {
		return nil
	}
	return &s.Deployment
}

// Deployment is an image on a host.
type Deployment struct {
	// Number counts the stagings. That of a deployment which never booted is given out again, and a
	// download has 0.
	Number int    `json:"number"`
	Image  string `json:"image"`
	// Digest is that of this platform's image. Follow a rollout by it, since a change to another platform
	// is no update.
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

func (d *Deployment) String() string {
	return fmt.Sprintf("deployment %d, %s (%s)", d.Number, textdiff.Line(d.Image), d.Digest)
}
