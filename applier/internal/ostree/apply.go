package ostree

import (
	"context"
	"fmt"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// Apply has the tool stage an image for the next boot.
func (h *Host) Apply(ctx context.Context, opts backend.ApplyOptions) (*backend.Result, error) {
	// The force file is then the MCO's too.
	if err := h.refuseUnderMCO("apply"); err != nil {
		return nil, err
	}
	if !opts.DryRun {
		unlock, err := h.lock(ctx)
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	if err := opts.TakeForceFile(h.Root, h.Log); err != nil {
		return nil, err
	}
	if opts.NoBootloader {
		return nil, errdefs.Errorf(errdefs.BadInput, "ostree writes this host's boot entries: leave out --no-bootloader")
	}
	if err := tool.CheckTransport(opts.Ref); err != nil {
		return nil, err
	}
	s, err := h.load(ctx)
	if err == nil && !opts.Force {
		err = backend.RefuseDrift(h.findDrift())
	}
	if err != nil {
		return nil, err
	}
	img, err := backend.Open(ctx, opts.Request, backend.Site{Live: true, NeedsKernel: true, Log: h.Log})
	if err != nil {
		return nil, err
	}
	defer img.Close()
	if !bootable(img.Config.Config.Labels) {
		return nil, errdefs.Errorf(errdefs.BadInput, "cannot deploy %s: it has no label containers.bootc or ostree.bootable, so %s would refuse it: build it on a bootc base", img.Ref, s.tool.Name())
	}
	wanted := s.learn(img)
	result := &backend.Result{Outcome: backend.Staged, DryRun: opts.DryRun, Deployment: *wanted.describe()}
	pending := s.Pending()
	switch {
	case s.holds(s.Booted, wanted.Digest):
		return h.stay(ctx, s, result, opts.Force)
	case wanted.Refused && !opts.Force && !s.holds(s.Staged, wanted.Digest):
		return nil, fmt.Errorf("%s %w: %s\napply a mended image, or try it again with --force", wanted.Digest, backend.ErrFailedBefore, wanted.Cause)
	// A queued rollback brings its old /etc along, where a forced apply wants the image's.
	// Someone else's staging may have dropped the enforcement of signatures.
	case s.holds(pending, wanted.Digest) && (pending == s.Staged && pending.Ref.Signature == s.signature() || pending != s.Staged && !opts.Force):
		if s.Update == nil || !s.Update.Begun {
			result.Outcome = backend.Unchanged
		}
		if opts.DryRun || pending != s.Staged {
			return result, nil
		}
		// The run that staged it may have been cut off, or may not have been ours.
		return result, h.finish(ctx, s, wanted)
	}
	wanted.Number = s.nextNumber()
	result.Number = wanted.Number
	if result.Plan, err = h.plan(s, img, opts.MinFree); err == nil && !opts.DryRun {
		err = h.stage(ctx, s, img, wanted, opts.Request)
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

func bootable(labels map[string]string) bool {
	_, bootc := labels["containers.bootc"]
	_, ostree := labels["ostree.bootable"]
	return bootc || ostree
}

// learn enters a candidate in the history, which is not saved yet.
func (s *state) learn(img *backend.Candidate) *image {
	wanted := s.find(img.Digest.String())
	if wanted == nil {
		wanted = s.find(img.IndexDigest.String())
	}
	if wanted == nil {
		wanted = &image{}
	}
	// A deployment keeps the name that it was made under, and the index that the tool may know it by.
	if !s.holds(s.Booted, wanted.Digest) || wanted.Digest == wanted.IndexDigest {
		wanted.Name = img.Ref.String()
	}
	if wanted.Digest = img.Digest.String(); img.IndexDigest != "" && (wanted.IndexDigest == "" || !s.holds(s.Booted, wanted.Digest)) {
		wanted.IndexDigest = img.IndexDigest.String()
	}
	return s.remember(wanted)
}

// stay keeps the host on its booted image. That also answers a failed update.
func (h *Host) stay(ctx context.Context, s *state, result *backend.Result, renew bool) (*backend.Result, error) {
	switch changes := s.Pending() != nil || renew != h.renewing(s); {
	case !changes:
		result.Outcome = backend.Unchanged
	case !renew:
		result.Outcome = backend.Unstaged
	}
	if result.DryRun {
		return result, nil
	}
	// An update that has booted and awaits its verdict is not called off.
	if u := s.Update; renew {
		s.Update = &update{From: result.Digest, To: result.Digest, Boot: h.bootID(), Renew: true}
	} else if u != nil && u.Boot == h.bootID() {
		s.Update = nil
	}
	s.Failed = ""
	if err := tool.Stay(ctx, s.tool, s.State); err != nil {
		return nil, err
	}
	if renew {
		return result, h.save(s.history)
	}
	h.saveIfPossible(s.history)
	return result, nil
}
