package ostree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/kargs"
)

// Boot is the health check of an ostree host, with its consequences.
type Boot struct {
	Host *Host
	// Check gives Systemd, and may give times. Run fills in the rest.
	Check  health.Check
	Record func(systemd.Event)
	Reboot func(context.Context) error
}

// Run checks the booted deployment. If an update of ours fails its first check, it rolls back and reboots.
func (b Boot) Run(ctx context.Context) (*backend.Deployment, error) {
	h := b.Host
	// The tool is asked only afterwards, since rpm-ostree needs the bus.
	cause := b.check(ctx)
	if errors.Is(cause, health.ErrInterrupted) {
		return nil, cause
	}
	var booted *backend.Deployment
	var fallsBack bool
	err := h.change(ctx, func(s *state) (err error) {
		booted = s.describe(s.Booted)
		if cause == nil {
			cause = h.checkArguments(s)
		}
		if cause == nil {
			err = h.pass(ctx, s)
			b.record(systemd.Healthy, booted, "is healthy")
		} else {
			b.record(systemd.Failed, booted, "failed its health check: "+cause.Error())
			fallsBack, err = h.fail(ctx, s, cause)
		}
		if failed := s.find(s.Failed); failed != nil && s.Failed != booted.Digest {
			b.record(systemd.RolledBack, failed.describe(), "was rolled back: "+failed.Cause)
		}
		return err
	})
	if cause == nil {
		return booted, err
	}
	failure := fmt.Errorf("the booted deployment failed its health check: %w", cause)
	if !fallsBack {
		return booted, errors.Join(failure, cmp.Or(err, errors.New("the host stays up, since this is no trial boot with a deployment to fall back to")))
	}
	h.Log.Infof("%v; rebooting to fall back", failure)
	return booted, errors.Join(failure, b.Reboot(ctx))
}

func (b Boot) record(kind systemd.Kind, d *backend.Deployment, what string) {
	b.Record(systemd.Event{Kind: kind, Message: d.Digest + " " + what, Deployment: d.Number, Image: d.Image, Digest: d.Digest})
}

func (b Boot) check(ctx context.Context) error {
	h, check := b.Host, b.Check
	check.Programs, check.Log = filepath.Join(h.Top, health.ProgramDir), h.Log
	check.ReadDeadline(adopt.CommandLine(h.Top))
	if err := h.awaitAdoption(ctx, cmp.Or(check.Deadline, health.DefaultDeadline)); err != nil {
		return err
	}
	var err error
	image := adopt.Image(h.Top)
	if previous, found := adopt.Previous(h.Top); found {
		check.Changes, err = health.Changed(previous, image)
	} else {
		check.Changes, err = health.Configured(image)
	}
	if err != nil {
		return err
	}
	return check.Run(ctx)
}

// checkArguments fails an update only if its staging was cut off. Otherwise a person may have removed the argument.
func (h *Host) checkArguments(s *state) error {
	contents, err := adopt.Image(h.Top).Contents()
	if err != nil {
		return err
	}
	inForce := adopt.CommandLine(h.Top)
	missing := kargs.Join(slices.DeleteFunc(contents.Summary.KernelArguments, func(arg string) bool { return slices.Contains(inForce, arg) }))
	switch {
	case missing == "":
	case h.onTrial(s) && s.Update.Begun:
		return fmt.Errorf("its staging was cut off before it had the kernel arguments %s", missing)
	default:
		h.Log.Warnf("the host was booted without the image's kernel arguments %s", missing)
	}
	return nil
}

// onTrial reports whether the booted deployment is an update of ours that has had no verdict.
func (h *Host) onTrial(s *state) bool {
	u := s.Update
	return u != nil && !u.Renew && s.holds(s.Booted, u.To) && !adopt.UnderMCO(h.Top)
}

func (h *Host) pass(ctx context.Context, s *state) error {
	booted := s.remember(s.imageOf(s.Booted))
	booted.Healthy, booted.Cause, booted.Refused = true, "", false
	if h.onTrial(s) {
		s.Update, s.Failed = nil, ""
	}
	if err := h.save(s.history); err != nil {
		return fmt.Errorf("the booted deployment is healthy, but that cannot be recorded: %w", err)
	}
	// After a choice in the loader's menu, the image that did not boot is still the default.
	if s.Pending() == s.Rollback && s.Rollback != nil && s.fallback() == nil && !adopt.UnderMCO(h.Top) {
		return tool.Stay(ctx, s.tool, s.State)
	}
	return nil
}

// fail records the cause, and reports whether a reboot falls back. A trial ends
// with its first verdict, so a loader that ignores the new order causes no loop.
func (h *Host) fail(ctx context.Context, s *state, cause error) (fallsBack bool, err error) {
	booted := s.remember(s.imageOf(s.Booted))
	booted.Cause = cause.Error()
	if !h.onTrial(s) {
		return false, h.save(s.history)
	}
	if fallsBack = s.fallback() != nil; fallsBack {
		// This comes first: were it cut off, the next boot would be a trial again.
		if err := s.queueRollback(ctx); err != nil {
			h.saveIfPossible(s.history)
			return false, fmt.Errorf("cannot fall back: %w", err)
		}
	}
	booted.Refused, s.Update, s.Failed = !s.Update.Begun, nil, booted.Digest
	h.saveIfPossible(s.history)
	return fallsBack, nil
}
