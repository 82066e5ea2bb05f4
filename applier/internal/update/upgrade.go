package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/settings"
)

// UpgradeOptions say how to follow a tag.
type UpgradeOptions struct {
	// Override changes what the host's settings say.
	Override func(*settings.Upgrade)
	// Request says how to pull. Its Ref is not used.
	Request backend.Request
	Clock   func() time.Time
}

// UpgradeOutcome is what came of a look at the tag.
type UpgradeOutcome string

// The outcomes of an upgrade.
const (
	// Current means that the host runs what the tag names.
	Current UpgradeOutcome = "current"
	// Skipped means that the digest has failed on this host, the host was rolled back from it, or only a
	// mirror says to go back to it. Or a rollback or an image of another name is staged, or the force file
	// waits for an apply.
	Skipped UpgradeOutcome = "skipped"
	// Available is an update that a dry run found.
	Available UpgradeOutcome = "available"
	// Staged means that the update waits for a boot, or for the window.
	Staged UpgradeOutcome = "staged"
	// Requested means that kured has been asked for a reboot.
	Requested UpgradeOutcome = "reboot-requested"
	// Switched means that the host runs the update, after a live switch.
	Switched UpgradeOutcome = "switched"
	// Restarting means that the reboot or soft reboot follows.
	Restarting UpgradeOutcome = "restarting"
)

// Upgraded is the result of an upgrade.
type Upgraded struct {
	Outcome UpgradeOutcome `json:"outcome"`
	Message string         `json:"message"`
	Image   string         `json:"image"`
	// Digest is empty where the tag was not resolved, or its image was refused.
	Digest string `json:"digest"`
	// Plan is set where the update was staged by this run, or would be.
	Plan *backend.Plan `json:"plan,omitempty"`
	// Way is set once a way to the update was worked out.
	Way *Way `json:"way,omitempty"`

	target *backend.Deployment
}

func (r *Upgraded) is(outcome UpgradeOutcome, format string, args ...any) *Upgraded {
	r.Outcome, r.Message = outcome, fmt.Sprintf(format, args...)+r.Plan.Saving()
	return r
}

// Upgrade stages what a tag names, with no one watching, and inside the window
// goes on as the settings say. It reports as Apply does.
func (e *Engine) Upgrade(ctx context.Context, opts UpgradeOptions, report func(*Upgraded) error) error {
	// Settings that cannot be used fail again below, where that is recorded.
	_, schedule, err := e.upgradeSettings(opts)
	if err == nil && schedule.Jitter > 0 && !opts.Request.DryRun {
		wait := rand.N(schedule.Jitter)
		e.Log.Infof("waiting %v, as the jitter says; with a jitter of 0 it goes ahead at once", wait.Round(time.Second))
		if err := sleep(ctx, wait); err != nil {
			return err
		}
	}
	s, err := e.begin(ctx, "upgrade", opts.Request.DryRun)
	defer s.end()
	var result *Upgraded
	var given settings.Upgrade
	if err == nil {
		// The settings may have changed during either wait.
		if given, schedule, err = e.upgradeSettings(opts); err == nil {
			result, err = s.follow(ctx, given, opts.Request)
		}
	}
	switch {
	case opts.Request.DryRun:
	// Also a registry that is down must not keep kured's request open past the window.
	case !schedule.Window.Contains(opts.Clock().In(e.zone())):
		if err == nil && result.Outcome == Staged {
			result.is(Staged, "%s is staged, and waits for the window %q", result.Digest, given.Window)
		}
		err = errors.Join(err, s.withdrawRebootRequest())
	case err != nil || result.Outcome == Skipped:
	case result.Outcome == Current || !given.Now && !given.Kured:
		err = s.withdrawRebootRequest()
	default:
		err = s.goOn(ctx, result, given, schedule.Sentinel)
	}
	if s.unlock != nil {
		e.noteUpgrade(result, err)
	}
	if err == nil {
		err = report(result)
	}
	if err != nil || result.Outcome != Restarting {
		return err
	}
	if err = s.restart(ctx, result.Way); err != nil {
		e.noteUpgrade(nil, err)
	}
	return err
}

// zone returns the host's time zone, which need not be the caller's. As for libc, none means UTC.
func (e *Engine) zone() *time.Location {
	data, _ := e.readFile("/etc/localtime")
	if zone, err := time.LoadLocationFromTZData("", data); err == nil {
		return zone
	}
	return time.UTC
}

func (e *Engine) upgradeSettings(opts UpgradeOptions) (given settings.Upgrade, schedule settings.Schedule, err error) {
	data, err := e.readFile(settings.UpgradeFile)
	if err == nil {
		given, err = settings.ParseUpgrade(data)
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		opts.Override(&given)
		schedule, err = given.Check()
	}
	return given, schedule, err
}

