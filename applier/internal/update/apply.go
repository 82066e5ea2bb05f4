package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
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
	// LiveOnly is Now for a move that needs neither a restart nor a drain. Any other image stays staged.
	LiveOnly bool
	// DownloadOnly checks and pulls the image, and leaves the next boot as it is.
	DownloadOnly bool
}

// Applied is the result of an apply.
type Applied struct {
	*backend.Result
	// Way is set by `--now`, unless the host runs the image already. A dry run pulls no layer, and so has
	// one only for an image that is downloaded.
	Way *Way `json:"way,omitempty"`
}

// Apply makes an image the next to boot. It gives report the result before it
// starts any reboot, since the shutdown may end this process at once.
func (e *Engine) Apply(ctx context.Context, opts ApplyOptions, report func(*Applied) error) error {
	s, err := e.begin(ctx, "apply", opts.DryRun)
	if err != nil {
		return err
	}
	defer s.end()
	allowed := anyWay
	if opts.LiveOnly {
		opts.Now, allowed = true, noDrain
	}
	applied, err := s.apply(ctx, opts)
	if err != nil {
		return err
	}
	if opts.Now && !opts.DryRun {
		if applied.Way, err = s.move(ctx, &applied.Deployment, allowed); err != nil {
			return err
		}
	}
	if err := report(applied); err != nil || opts.DryRun || opts.LiveOnly {
		return err
	}
	return s.restart(ctx, applied.Way)
}

func (s *session) apply(ctx context.Context, opts ApplyOptions) (*Applied, error) {
	img, err := s.open(ctx, &opts)
	if err != nil {
		return nil, err
	}
	defer img.Close()
	next, err := decideApply(s.state, img.Describe(), opts.Force)
	if err != nil {
		return nil, err
	}
	var applied Applied
	if opts.DownloadOnly {
		applied.Result, err = s.download(ctx, next, img)
	} else if applied.Result, err = s.take(ctx, next, img, byPerson); err == nil && opts.Now && opts.DryRun {
		applied.Way = s.predict(ctx, img)
	}
	return &applied, err
}

// ErrNoDownloads refuses a host whose tools pull and stage in one step.
var ErrNoDownloads = errdefs.Errorf(errdefs.BadInput, "bootc and rpm-ostree ask the registry whenever they stage an image, so this host cannot download one for later")

func (s *session) download(ctx context.Context, next step, img *backend.Candidate) (*backend.Result, error) {
	downloader, ok := s.Backend.(backend.Downloader)
	if !ok {
		return nil, ErrNoDownloads
	}
	if next != stage {
		return &backend.Result{Outcome: backend.Unchanged, DryRun: img.Request.DryRun, Deployment: cmp.Or(s.state.Staged, s.state.Booted).Deployment}, nil
	}
	result, err := downloader.Download(ctx, img)
	return result, s.adviseOnSpace(err)
}

