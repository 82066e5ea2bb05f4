package ostree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

func (h *Host) stage(ctx context.Context, s *state, img *backend.Candidate, wanted *image, request backend.Request) error {
	ref, err := tool.ReferenceTo(img.Image, s.signature())
	if err != nil {
		return err
	}
	if s.Booted.Digest == "" {
		h.Log.Warnf("the host leaves the ostree remote of %s, and from now on only /etc/containers/policy.json decides which images it takes", s.Booted.Ref.Name)
	}
	takeBack, err := h.lendLogins(request)
	if err != nil {
		return err
	}
	defer takeBack()
	earlier := s.Update
	s.Update = &update{From: s.imageOf(s.Booted).Digest, To: wanted.Digest, Boot: h.bootID(), Begun: true}
	if err := h.save(s.history); err != nil {
		return err
	}
	h.Log.Infof("%s pulls %s", s.tool.Name(), ref.Image())
	if err := s.tool.Stage(ctx, s.State, ref); err != nil {
		// What was staged before may still be there.
		if s.refresh(ctx) == nil && earlier != nil && (s.holds(s.Pending(), earlier.To) || s.holds(s.Booted, earlier.To)) {
			s.Update = earlier
			h.saveIfPossible(s.history)
		}
		if request.Registry.Insecure || request.Registry.CertDir != "" {
			err = fmt.Errorf("%w\n%s takes neither --tls-verify nor --cert-dir: set the registry up in /etc/containers", err, s.tool.Name())
		}
		return err
	}
	if err := s.refresh(ctx); err != nil {
		return err
	}
	return h.finish(ctx, s, wanted)
}

// signature is what the next deployment must demand of its image.
func (s *state) signature() tool.Signature {
	if s.Staged == nil {
		return s.Booted.Ref.Signature
	}
	return cmp.Or(s.Staged.Ref.Signature, s.Booted.Ref.Signature)
}

// finish checks and completes what the tool has staged. What it cannot complete must not boot.
func (h *Host) finish(ctx context.Context, s *state, wanted *image) error {
	if s.Staged == nil {
		return fmt.Errorf("%s reported success, and has staged nothing: see `%[1]s status`", s.tool.Name())
	}
	err := h.complete(ctx, s, wanted)
	if err == nil {
		return nil
	}
	if undo := s.tool.Unstage(context.WithoutCancel(ctx)); undo != nil {
		return errors.Join(err, fmt.Errorf("it is still staged, so do not reboot: %w", undo))
	}
	s.Update = nil
	h.saveIfPossible(s.history)
	return fmt.Errorf("%w\nthe deployment was unstaged", err)
}

func (h *Host) complete(ctx context.Context, s *state, wanted *image) error {
	if !s.holds(s.Staged, wanted.Digest) {
		return fmt.Errorf("%s staged %s, and the image that passed the checks is %s: apply it again", s.tool.Name(), s.Staged.Digest, wanted.Digest)
	}
	staged := adopt.Image(h.path(s.Staged.Dir()))
	next, err := staged.Contents()
	if usr, errUsr := tree.Lookup(staged, "/usr"); err != nil || !usr.Exists() {
		return cmp.Or(err, errUsr, fmt.Errorf("%s has staged the image, and there is no checkout at %s: hostlayer works with its ostree backend only", s.tool.Name(), s.Staged.Dir()))
	}
	if err := h.checkMerge(staged); err != nil {
		return err
	}
	if !adopts(staged) {
		h.Log.Warnf("the image has no applier, so its boot takes no file over and has no health check")
	}
	var before []string
	// An image that cannot be read may not stand in the way of its cure.
	if booted, err := adopt.Image(h.Top).Contents(); err == nil {
		before = booted.Summary.KernelArguments
	}
	after := next.Summary.KernelArguments
	if err := s.tool.SetArguments(ctx, before, after); err != nil {
		return err
	}
	if s.tool.Name() == "bootc" && len(slices.Compact(slices.Sorted(slices.Values(after)))) < len(after) {
		h.Log.Warnf("the image repeats a kernel argument, and bootc keeps only the first")
	}
	if wanted.Cause, wanted.Refused = "", false; s.Failed == wanted.Digest {
		s.Failed = ""
	}
	s.Update = &update{From: s.imageOf(s.Booted).Digest, To: wanted.Digest, Boot: h.bootID()}
	return h.save(s.history)
}

// checkMerge finds what would make ostree give up at shutdown: a local file where the new /etc has a directory.
func (h *Host) checkMerge(staged adopt.Image) error {
	local := safefs.Dir(h.Top)
	var conflicts []error
	err := tree.Walk(staged, "/etc", func(name string, node tree.Node) error {
		if node.Type != layers.TypeDir {
			return nil
		}
		have, err := tree.Lookup(local, name)
		if !have.Exists() || have.Type == layers.TypeDir {
			return err
		}
		shipped, err := adopt.Alike(local, adopt.Image(h.Top), name)
		if err == nil && !shipped {
			conflicts = append(conflicts, fmt.Errorf("the image has a directory at %q, and ostree cannot merge this host's %s there: move it away", name, have.Type))
		}
		return err
	})
	return errors.Join(append(conflicts, err)...)
}
