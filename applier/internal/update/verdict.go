package update

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/settings"
)

// lockTime is how long a failed boot waits for a running apply, where the loader falls back by itself.
const lockTime = time.Minute

// checkingFile, in /run, is held while the check of a boot runs.
const checkingFile = "hostlayer/checking"

// CheckHealth checks the booted deployment, and keeps it or records the cause.
// It calls reboot only where the loader will then start another deployment.
func (e *Engine) CheckHealth(ctx context.Context, reboot func(context.Context) error) (*backend.Deployment, error) {
	paths := e.Backend.Paths()
	_ = os.Remove(paths.RunPath(host.HealthEndedFile))
	if release, err := paths.Hold(checkingFile); err == nil {
		defer release()
	}
	boot, cause := e.runCheck(ctx, nil)
	booted, err := boot.Deployment, cause
	if !errors.Is(cause, health.ErrInterrupted) {
		booted, err = e.judge(ctx, boot, cause, reboot)
	}
	// A check that panics, or cannot tell what runs, leaves the fallback to hostlayer-health-lost.service.
	if booted != nil {
		if err := paths.WriteRun(host.HealthEndedFile, ""); err != nil {
			e.Log.Warnf("%v", err)
		}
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
	// The check of the settings reports a file that cannot be used.
	exceptions, _ := e.exceptions()
	check.Ignore = exceptions.IgnoreUnits
	b, err := e.readBaseline()
	if err != nil {
		e.Log.Warnf("the check goes without the record of what worked before: %v", err)
	} else if b.isFor(boot.OnTrial) {
		// A soft reboot keeps /run, and from here on the units are the update's.
		_ = os.Remove(e.Backend.Paths().RunPath(baselineOpen))
		e.judgeBy(b, &check, exceptions)
	}
	// A program that fed the watchdog before will want it again.
	if boot.ResetFallsBack && !exceptions.NoWatchdog && (!b.isFor(boot.OnTrial) || !b.WatchdogInUse) {
		watchdog := &health.Watchdog{Top: e.Backend.Paths().Top, Set: e.Systemd.SetWatchdog, Log: e.Log}
		check.Tick = watchdog.Arm
		defer watchdog.Disarm(ctx)
	}
	return boot, check.Run(ctx)
}

func (e *Engine) exceptions() (settings.Health, error) {
	data, err := e.readFile(settings.HealthFile)
	if err != nil {
		return settings.Health{}, err
	}
	return settings.ParseHealth(data)
}

// judge draws the consequences of a check. cause is nil if it passed.
func (e *Engine) judge(ctx context.Context, boot backend.Boot, cause error, reboot func(context.Context) error) (*backend.Deployment, error) {
	booted, limited := boot.Deployment, ctx
	if cause != nil && boot.SaveCause != nil {
		// The lock may be long in coming.
		if err := boot.SaveCause(cause.Error()); err != nil {
			e.Log.Warnf("the cause cannot be recorded: %v", err)
		}
	}
	if cause != nil && boot.CountsTries {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, lockTime)
		defer cancel()
	}
	// This can take a minute, so it precedes the lock.
	outage := boot.OnTrial == nil && e.askAgain(ctx)
	s, err := e.begin(limited, "health", false)
	defer s.end()
	if err == nil {
		if s.state.Booted == nil || booted != nil && booted.Number != s.state.Booted.Number {
			return booted, fmt.Errorf("%w: the host has moved to another deployment", health.ErrInterrupted)
		}
		if booted = s.state.Booted.Describe(); boot.OnTrial == nil && ctx.Err() == nil {
			e.settleUnreachable(outage)
		}
		if e.noteUnreachable(booted, cause); cause == nil && s.state.Defect != "" {
			cause = errors.New(s.state.Defect)
		}
	}
	if cause == nil {
		if err == nil {
			err = e.Backend.MarkGood(ctx)
		}
		if err == nil {
			e.record(systemd.Healthy, booted, "%s is healthy", name(booted))
			s.noteVerdict(ctx)
			s.recordRollback(ctx)
			return booted, nil
		}
		if ctx.Err() != nil || !boot.CountsTries {
			return booted, fmt.Errorf("%s is healthy, but that cannot be recorded: %w", name(booted), err)
		}
		// An update that has lost the boot partition could never be replaced.
		cause = fmt.Errorf("its boot entry cannot be kept: %w", err)
		_ = boot.SaveCause(cause.Error())
	}

	failure := fmt.Errorf("%s failed its health check: %w", name(booted), cause)
	e.record(systemd.Failed, booted, "%v", failure)
	var back bool
	if s.state != nil {
		back = fallsBack(s.state)
		err = e.Backend.MarkBad(ctx, cause.Error(), back)
	}
	if err != nil {
		e.Log.Warnf("cannot mark the deployment bad: %v", err)
		back = boot.CountsTries
	}
	if !back {
		s.noteVerdict(ctx)
		s.recordRollback(ctx)
		return booted, fmt.Errorf("%w\nthe host stays up, since this is no trial boot with a deployment to fall back to", failure)
	}
	e.Log.Infof("%v; rebooting to fall back", failure)
	return booted, errors.Join(failure, reboot(ctx))
}

// recordRollback tells this boot's journal why the host is not on its last update.
func (s *session) recordRollback(ctx context.Context) {
	if s.refresh(ctx) == nil && s.state.Failed != nil {
		s.record(systemd.RolledBack, s.state.Failed, "deployment %d was rolled back: %s", s.state.Failed.Number, s.state.Failed.Cause)
	}
}

// name allows for a deployment that another program has made, which has no number.
func name(booted *backend.Deployment) string {
	if booted == nil || booted.Number == 0 {
		return "the booted deployment"
	}
	return fmt.Sprintf("deployment %d", booted.Number)
}