// follow stages the tag's image, unless something stands against it.
func (s *session) follow(ctx context.Context, opts settings.Upgrade, request backend.Request) (*Upgraded, error) {
	apply := ApplyOptions{Request: request}
	var err error
	if apply.Ref, err = followedTag(s.state, opts.Image); err != nil {
		return nil, err
	}
	result := &Upgraded{Image: apply.Ref.String()}
	// An apply would use it up, on whatever the tag names.
	if forced, err := s.takeForceFile(true); forced || err != nil {
		return result.is(Skipped, "/run/%s waits for an apply: run one, or remove the file", forceFile), err
	}
	// What the tag no longer names is called off, whatever becomes of what it does name.
	callOff := func(img *backend.Candidate) error {
		if request.DryRun || !withdrawn(s.state, result.Image, result.target) {
			return nil
		}
		s.Log.Infof("%s no longer names %s, so that is called off", result.Image, s.state.Staged.Digest)
		return s.unstage(context.WithoutCancel(ctx), img)
	}
	img, err := s.open(ctx, &apply)
	if errors.Is(err, errMirrorBehind) {
		return result.is(Skipped, "%v", err), nil
	} else if refused, ok := errors.AsType[*backend.PolicyError](err); ok {
		result.target = refused.Image
		return nil, errors.Join(err, callOff(nil))
	} else if apply.Ref.Remote() && registry.IsAbsent(err) && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(err, callOff(nil))
	} else if err != nil {
		return nil, err
	}
	defer img.Close()
	result.target = img.Describe()
	next, err := decideApply(s.state, result.target, false)
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return result.is(Skipped, "%s", cause), callOff(nil)
	}
	result.Digest = result.target.Digest
	if reason := overruled(s.state, result.target, opts.Now || opts.Kured); reason != "" {
		return result.is(Skipped, "%s", reason), callOff(nil)
	}
	by := bySetting
	if opts.Image == "" {
		by = byDefault
	}
	// Staying calls off what the tag named before, and answers a failure.
	taken, err := s.take(ctx, next, img, by)
	if err != nil {
		return nil, errors.Join(err, callOff(img))
	}
	result.Plan = taken.Plan
	switch {
	case s.state.Booted.Holds(result.target) && img.Mirror != "":
		return result.is(Current, "the host runs %s, which %s names on the mirror %s", result.Digest, result.Image, img.Mirror), nil
	case s.state.Booted.Holds(result.target):
		return result.is(Current, "the host runs %s, which %s names", result.Digest, result.Image), nil
	case request.DryRun:
		return result.is(Available, "%s names the update %s", result.Image, result.Digest), nil
	}
	return result.is(Staged, "%s is staged for the next boot", result.Digest), nil
}

func followedTag(s *backend.State, given string) (registry.Ref, error) {
	if s.Booted == nil {
		return registry.Ref{}, errors.New("the host has not booted an image yet, so there is nothing to upgrade: use `hostlayer-applier apply`")
	}
	ref, err := registry.Parse(cmp.Or(given, s.Booted.Image))
	if err == nil && ref.Digest != "" && given == "" {
		err = errdefs.Errorf(errdefs.BadInput, `the booted image %s is named by digest, so there is no tag to follow: give one as an argument, or as "image" in %s`, ref, settings.UpgradeFile)
	}
	return ref, err
}

// goOn takes the host to the staged update, or asks kured to.
func (s *session) goOn(ctx context.Context, result *Upgraded, opts settings.Upgrade, sentinel string) (err error) {
	allowed := anyWay
	if !opts.Now {
		// No one should drain and reboot a node for an image that changes no file.
		allowed = noChange
	} else if opts.Kured {
		allowed = noDrain
	}
	way, err := s.move(ctx, result.target, allowed)
	if err != nil {
		return err
	}
	if opts.Now || way != nil && way.Switched {
		result.Way = way
	}
	switch {
	case s.state.Staged == nil && way == nil || way != nil && way.Switched:
		result.is(Switched, "the host now runs %s", result.Digest)
	case !opts.Kured:
		result.is(Restarting, "%s is staged", result.Digest)
	default:
		result.is(Requested, "%s is staged, and /run/%s asks kured for a reboot", result.Digest, sentinel)
		return s.requestReboot(sentinel)
	}
	return nil
}

// sentinelNote, in /run, names the sentinel that we made. Other programs make the same file.
const sentinelNote = "hostlayer/sentinel"

// requestReboot makes the file that kured watches. name is relative to /run.
func (s *session) requestReboot(name string) error {
	paths := s.Backend.Paths()
	file := paths.RunPath(name)
	if made, err := host.Exists(file); made || err != nil {
		return err
	}
	if err := errors.Join(s.withdrawRebootRequest(), os.MkdirAll(filepath.Dir(file), 0o755), paths.WriteRun(sentinelNote, name)); err != nil {
		return err
	}
	return os.WriteFile(file, []byte("hostlayer has staged an update\n"), 0o644)
}

// withdrawRebootRequest removes that file, if we made it.
func (s *session) withdrawRebootRequest() error {
	paths := s.Backend.Paths()
	name, err := os.ReadFile(paths.RunPath(sentinelNote))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && len(name) > 0 {
		err = os.Remove(paths.RunPath(string(name)))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Remove(paths.RunPath(sentinelNote))
}
