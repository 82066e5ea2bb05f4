package update

import (
	"context"
	"errors"
	"fmt"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// forceFile is in the host's /run, and lets one apply pass over drift.
const forceFile = "machine-config-daemon-force"

// ErrForceFileStuck means that the force file cannot be removed. It then forces
// nothing, or it would hide all later drift.
var ErrForceFileStuck = errors.New("the force file cannot be used up")

// ApplyOptions are the choices of an update.
type ApplyOptions struct {
	backend.Request
	// Force passes over drift and an earlier failure, and stages even the booted digest.
	Force bool
	// NoBootloader insists on a host that was installed so.
	NoBootloader bool
	// Now moves the host to the image at once.
	Now bool
}

// Applied is the result of an apply.
type Applied struct {
	*backend.Result
	// Way is set by Now, unless the host runs the image already.
	Way *Way `json:"way,omitempty"`
}

// Apply makes an image the next to boot. It gives report the result before it
// starts any reboot, since the shutdown may end this process at once.
func (e *Engine) Apply(ctx context.Context, opts ApplyOptions, report func(*Applied) error) error {
	s, err := e.begin(ctx, opts.DryRun)
	if err != nil {
		return err
	}
	defer s.end()
	var applied Applied
	if applied.Result, err = s.apply(ctx, opts); err != nil {
		return err
	}
	if opts.Now && !opts.DryRun {
		if applied.Way, err = s.move(ctx, &applied.Deployment, anyWay); err != nil {
			return err
		}
	}
	if err := report(&applied); err != nil {
		return err
	}
	return s.restart(ctx, applied.Way)
}

func (s *session) apply(ctx context.Context, opts ApplyOptions) (*backend.Result, error) {
	img, err := s.open(ctx, &opts)
	if err != nil {
		return nil, err
	}
	defer img.Close()
	next, err := decideApply(s.state, img.Describe(), opts.Force)
	if err != nil {
		return nil, err
	}
	return s.take(ctx, next, img, byPerson)
}

// open makes the checks of the host, and then those of the image. It is the one place that resolves a tag.
func (s *session) open(ctx context.Context, opts *ApplyOptions) (*backend.Candidate, error) {
	// Under the MCO the force file is not ours to take.
	if err := checkManaged(s.state, "apply"); err != nil {
		return nil, err
	}
	forced, err := s.takeForceFile(opts.DryRun)
	if err != nil {
		return nil, err
	}
	opts.Force = opts.Force || forced
	opts.Forced = opts.Force
	if opts.NoBootloader && !s.state.NoBootloader {
		return nil, ErrHasBootloader
	}
	if !opts.Force && s.state.Booted != nil {
		if err := checkDrift(s.drift()); err != nil {
			return nil, err
		}
	}
	return s.Backend.Open(ctx, opts.Request)
}

// takeForceFile comes before anything that can fail, so that the file never outlives the run that it was meant for.
func (s *session) takeForceFile(dryRun bool) (bool, error) {
	name := s.Backend.Paths().RunPath(forceFile)
	if present, err := host.Exists(name); !present || dryRun {
		return present, err
	}
	// On an offline host, /run is on a disk.
	if err := durable.Remove(name); err != nil {
		return false, errdefs.Mark(ErrForceFileStuck, fmt.Errorf("the force file cannot be used up: %w", err))
	}
	s.Log.Infof("found and removed the force file, which lets this one apply through")
	return true, nil
}

// asker is who has named an image.
type asker int

const (
	byPerson asker = iota
	// bySetting is an upgrade that was told which tag to follow, and byDefault one that was not.
	bySetting
	byDefault
)

// take carries out a step. A deployment that has the image already takes its
// tag too, so that the host follows that. An upgrade touches nothing else that is in order.
func (s *session) take(ctx context.Context, next step, img *backend.Candidate, by asker) (*backend.Result, error) {
	if next == stage {
		return s.stage(ctx, img)
	}
	slot, wanted := s.state.Staged, img.Describe()
	result := &backend.Result{Outcome: backend.Unchanged, DryRun: img.Request.DryRun}
	if next == stay {
		if slot = s.state.Booted; s.state.EntryLost {
			return nil, ErrEntryLost
		}
		if s.state.Staged != nil {
			result.Outcome = backend.Unstaged
		}
	}
	result.Deployment = slot.Deployment
	rename := by != byDefault && img.Ref.Digest == "" && (slot.Image != wanted.Image || slot.Digest != wanted.Digest)
	if rename {
		result.Deployment, result.Number = *wanted, slot.Number
	}
	if result.DryRun {
		return result, nil
	}
	if rename {
		if err := s.Backend.Rename(ctx, slot, img); err != nil {
			return nil, err
		}
		s.Log.Infof("deployment %d has that image already, and now goes by the name %s", slot.Number, wanted.Image)
	}
	if by != byPerson && (next == keep || s.state.Staged == nil && s.state.Failed == nil) {
		return result, nil
	}
	if next == keep {
		// The applier that staged it may have been cut off, or may keep no baseline.
		if b, err := s.readBaseline(); err == nil && !b.isFor(&result.Deployment) && !s.state.RollbackQueued {
			s.openBaseline(ctx, &result.Deployment, img.Request)
		}
		return result, s.Backend.Keep(ctx, img)
	}
	if err := s.Backend.Unstage(ctx); err != nil || result.Outcome == backend.Unchanged {
		return result, err
	}
	return result, s.withdrawRebootRequest()
}

func (s *session) stage(ctx context.Context, img *backend.Candidate) (*backend.Result, error) {
	result, err := s.Backend.Stage(ctx, img)
	if full := (*backend.SpaceError)(nil); errors.As(err, &full) {
		full.HasRollback = s.state.Rollback != nil && checkDropRollback(s.state) == nil
	}
	if err == nil && !result.DryRun {
		s.record(systemd.Staged, &result.Deployment, "staged %s", &result.Deployment)
		s.openBaseline(ctx, &result.Deployment, img.Request)
	}
	return result, err
}
