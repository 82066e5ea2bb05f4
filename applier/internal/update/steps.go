package update

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/layers"
)

// stepTime bounds a job whose unit has no timeout of its own.
const stepTime = 5 * time.Minute

// stepper runs a plan's steps, and runs them again on the way back.
type stepper struct {
	services Systemd
	changes  *disruption.Changes
	log      *notice.Log
	// ran holds whether each unit ran before the switch.
	ran map[string]bool
	// begun counts the steps that were started, and touched names their units.
	begun   int
	touched []string
}

func running(unit systemd.Unit) bool { return unit.Active != "inactive" && unit.Active != "failed" }

// note learns which units run. It also shows, before any change, that systemd answers.
func (s *stepper) note(ctx context.Context, steps []disruption.Step) error {
	s.ran = map[string]bool{}
	for _, step := range steps {
		if s.services != nil && step.Unit != "" {
			unit, err := s.services.Unit(ctx, step.Unit)
			if err != nil {
				return err
			}
			s.ran[step.Unit] = running(unit)
		}
	}
	return nil
}

func (s *stepper) forward(ctx context.Context, steps []disruption.Step) error {
	if s.services == nil {
		return nil
	}
	for _, step := range steps {
		s.begun++
		if err := s.take(ctx, step, s.act); err != nil {
			return err
		}
	}
	return nil
}

// back repeats the steps that were begun, now on the old files, and goes on past a failure.
func (s *stepper) back(ctx context.Context, steps []disruption.Step) error {
	var errs []error
	for _, step := range steps[:s.begun] {
		errs = append(errs, s.take(ctx, step, s.undo))
	}
	return errors.Join(errs...)
}

func (s *stepper) take(ctx context.Context, step disruption.Step, do func(context.Context, disruption.Step, systemd.Unit) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepTime)
	defer cancel()
	if step.Type == layers.StepDaemonReload {
		s.log.Infof("%s", step)
		return s.services.DaemonReload(ctx)
	}
	unit, err := s.services.Unit(ctx, step.Unit)
	if err != nil {
		return err
	}
	return do(ctx, step, unit)
}

func absent(unit systemd.Unit) bool { return unit.Load == "not-found" || unit.Load == "masked" }

func (s *stepper) act(ctx context.Context, step disruption.Step, unit systemd.Unit) error {
	changed := slices.ContainsFunc(s.changes.Units, func(c disruption.Change[layers.Unit]) bool { return c.Name == step.Unit })
	switch {
	case absent(unit) && changed:
		// The update removes or masks it.
		return s.stop(ctx, unit)
	case absent(unit) && step.Optional:
		s.log.Infof("skipping %s: this host has no such unit", step)
		return nil
	case absent(unit):
		return fmt.Errorf("the policy says to %s, which is %s: correct the rule's serviceName", step, unit.Load)
	case step.Type == layers.StepReload && !running(unit):
		s.log.Infof("skipping %s: it is not running", step)
		return nil
	}
	s.touched = append(s.touched, unit.Name)
	if step.Type == layers.StepReload {
		return s.reload(ctx, unit)
	}
	return s.restart(ctx, unit)
}

func (s *stepper) undo(ctx context.Context, step disruption.Step, unit systemd.Unit) error {
	switch ran := s.ran[step.Unit]; {
	case absent(unit):
		return s.stop(ctx, unit)
	case ran && step.Type == layers.StepReload && unit.Active == "active":
		return s.reload(ctx, unit)
	case ran:
		return s.restart(ctx, unit)
	case step.Type == layers.StepRestart:
		// A task that ran for the new files runs for the old. If it fails, it may have before.
		if err := s.restart(ctx, unit); err != nil {
			s.log.Warnf("%v", err)
		}
	}
	return nil
}

func (s *stepper) reload(ctx context.Context, unit systemd.Unit) error {
	s.log.Infof("reload %s", unit.Name)
	return s.services.Reload(ctx, unit.Name)
}

func (s *stepper) restart(ctx context.Context, unit systemd.Unit) error {
	s.log.Infof("restart %s", unit.Name)
	// A unit that the other files have crashed may have used up its starts.
	_ = s.services.ResetFailed(ctx, unit.Name)
	return s.services.Restart(ctx, unit.Name)
}

func (s *stepper) stop(ctx context.Context, unit systemd.Unit) error {
	// A unit that is gone would stay on the list of failed ones.
	defer func() { _ = s.services.ResetFailed(ctx, unit.Name) }()
	if !running(unit) {
		return nil
	}
	s.log.Infof("stop %s, which the image does not have", unit.Name)
	return s.services.Stop(ctx, unit.Name)
}

// shuttingDown reports whether a failed step may be the shutdown's doing.
func (s *stepper) shuttingDown(ctx context.Context) bool {
	target, err := s.services.Unit(ctx, "shutdown.target")
	return err == nil && (target.Queued || target.Active == "active")
}
