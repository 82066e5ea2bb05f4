package deploy

import (
	"context"
	"errors"
	"fmt"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/internal/exit"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
)

// Request names an image and how to get it.
type Request struct {
	Ref      registry.Ref
	Registry registry.Options
	// ExpectDigest, if set, must be the digest of the image or of its index.
	ExpectDigest digest.Digest
	// MinFree replaces the default reserve of the space check.
	MinFree *int64
	// DryRun checks all that needs no layer, and writes nothing.
	DryRun bool
}

// ApplyOptions are the choices of an update.
type ApplyOptions struct {
	Request
	// Force passes over drift and an earlier failure, and stages even the booted digest.
	Force bool
	// NoBootloader insists on a host that was installed so.
	NoBootloader bool
}

// Outcome says what a command did, or in a dry run would do.
type Outcome string

// The outcomes.
const (
	// Staged means that a deployment starts at the next boot.
	Staged Outcome = "staged"
	// Unstaged means that the booted deployment starts again, in place of a staged one.
	Unstaged Outcome = "unstaged"
	// Unchanged means that there was nothing to do.
	Unchanged Outcome = "unchanged"
)

// Result is the outcome of an install or an update.
type Result struct {
	Outcome Outcome `json:"outcome"`
	DryRun  bool    `json:"dryRun"`
	// Deployment is the one that starts at the next boot.
	Deployment
	// Plan is nil where no deployment is made.
	Plan *Plan `json:"plan"`
}

// Plan is what staging an image takes.
type Plan struct {
	Layers int `json:"layers"`
	// Missing counts the layers that are not on the host, and Download their stored bytes.
	Missing  int   `json:"missing"`
	Download int64 `json:"download"`
	// Estimated is true for an image that does not declare its sizes.
	Estimated bool       `json:"estimated"`
	Space     space.Plan `json:"space"`
}

// Apply stages an image for the next boot.
func (h *Host) Apply(ctx context.Context, opts ApplyOptions) (*Result, error) {
	if opts.DryRun {
		s, err := h.load()
		if err != nil {
			return nil, err
		}
		opts.Force = opts.Force || drift.ForcePresent(h.Root)
		return h.apply(ctx, s, opts)
	}
	var result *Result
	err := h.change(ctx, func(s *state) error {
		// First, so that the file never outlives the run it was meant for.
		forced, err := drift.ConsumeForce(h.Root)
		if err != nil {
			return err
		}
		if forced {
			h.Log.Infof("found and removed the force file, which lets this one apply through")
		}
		opts.Force = opts.Force || forced
		result, err = h.apply(ctx, s, opts)
		return err
	})
	return result, err
}

func (h *Host) apply(ctx context.Context, s *state, opts ApplyOptions) (*Result, error) {
	if opts.NoBootloader && !s.settings.NoBootloader {
		return nil, exit.Errorf(exit.BadInput, "this host has a boot loader, which would never start an image that is staged without it: leave out --no-bootloader")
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
	defer src.close()

	wanted := src.Digest.String()
	switch {
	// A staged rollback brings its old /etc along, where a forced apply wants the image's.
	case s.staged != nil && s.staged.Digest == wanted && (!opts.Force || s.staged != s.rollback):
		if !opts.DryRun {
			h.tidy(s, sweep{})
		}
		return &Result{Outcome: Unchanged, DryRun: opts.DryRun, Deployment: *s.staged.describe()}, nil
	case s.booted != nil && s.booted.Digest == wanted && !opts.Force:
		return h.stay(s, opts.DryRun)
	}
	if failed := s.failures.newest(func(f failure) bool { return f.Digest == wanted }); failed != nil && !opts.Force {
		return nil, fmt.Errorf("%s %w: %s\napply a mended image, or try it again with --force", wanted, ErrFailedBefore, failed.Cause)
	}
	return h.stage(ctx, s, src, nil)
}

// stay keeps the host on its booted deployment. That also answers a failed update.
func (h *Host) stay(s *state, dryRun bool) (*Result, error) {
	result := &Result{Outcome: Unchanged, DryRun: dryRun, Deployment: *s.booted.describe()}
	if s.booted.entry.Deployment == 0 {
		return nil, errors.New("the booted deployment has lost its boot entry: stage its image anew with --force")
	}
	if s.staged != nil {
		result.Outcome = Unstaged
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
