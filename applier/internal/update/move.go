package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/disruption"
)

// Way is how a host gets to its staged deployment.
type Way struct {
	Action  disruption.Action `json:"action"`
	Steps   []disruption.Step `json:"steps"`
	Reasons []string          `json:"reasons"`
	// Drain is true if a rule asks that the node be drained first.
	Drain bool `json:"drain"`
	// Switched is true once the host runs the deployment. Otherwise Action is still to come.
	Switched bool `json:"switched"`
}

func wayOf(plan disruption.Plan) *Way {
	return &Way{Action: plan.Action, Drain: plan.Drain, Steps: append([]disruption.Step{}, plan.Steps...), Reasons: append([]string{}, plan.Reasons...)}
}

func rebooting(reason string) *Way {
	return wayOf(disruption.Plan{Action: disruption.Reboot, Reasons: []string{reason}})
}

// switchLimit says which live switches a caller allows.
type switchLimit int

const (
	anyWay switchLimit = iota
	// noDrain leaves to kured, or to the operator, a switch for which a rule asks that the node be drained.
	noDrain
	// noChange allows only a switch between images that have the same files.
	noChange
)

// predict returns the way to an image whose layers are all on the host, and nil for any other.
func (s *session) predict(ctx context.Context, img *backend.Candidate) *Way {
	switcher, ok := s.Backend.(backend.Switcher)
	if !ok || s.state.Booted == nil || s.state.Booted.Holds(img.Describe()) {
		return nil
	}
	difference, err := switcher.CompareImage(ctx, img)
	if err != nil {
		return rebooting(fmt.Sprintf("the two images cannot be compared: %v", err))
	} else if difference == nil {
		return nil
	}
	return wayOf(s.plan(difference))
}

func (s *session) plan(difference *backend.Difference) disruption.Plan {
	return chooseWay(s.state, difference.Plan(), difference, func() bool { return checkDrift(s.drift()) != nil })
}

// move goes live to the staged deployment if it can, and else says what that
// takes. It returns nil where the host runs target already.
func (s *session) move(ctx context.Context, target *backend.Deployment, allowed switchLimit) (*Way, error) {
	switcher, canSwitch := s.Backend.(backend.Switcher)
	if canSwitch {
		if err := s.awaitVerdict(ctx); err != nil {
			return nil, err
		}
	}
	if err := s.refresh(ctx); err != nil {
		return nil, err
	}
	switch state := s.state; {
	case state.Booted == nil:
		return nil, nil
	case !cmp.Or(state.Staged, state.Booted).Holds(target):
		return nil, fmt.Errorf("another command has replaced %s as the next to boot: apply it again", target.Digest)
	case state.Staged == nil && !state.Interrupted:
		return nil, nil
	case !canSwitch:
		return rebooting("bootc and rpm-ostree hosts change images at a boot"), nil
	}
	difference, err := switcher.Compare(ctx)
	if err != nil {
		return rebooting(fmt.Sprintf("the two images cannot be compared: %v", err)), nil
	}
	plan := s.plan(difference)
	way := wayOf(plan)
	switch {
	case allowed == noChange && plan.Action != disruption.None:
		return nil, nil
	case plan.Drain && allowed == noDrain:
		way.Reasons = append(way.Reasons, "the policy asks that the node be drained")
		return way, nil
	case plan.Drain:
		s.Log.Warnf("the policy asks that the node be drained, which hostlayer does not do")
	}
	if plan.Action != disruption.None && plan.Action != disruption.Live || difference.Unmounted {
		return way, nil
	}
	err = s.switchLive(ctx, switcher, difference, plan.Steps)
	way.Switched = err == nil
	s.noteVerdict(context.WithoutCancel(ctx))
	// Either way, nothing is left for kured to do.
	return way, errors.Join(err, s.withdrawRebootRequest())
}

// awaitVerdict returns once the health check of this boot has ended, since its
// verdict would otherwise go to the next deployment. The check needs the lock,
// so all that was read before the wait is read again.
func (s *session) awaitVerdict(ctx context.Context) error {
	for waited := false; s.Systemd != nil; waited = true {
		units, err := s.Systemd.Units(ctx)
		if err != nil || !units[health.Unit].Queued {
			if err == nil && waited {
				err = s.acquire(ctx, false)
			}
			return err
		}
		if !waited {
			s.Log.Infof("waiting for the health check of this boot")
			s.end()
		}
		if err := sleep(ctx, cmp.Or(s.Check.Interval, health.DefaultInterval)); err != nil {
			return err
		}
	}
	return nil
}

