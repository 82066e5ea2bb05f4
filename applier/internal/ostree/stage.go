package ostree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs/kargsd"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// ErrRegistryOptions marks a failed pull for which the tool could not be given the request's options.
var ErrRegistryOptions = errors.New("the tool takes no registry options")

// Open implements backend.Backend.
func (h *Host) Open(ctx context.Context, request backend.Request) (*backend.Candidate, error) {
	if err := tool.CheckTransport(request.Ref); err != nil {
		return nil, err
	}
	img, err := backend.Open(ctx, request, backend.Site{Live: true, NeedsKernel: true, Log: h.Log})
	if err == nil && !bootable(img.Config.Config.Labels) {
		defer img.Close()
		return nil, img.Refuse("it has no label containers.bootc or ostree.bootable, so bootc and rpm-ostree would refuse it: build it on a bootc base")
	}
	return img, err
}

func (h *Host) preview(s *state, img *backend.Candidate, wanted *image) (result *backend.Result, err error) {
	result = &backend.Result{Outcome: backend.Staged, DryRun: img.Request.DryRun}
	wanted.Name = img.Ref.String()
	if !s.holds(s.Booted, wanted.Digest) && !s.pulled(wanted) {
		wanted.Number = s.nextNumber()
		if err = h.checkOwnAttachments(img); err == nil {
			result.Plan, err = h.plan(img)
		}
	}
	result.Deployment = *wanted.summary()
	return result, err
}

// pulled reports whether the tool has staged the image as it should.
func (s *state) pulled(wanted *image) bool {
	return s.Pending() == s.Staged && s.holds(s.Staged, wanted.Digest) && s.Staged.Ref.Signature == s.signature()
}

// Stage implements backend.Backend.
func (h *Host) Stage(ctx context.Context, img *backend.Candidate) (result *backend.Result, err error) {
	err = h.change(ctx, func(s *state) (err error) {
		wanted := s.learn(img)
		switch result, err = h.preview(s, img, wanted); {
		case err != nil || result.DryRun:
			return err
		case s.holds(s.Booted, wanted.Digest):
			// The tools refuse to stage the booted image again.
			s.Update, s.Failed = &update{From: wanted.Digest, To: wanted.Digest, Boot: s.bootID, Renew: true}, ""
			if err := tool.Stay(ctx, s.tool, s.State); err != nil {
				return err
			}
			return h.save(s.history)
		case s.pulled(wanted):
			return h.finish(ctx, s, img, wanted)
		}
		return h.pull(ctx, s, img, wanted)
	})
	return result, err
}

// Keep implements backend.Backend.
func (h *Host) Keep(ctx context.Context, img *backend.Candidate) error {
	return h.change(ctx, func(s *state) error {
		if wanted := s.learn(img); s.pulled(wanted) {
			return h.finish(ctx, s, img, wanted)
		}
		return nil
	})
}

// Rename implements backend.Backend.
func (h *Host) Rename(ctx context.Context, _ *backend.Slot, as *backend.Candidate) error {
	return h.change(ctx, func(s *state) error {
		s.learn(as).Name = as.Ref.String()
		h.saveIfPossible(s.history)
		return nil
	})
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
		wanted = &image{Name: img.Ref.String()}
	}
	// The booted deployment keeps the index that the tool may know it by.
	if wanted.Digest = img.Digest.String(); img.IndexDigest != "" && (wanted.IndexDigest == "" || !s.holds(s.Booted, wanted.Digest)) {
		wanted.IndexDigest = img.IndexDigest.String()
	}
	return s.remember(wanted)
}

func (h *Host) pull(ctx context.Context, s *state, img *backend.Candidate, wanted *image) error {
	request := img.Request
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
	s.Update = &update{From: s.imageOf(s.Booted).Digest, To: wanted.Digest, Boot: s.bootID, Begun: true}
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
			err = errdefs.Mark(ErrRegistryOptions, err)
		}
		return explainLocalPull(err, img.Ref)
	}
	if err := s.refresh(ctx); err != nil {
		return err
	}
	return h.finish(ctx, s, img, wanted)
}

// signature is what the next deployment must demand of its image.
func (s *state) signature() tool.Signature {
	if s.Staged == nil {
		return s.Booted.Ref.Signature
	}
	return cmp.Or(s.Staged.Ref.Signature, s.Booted.Ref.Signature)
}

// finish checks and completes what the tool has staged. What it cannot complete must not boot.
func (h *Host) finish(ctx context.Context, s *state, img *backend.Candidate, wanted *image) error {
	if s.Staged == nil {
		return fmt.Errorf("%s reported success, and has staged nothing: see `%[1]s status`", s.tool.Name())
	}
	err := h.complete(ctx, s, img, wanted)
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

func (h *Host) complete(ctx context.Context, s *state, img *backend.Candidate, wanted *image) error {
	if !s.holds(s.Staged, wanted.Digest) {
		return fmt.Errorf("%s staged %s, and the image that passed the checks is %s: apply it again", s.tool.Name(), s.Staged.Digest, wanted.Digest)
	}
	staged := adopt.Image(h.path(s.Staged.Dir()))
	next, err := staged.Contents()
	if usr, errUsr := tree.Lookup(staged, "/usr"); err != nil || !usr.Exists() {
		return cmp.Or(err, errUsr, fmt.Errorf("%s has staged the image, and there is no checkout at %s: hostlayer works with its ostree backend only", s.tool.Name(), s.Staged.Dir()))
	}
	if err := cmp.Or(checkImport(staged, next), h.checkMerge(staged), img.CheckSettings(staged, h.Log), h.checkNextAttachments(staged, next, img)); err != nil {
		return err
	}
	if !adopts(staged) {
		h.Log.Warnf("the image has no applier, so its boot takes no file over and has no health check")
	}
	if err := h.setArguments(ctx, s, staged, img); err != nil {
		return err
	}
	h.warnOfTimer()
	if wanted.Cause, wanted.Refused = "", false; s.Failed == wanted.Digest {
		s.Failed = ""
	}
	s.Update = &update{From: s.imageOf(s.Booted).Digest, To: wanted.Digest, Boot: s.bootID}
	return h.save(s.history)
}

// setArguments makes the staged deployment's kernel arguments follow its image.
func (h *Host) setArguments(ctx context.Context, s *state, staged adopt.Image, img *backend.Candidate) error {
	read := func(image adopt.Image) []string {
		contents, err := image.Contents()
		// An image that cannot be read may not stand in the way of the one that fixes it.
		if err != nil {
			return nil
		}
		configured := contents.Summary.KernelArguments
		// bootc also follows the base's files.
		if all, err := kargsd.Read(image, runtime.GOARCH, configured); err == nil && s.tool.Name() == "bootc" {
			return all
		}
		return configured
	}
	err := s.tool.SetArguments(ctx, read(adopt.Image(h.Root.Top)), read(staged))
	if errors.Is(err, tool.ErrArgumentOrder) && img.Request.Forced {
		h.Log.Warnf("%v", err)
		return nil
	}
	return err
}
