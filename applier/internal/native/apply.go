package native

import (
	"context"
	"errors"
	"fmt"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// Apply stages an image for the next boot.
func (h *Host) Apply(ctx context.Context, opts backend.ApplyOptions) (*backend.Result, error) {
	if opts.DryRun {
		s, err := h.load()
		if err != nil {
			return nil, err
		}
		return h.apply(ctx, s, opts)
	}
	var result *backend.Result
	err := h.change(ctx, func(s *state) (err error) {
		result, err = h.apply(ctx, s, opts)
		return err
	})
	return result, err
}

func (h *Host) apply(ctx context.Context, s *state, opts backend.ApplyOptions) (*backend.Result, error) {
	if err := opts.TakeForceFile(h.Root, h.Log); err != nil {
		return nil, err
	}
	if opts.NoBootloader && !s.settings.NoBootloader {
		return nil, errdefs.Errorf(errdefs.BadInput, "this host has a boot loader, which would never start an image that is staged without it: leave out --no-bootloader")
	}
	if !opts.Force {
		if err := h.refuseDrift(s); err != nil {
			return nil, err
		}
	}
	src, err := h.open(ctx, s, opts.Request)
	if err != nil {
		return nil, err
	}
	defer src.Close()

	wanted := src.Digest.String()
	switch {
	// A staged rollback brings its old /etc along, where a forced apply wants the image's.
	case s.staged != nil && s.staged.Digest == wanted && (!opts.Force || s.staged != s.rollback):
		if !opts.DryRun {
			h.tidy(s, sweep{})
		}
		return &backend.Result{Outcome: backend.Unchanged, DryRun: opts.DryRun, Deployment: *s.staged.describe()}, nil
	case s.booted != nil && s.booted.Digest == wanted && !opts.Force:
		return h.stay(s, opts.DryRun)
	}
	if failed := s.failures.newest(func(f failure) bool { return f.Digest == wanted }); failed != nil && !opts.Force {
		return nil, fmt.Errorf("%s %w: %s\napply a mended image, or try it again with --force", wanted, backend.ErrFailedBefore, failed.Cause)
	}
	return h.stage(ctx, s, src, nil)
}

// stay keeps the host on its booted deployment. That also answers a failed update.
func (h *Host) stay(s *state, dryRun bool) (*backend.Result, error) {
	result := &backend.Result{Outcome: backend.Unchanged, DryRun: dryRun, Deployment: *s.booted.describe()}
	if s.booted.entry.Deployment == 0 {
		return nil, errors.New("the booted deployment has lost its boot entry: stage its image anew with --force")
	}
	if s.staged != nil {
		result.Outcome = backend.Unstaged
	}
	if dryRun {
		return result, nil
	}
	s.failures.settleAll()
	if err := h.evenIfFull(func() error { return s.failures.save(h.Root) }); err != nil {
		return nil, err
	}
	return result, h.collect(s.settings, sweep{dropStaged: true})
}

// tidy collects garbage where the command's own outcome is settled already.
func (h *Host) tidy(s *state, plan sweep) {
	if err := h.collect(s.settings, plan); err != nil {
		h.Log.Warnf("some garbage remains: %v; `hostlayer-applier gc` tries again", err)
	}
}