// open makes the checks of the host, and then those of the image. It is the one place that resolves a tag.
func (s *session) open(ctx context.Context, opts *ApplyOptions) (*backend.Candidate, error) {
	// Under the MCO the force file is not ours to take.
	if err := checkManaged(s.state, s.command); err != nil {
		return nil, err
	}
	forced, err := s.takeForceFile(opts.DryRun || opts.DownloadOnly)
	if err != nil {
		return nil, err
	}
	if s.state.Outdated != nil {
		return nil, errdefs.With(errdefs.BadInput, s.state.Outdated)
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
	return s.resolve(ctx, opts.Request)
}

// resolve spares a downloaded image the registry. Its tag is still asked for, if
// the registry is there, since it may have moved. An upgrade is about nothing else.
func (s *session) resolve(ctx context.Context, request backend.Request) (*backend.Candidate, error) {
	downloader, ok := s.Backend.(backend.Downloader)
	if !ok || s.command == "upgrade" || !isDownloaded(s.state, request.Ref) {
		return s.ask(ctx, request)
	}
	kept, err := downloader.OpenDownloaded(ctx, request)
	if kept == nil || err != nil {
		return s.ask(ctx, request)
	}
	if request.Ref.Digest != "" {
		return kept, nil
	}
	brief := request
	brief.Registry.Attempts, brief.Registry.NoMirrors = 1, true
	img, err := s.Backend.Open(ctx, brief)
	if err == nil {
		img.Close()
	}
	switch {
	case errors.As(err, new(*registry.TryLaterError)) || !request.Ref.Remote() && registry.IsAbsent(err):
		s.Log.Warnf("%s cannot be reached, so this is the image that was downloaded, %s", request.Ref, kept.Digest)
	case err != nil || img.Digest != kept.Digest:
		return s.ask(ctx, request)
	}
	return kept, nil
}

// errMirrorBehind marks a mirror's answer that was not followed.
var errMirrorBehind = errors.New("the mirror may be behind")

// ask resolves a reference. Where a mirror's word on a tag would change the host, the registry itself has the last one.
func (s *session) ask(ctx context.Context, request backend.Request) (*backend.Candidate, error) {
	img, err := s.Backend.Open(ctx, request)
	if err != nil || img.Mirror == "" || request.Ref.Digest != "" || s.command == "upgrade" && s.state.Staged == nil && s.state.Booted.Holds(img.Describe()) {
		return img, err
	}
	request.Registry.NoMirrors = true
	brief := request
	brief.Registry.Attempts, brief.Registry.Stall, brief.Registry.Impatient = 1, 15*time.Second, true
	own, err := s.Backend.Open(ctx, brief)
	switch {
	case err == nil:
		if own.Close(); own.Digest == img.Digest {
			return img, nil
		}
		if img.Close(); !request.DryRun && !slices.Contains(s.state.Left, img.Digest.String()) {
			s.changeHistory(func(h *history) { h.Left = with(h.Left, img.Digest.String()) })
		}
		s.Log.Warnf("the mirror %s is behind: it has %s for %s, and the registry has %s", img.Mirror, img.Digest, request.Ref, own.Digest)
		return s.Backend.Open(ctx, request)
	case goesBack(s.state, img.Describe()) && !request.Forced:
		img.Close()
		return nil, errdefs.Mark(errMirrorBehind, fmt.Errorf("the mirror %s may be behind: it would take the host back to %s, and the registry does not confirm that (%s); to go there, apply it by its digest", img.Mirror, img.Digest, err.Error()))
	}
	return img, nil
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
		s.Log.Infof("deployment %d has that image already, and now goes by the name %s", slot.Number, img.Ref)
	}
	if by != byPerson && (next == keep || !timerUnstages(s.state)) {
		return result, nil
	}
	if next == keep {
		// The applier that staged it may have been cut off, or may keep no baseline.
		if b, err := s.readBaseline(); err == nil && !b.isFor(&result.Deployment) && !s.state.RollbackQueued {
			s.openBaseline(ctx, &result.Deployment, img)
		}
		return result, s.Backend.Keep(ctx, img)
	}
	return result, s.unstage(ctx, nil)
}

// unstage keeps the host on its booted deployment. That also answers a failed update.
func (s *session) unstage(ctx context.Context, spare *backend.Candidate) error {
	if err := s.Backend.Unstage(ctx, spare); err != nil || s.state.Staged == nil && s.state.Failed == nil {
		return err
	}
	s.noteMove(nil)
	return s.withdrawRebootRequest()
}

func (s *session) stage(ctx context.Context, img *backend.Candidate) (*backend.Result, error) {
	result, err := s.Backend.Stage(ctx, img)
	if err == nil && !result.DryRun {
		if s.noteStaged(ctx, &result.Deployment, img); s.state.TriesArguments {
			s.Log.Warnf("the staged change of kernel arguments is called off: make it again after this update")
		}
	}
	return result, s.adviseOnSpace(err)
}

func (s *session) noteStaged(ctx context.Context, d *backend.Deployment, img *backend.Candidate) {
	s.record(systemd.Staged, d, "staged %s", d)
	s.noteMove(d)
	s.openBaseline(ctx, d, img)
}

// adviseOnSpace tells a failed space check whether the rollback deployment could go.
func (s *session) adviseOnSpace(err error) error {
	if full, ok := errors.AsType[*backend.SpaceError](err); ok {
		full.HasRollback = s.state.Rollback != nil && checkDropRollback(s.state) == nil
	}
	return err
}