// switchLive puts the staged deployment's files under the running system, runs
// the steps and the health check, and goes back if any of that fails.
func (s *session) switchLive(ctx context.Context, switcher backend.Switcher, difference *backend.Difference, steps []disruption.Step) error {
	from, to := s.state.Booted.Describe(), s.state.Staged.Describe()
	units := &stepper{services: s.Systemd, changes: difference.Changes, log: s.Log}
	if err := units.note(ctx, steps); err != nil {
		return err
	}
	live, err := switcher.BeginSwitch(ctx, difference)
	if err != nil {
		return fmt.Errorf("%w\nthe running system is unchanged, and the image stays staged for the next boot", err)
	}
	s.closeBaseline(ctx)
	defer live.Close()
	// From here on there must be a verdict, even if a step ends the caller's connection.
	ctx = context.WithoutCancel(ctx)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	goBack := func(why error) error {
		s.Log.Infof("going back to deployment %d", from.Number)
		err := live.Back()
		if err == nil {
			err = units.back(ctx, steps)
		}
		if err == nil {
			err = live.End()
		}
		if err != nil {
			return fmt.Errorf("%w\ngoing back failed too, so reboot the host: %w", why, err)
		}
		return fmt.Errorf("%w\nthe host runs deployment %d again", why, from.Number)
	}

	if err := live.Forward(); err != nil {
		// That is no fault of the image.
		return goBack(fmt.Errorf("the live switch failed, and the image stays staged for the next boot: %w", err))
	}
	s.record(systemd.Switched, to, "switched to deployment %d without a reboot", to.Number)
	cause := units.forward(ctx, steps)
	if cause == nil && s.Systemd != nil {
		s.Log.Infof("checking the health of deployment %d", to.Number)
		_, cause = s.runCheck(ctx, units.touched)
	}
	switch {
	case cause == nil:
		s.record(systemd.Healthy, to, "deployment %d is healthy", to.Number)
		return errors.Join(s.Backend.MarkGood(ctx), live.End())
	case errors.Is(cause, health.ErrInterrupted) || units.shuttingDown(ctx):
		return fmt.Errorf("the host is shutting down, so deployment %d has its trial at the next boot", to.Number)
	}
	failure := fmt.Errorf("deployment %d failed its health check: %w", to.Number, cause)
	s.record(systemd.Failed, to, "%v", failure)
	if err := s.Backend.MarkBad(ctx, cause.Error(), true); err != nil {
		s.Log.Warnf("the failure cannot be recorded, so the next boot may try deployment %d again: %v", to.Number, err)
	}
	defer s.record(systemd.RolledBack, to, "deployment %d was rolled back: %v", to.Number, cause)
	s.noteUnreachable(to, cause)
	err = goBack(failure)
	s.settleUnreachable(s.askAgain(ctx))
	return err
}

// restart starts the soft reboot or the reboot that way still needs.
func (s *session) restart(ctx context.Context, way *Way) error {
	if way == nil || way.Switched {
		return nil
	}
	if s.Systemd == nil {
		s.Log.Infof("an offline host has nothing to restart: the image starts with its next boot or `mount`")
		return nil
	}
	// /run outlasts a soft reboot.
	if err := s.withdrawRebootRequest(); err != nil {
		return err
	}
	s.closeBaseline(ctx)
	// The shutdown's SIGTERM may overtake systemd's answer.
	ctx = context.WithoutCancel(ctx)
	var err error
	if switcher, ok := s.Backend.(backend.Switcher); ok && way.Action == disruption.SoftReboot {
		var undo func()
		if undo, err = switcher.PrepareSoftReboot(s.state.Staged.Describe()); err == nil {
			if err = s.Systemd.SoftReboot(ctx); err != nil {
				undo()
			}
		}
	} else {
		err = s.Systemd.Reboot(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w\nthe image stays staged: reboot the host", err)
	}
	return nil
}
