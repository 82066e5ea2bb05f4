// Package upgrade follows an image tag with no one watching. It never overrides
// what a person has decided: a rollback, another staged image or a force file.
package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/native/live"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// Job is one look at the tag.
type Job struct {
	Settings Settings
	// Request says how to pull. Its Ref is not used.
	Request backend.Request
	Root    *sysroot.Root
	Log     *notice.Log
	Status  func() (*backend.Status, error)
	Apply   func(context.Context, backend.ApplyOptions) (*backend.Result, error)
	// Switch goes live to a staged image if it can, and else says what that takes.
	Switch func(context.Context, *backend.Deployment) (*live.Outcome, error)
	Clock  func() time.Time
}

// Outcome is what came of a look at the tag.
type Outcome string

// The outcomes.
const (
	// Current means that the host runs what the tag names.
	Current Outcome = "current"
	// Skipped means that it does not, and is not going to.
	Skipped Outcome = "skipped"
	// Available is an update that was not pulled.
	Available Outcome = "available"
	// Staged means that the update waits for a boot, or for the window.
	Staged Outcome = "staged"
	// Requested means that kured has been asked for a reboot.
	Requested Outcome = "reboot-requested"
	// Switched means that the host runs the update, after a live switch.
	Switched Outcome = "switched"
	// Restarting means that the caller is to start Result.Way.
	Restarting Outcome = "restarting"
)

// Result is what `upgrade` prints.
type Result struct {
	Outcome Outcome `json:"outcome"`
	Message string  `json:"message"`
	Image   string  `json:"image"`
	// Digest is empty where the tag was not resolved, or its image was refused.
	Digest string `json:"digest"`
	// Way is set once a way to the update was worked out.
	Way *live.Outcome `json:"way,omitempty"`

	target *backend.Deployment
}

func (r *Result) is(outcome Outcome, format string, args ...any) *Result {
	r.Outcome, r.Message = outcome, fmt.Sprintf(format, args...)
	return r
}

// Run stages what the tag names, and inside the window goes on as the settings say.
func (j *Job) Run(ctx context.Context) (*Result, error) {
	plan, err := j.Settings.check()
	if err != nil {
		return nil, err
	}
	if plan.jitter > 0 && !j.Request.DryRun {
		wait := rand.N(plan.jitter)
		j.Log.Infof("waiting %v; --jitter 0 goes ahead at once", wait.Round(time.Second))
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	result, err := j.stage(ctx)
	switch {
	case j.Request.DryRun:
		return result, err
	// Also a registry that is down must not keep kured's request open past the window.
	case !plan.window.contains(j.Clock()):
		if err == nil && result.Outcome == Staged {
			result.is(Staged, "%s is staged, and waits for the window %q", result.Digest, j.Settings.Window)
		}
		return result, errors.Join(err, Withdraw(j.Root))
	case err != nil || result.Outcome == Skipped:
		return result, err
	case result.Outcome == Current || !j.Settings.Now && !j.Settings.Kured:
		return result, Withdraw(j.Root)
	}
	if j.Settings.Now {
		if result.Way, err = j.Switch(ctx, result.target); err != nil {
			return nil, err
		}
		switch {
		case result.Way == nil || result.Way.Switched:
			return result.is(Switched, "the host now runs %s", result.Digest), nil
		case !j.Settings.Kured:
			return result.is(Restarting, "%s is staged", result.Digest), nil
		}
	}
	return result.is(Requested, "%s is staged, and /run/%s asks kured for a reboot", result.Digest, plan.sentinel), request(j.Root, plan.sentinel)
}

func (j *Job) stage(ctx context.Context) (*Result, error) {
	status, err := j.Status()
	if err != nil {
		return nil, err
	}
	opts := backend.ApplyOptions{Request: j.Request}
	if opts.Ref, err = j.tag(status); err != nil {
		return nil, err
	}
	result := &Result{Image: opts.Ref.String()}
	// An apply would use it up, on whatever the tag names.
	if drift.ForcePresent(j.Root) {
		return result.is(Skipped, "/run/%s waits for an apply: run one, or remove the file", drift.ForceFile), nil
	}
	opts.DryRun = true
	found, err := j.Apply(ctx, opts)
	if errors.Is(err, backend.ErrFailedBefore) {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return result.is(Skipped, "%s", cause), nil
	}
	if err != nil {
		return nil, err
	}
	result.Digest, result.target = found.Digest, &found.Deployment
	if reason := overruled(status, result); reason != "" {
		return result.is(Skipped, "%s", reason), nil
	}
	current := status.Booted.Holds(result.target)
	// Apply takes an image again that ostree lost at shutdown. With a reboot after each try, that would be a loop.
	if found.Outcome == backend.Staged && status.Failed.Holds(result.target) && (j.Settings.Now || j.Settings.Kured) {
		return result.is(Skipped, "%s failed on this host: %s; apply it to try again", found.Digest, status.Failed.Cause), nil
	}
	// Applying the booted image calls off what the tag named before, and answers a failure.
	if !j.Request.DryRun && (found.Outcome != backend.Unchanged || current && status.Failed != nil) {
		opts.DryRun, opts.ExpectDigest = false, digest.Digest(found.Digest)
		if _, err := j.Apply(ctx, opts); err != nil {
			return nil, err
		}
	}
	switch {
	case current:
		return result.is(Current, "the host runs %s, which %s names", found.Digest, result.Image), nil
	case j.Request.DryRun:
		return result.is(Available, "%s names the update %s", result.Image, found.Digest), nil
	}
	return result.is(Staged, "%s is staged for the next boot", found.Digest), nil
}

func (j *Job) tag(status *backend.Status) (registry.Ref, error) {
	if status.Booted == nil {
		return registry.Ref{}, errors.New("the host has not booted an image yet, so there is nothing to upgrade: use `hostlayer-applier apply`")
	}
	ref, err := registry.Parse(cmp.Or(j.Settings.Image, status.Booted.Image))
	if err == nil && ref.Digest != "" && j.Settings.Image == "" {
		err = errdefs.Errorf(errdefs.BadInput, `the booted image %s is named by digest, so there is no tag to follow: give one as an argument, or as "image" in %s`, ref, SettingsFile)
	}
	return ref, err
}

// overruled says which decision of a person stands against the tag, if any does.
func overruled(status *backend.Status, tag *Result) string {
	staged, back := status.Staged, status.Rollback
	switch {
	case staged != nil && back != nil && *staged == *back:
		return "a rollback is staged: reboot, or apply the booted image to call it off"
	case staged != nil && staged.Digest != tag.Digest && staged.Image != tag.Image:
		return fmt.Sprintf("%s is staged, which is not the followed tag: reboot, or apply %s", staged.Image, tag.Image)
	case back != nil && back.Digest == tag.Digest && back.Digest != status.Booted.Digest && back.Number > status.Booted.Number:
		return fmt.Sprintf("the host was rolled back from %s: move the tag on, or apply it", tag.Digest)
	}
	return ""
}
