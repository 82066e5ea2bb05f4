package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
)

// lockTime is how long a failed boot waits for a running apply, where the loader falls back by itself.
const lockTime = time.Minute

// CheckHealth checks the booted deployment, and keeps it or records the cause.
// It calls reboot only where the loader will then start another deployment.
func (e *Engine) CheckHealth(ctx context.Context, reboot func(context.Context) error) (*backend.Deployment, error) {
	paths := e.Backend.Paths()
	_ = os.Remove(paths.RunPath(host.HealthEndedFile))
	booted, err := e.judge(ctx, reboot)
	// Not deferred, since a panic must leave no mark.
	if err := paths.WriteRun(host.HealthEndedFile, ""); err != nil {
		e.Log.Warnf("%v", err)
	}
	return booted, err
}

// runCheck returns the cause of a failure. The units in touched count as changed.
func (e *Engine) runCheck(ctx context.Context, touched []string) (backend.Boot, error) {
	boot, cause := e.Backend.Boot(ctx)
	if cause != nil {
		return boot, cause
	}
	check := boot.Check
	check.Systemd, check.Log, check.Settle, check.Interval = e.Systemd, e.Log, e.Check.Settle, e.Check.Interval
	check.Changes = check.Changes.With(touched)
	return boot, check.Run(ctx)
}

func (e *Engine) judge(ctx context.Context, reboot func(context.Context) error) (*backend.Deployment, error) {
	boot, cause := e.runCheck(ctx, nil)
	if errors.Is(cause, health.ErrInterrupted) {
		return nil, cause
	}
	limited := ctx
	if cause != nil && boot.CountsTries {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, lockTime)
		defer cancel()
	}
	booted := cmp.Or(boot.Deployment, &backend.Deployment{})
	s, err := e.begin(limited, false)
	defer s.end()
	if err == nil {
		if s.state.Booted == nil || boot.Deployment != nil && boot.Deployment.Number != s.state.Booted.Number {
			return nil, fmt.Errorf("%w: the host has moved to another deployment", health.ErrInterrupted)
		}
		booted = s.state.Booted.Describe()
		if cause == nil && s.state.Defect != "" {
			cause = errors.New(s.state.Defect)
		}
	}
	if cause == nil {
		if err == nil {
			err = e.Backend.MarkGood(ctx)
		}
		if err == nil {
			e.record(systemd.Healthy, booted, "%s is healthy", name(booted))
			s.recordRollback(ctx)
			return booted, nil
		}
		if ctx.Err() != nil || !boot.CountsTries {
			return nil, fmt.Errorf("%s is healthy, but that cannot be recorded: %w", name(booted), err)
		}
		// An update that has lost the boot partition could never be replaced.
		cause = fmt.Errorf("its boot entry cannot be kept: %w", err)
	}

	failure := fmt.Errorf("%s failed its health check: %w", name(booted), cause)
	e.record(systemd.Failed, booted, "%v", failure)
	var back bool
	if s.state != nil {
		back = fallsBack(s.state)
		err = e.Backend.MarkBad(ctx, cause.Error(), back)
	} else if boot.SaveCause != nil {
		err = errors.Join(err, boot.SaveCause(cause.Error()))
	}
	if err != nil {
		e.Log.Warnf("cannot record the failure: %v", err)
		back = boot.CountsTries
	}
	if !back {
		s.recordRollback(ctx)
		return nil, fmt.Errorf("%w\nthe host stays up, since this is no trial boot with a deployment to fall back to", failure)
	}
	e.Log.Infof("%v; rebooting to fall back", failure)
	return nil, errors.Join(failure, reboot(ctx))
}

// recordRollback tells this boot's journal why the host is not on its last update.
func (s *session) recordRollback(ctx context.Context) {
	if s.refresh(ctx) == nil && s.state.Failed != nil {
		s.record(systemd.RolledBack, s.state.Failed, "deployment %d was rolled back: %s", s.state.Failed.Number, s.state.Failed.Cause)
	}
}

// name allows for a deployment that another program has made, which has no number.
func name(booted *backend.Deployment) string {
	if booted.Number == 0 {
		return "the booted deployment"
	}
	return fmt.Sprintf("deployment %d", booted.Number)
}
