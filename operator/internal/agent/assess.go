package agent

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/hostlayer/hostlayer/internal/settings"
	"github.com/hostlayer/hostlayer/operator/internal/api"
)

// work is what an order has left to do.
type work int

const (
	nothing work = iota
	preflight
	// stay calls off another image, or answers its failure.
	stay
	move
)

const (
	// maxTries bounds the moves that one order begins without arriving.
	maxTries         = 5
	reasonRestarting = "Restarting"
)

var errOwnTimer = &failure{"OwnTimer", "the host's upgrade timer would move it as well: remove " + settings.UpgradeFile + " from the host and its image, or take the node out of the pool"}

func (d *deployment) holds(digest string) bool {
	return d != nil && (d.Digest == digest || d.IndexDigest == digest)
}

// assess returns the report on a host whose status is s or cannot be read, and the work that is due. It is pure.
func assess(node *api.HostNode, s *status, unreadable error, last attempt, reboots bool) (api.HostNodeStatus, work) {
	order, old, target := node.Spec, node.Status, node.Spec.Target.Digest
	r := api.HostNodeStatus{ObservedGeneration: node.Generation, Digest: old.Digest, Index: old.Index}
	sameOrder := old.ObservedGeneration == node.Generation
	if sameOrder {
		r.Tries = old.Tries
	}
	in := func(phase api.Phase, due work) (api.HostNodeStatus, work) {
		r.Phase = phase
		return r, due
	}
	failed := func(err error, due work) (api.HostNodeStatus, work) {
		f := &failure{"AgentFailed", ""}
		errors.As(err, &f)
		r.Reason, r.Message = f.reason, api.Shorten(err.Error())
		return in(api.Failed, due)
	}
	// A retry keeps the phase, so that the pool stays halted until it has worked.
	begin := func(phase api.Phase, due work) (api.HostNodeStatus, work) {
		if last.failure != nil {
			return failed(last.failure, due)
		} else if sameOrder && old.Phase == api.Failed {
			return failed(&failure{old.Reason, old.Message}, due)
		}
		return in(phase, due)
	}

	if unreadable != nil {
		// A host that shuts down starts no command.
		if sameOrder && order.Step.Moves() && (old.Phase == api.Moving || old.Retrying) && !errors.Is(unreadable, errNoApplier) {
			r.Reason, r.Message = reasonRestarting, api.Shorten(unreadable.Error())
			return in(api.Moving, nothing)
		} else if target != "" {
			return failed(unreadable, nothing)
		}
		r, _ = failed(unreadable, nothing)
		return in(api.Idle, nothing)
	}
	r.State, r.Reason, r.Message, r.Digest = s.State, s.Reason, api.Shorten(s.Message), ""
	if s.Booted != nil {
		r.Digest = s.Booted.Digest
	}
	if last.isBooted {
		r.Index = target
	} else if r.Digest != old.Digest || r.Index != target {
		r.Index = ""
	}
	arrived, degraded := s.Booted.holds(target) || r.Index == target, s.State == api.StateDegraded

	switch {
	case s.Reason == "Checking" || s.Reason == "Switching":
		return in(api.Moving, nothing)
	case target == "":
		return in(api.Idle, nothing)
	case s.Booted == nil:
		return failed(&failure{"NotBooted", "the host has not booted an image yet: boot it, or run `hostlayer-applier mount`"}, nothing)
	case degraded && (s.Failed.holds(target) || arrived && s.Reason != "RolledBack"):
		return in(api.Failed, nothing)
	// The way back stays open from an image that has brought a timer.
	case s.Timer && (arrived || !s.Rollback.holds(target)):
		return failed(errOwnTimer, nothing)
	case arrived && !degraded && (s.Staged == nil || s.Staged.Digest == r.Digest):
		return in(api.Updated, nothing)
	case arrived && order.Step == api.Prepare:
		return begin(api.Preparing, stay)
	case arrived || order.Step == api.Watch:
		return in(api.Outdated, nothing)
	case !order.Step.Moves():
		// A preflight holds for as long as the host is as it was. Each new target begins with Watch.
		if last.prepared || old.Phase == api.Prepared && old.Digest == r.Digest && old.State == r.State && old.Reason == r.Reason {
			r.Live = last.prepared && last.live || !last.prepared && old.Live
			return in(api.Prepared, nothing)
		}
		return begin(api.Preparing, preflight)
	case last.prepared || order.Step == api.Switch && sameOrder && old.Phase == api.Prepared:
		return in(api.Prepared, nothing)
	// On a running host, a new agent cannot tell that the restart is still to come.
	case s.Staged != nil && (last.restarting || !reboots && sameOrder && old.Reason == reasonRestarting):
		r.Reason = reasonRestarting
		return in(api.Moving, nothing)
	case r.Tries >= maxTries:
		return failed(&failure{"DoesNotArrive", fmt.Sprintf("the host still runs %s after %d moves: see `hostlayer-applier history`, then pause and resume the pool to try again", r.Digest, r.Tries)}, nothing)
	}
	return begin(api.Moving, move)
}

// perform never passes a flag that would loosen the host's own checks of what it is to run.
func perform(ctx context.Context, host Host, due work, order api.HostNodeSpec, s *status) (done attempt, err error) {
	apply := func(flags ...string) (*applied, error) {
		result, err := run[applied](ctx, host, append(append([]string{"apply"}, flags...), "--", order.Target.Image)...)
		done.isBooted = err == nil && result.Digest == s.Booted.Digest && !s.Booted.holds(order.Target.Digest)
		return result, err
	}
	back := s.Rollback.holds(order.Target.Digest)
	var result *applied
	switch {
	case due == stay:
		_, err = apply()
	case due == preflight && back:
		// A rollback needs no space and no registry, and undoes drift. Only the policy can stand against it.
		result, err = apply("--dry-run", "--now", "--force")
		done.prepared, done.live = true, err == nil && result.live()
		if f := (*failure)(nil); errors.As(err, &f) && f.reason != reasonRefused {
			err = nil
		}
	case due == preflight:
		if s.CanDownload {
			_, err = apply("--download-only")
		}
		if err == nil {
			result, err = apply("--dry-run", "--now")
		}
		done.prepared, done.live = true, err == nil && result.live()
	case order.Step == api.Switch:
		result, err = apply("--live-only")
		done.prepared = err == nil && result.Way != nil && !result.Way.Switched
	case back && !s.firstRelease():
		args := []string{"rollback", "--now"}
		// All that bootc or rpm-ostree have deployed by themselves share the number 0.
		if s.Rollback.Number != 0 {
			args = append(args, "--to", strconv.Itoa(s.Rollback.Number))
		}
		_, err = run[applied](ctx, host, args...)
		done.restarting = true
	default:
		if back {
			_, err = run[applied](ctx, host, "rollback")
		}
		if err == nil {
			_, err = apply("--now")
		}
		done.restarting = true
	}
	return done, err
}
