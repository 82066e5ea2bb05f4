// Package firstboot turns a host that was started from a generic disk into a
// particular one: it gives it its identity, and takes it to its image. Each step
// is noted before it is taken, so a run may be cut off anywhere.
package firstboot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// Host is what a first boot needs of the tool that switches a host's images.
type Host interface {
	Position(context.Context) (Position, error)
	// Resolve returns the digest that staging ref would lead to, and writes nothing.
	Resolve(ctx context.Context, ref registry.Ref) (string, error)
	// Stage makes ref the next image to boot, provided that it still has that
	// digest. It returns ErrMoved if the host is no longer at from.
	Stage(ctx context.Context, from Position, ref registry.Ref, digest string) error
}

// ErrMoved means that another command has changed the host's deployments.
var ErrMoved = errors.New("the host's deployments have changed")

// Position holds the digests of a host's deployments. Either may be "".
type Position struct {
	Booted, Staged string
	// Proven is true once the booted deployment is there to stay.
	Proven bool
	// Moved is true if an update led to the booted image, so the host may be older than our record.
	Moved bool
}

// Places say where a first boot reads and writes.
type Places struct {
	// Files is the host's root, for reading.
	Files tree.FS
	// Etc is its /etc, for writing. It is "" on a host that has never booted.
	Etc safefs.Dir
	// Managed holds the paths that the booted image's configs own.
	Managed         map[string]bool
	KernelArguments []string
	// Credentials are directories of systemd credentials. A later one outranks an earlier one.
	Credentials []string
	// Boot, Run and Var are the host's /boot, /run and /var.
	Boot, Run, Var string
	// Relabel, if set, gives the files from the seed their SELinux labels.
	Relabel func(context.Context, []string) error
	// LatePosition is true where the Position cannot be had as early in a boot as the seed is written.
	LatePosition bool
}

// Job is a first boot.
type Job struct {
	Host   Host
	Places Places
	Log    *notice.Log
	// Reboot and SetHostname are nil for an offline host.
	Reboot      func(context.Context) error
	SetHostname func([]byte) error
	// SeedOnly stops before anything that needs a network.
	SeedOnly bool
	// Pause is the first wait for an absent registry. Zero means the default.
	Pause time.Duration
}

// Outcome says how far a first boot has come.
type Outcome string

// The outcomes.
const (
	// Seeded means that only the seed was asked for.
	Seeded Outcome = "seeded"
	// NoImage means that no source names an image. The next boot asks again.
	NoImage Outcome = "no-image"
	// Staged means that the image starts at the next boot.
	Staged Outcome = "staged"
	// Pending means that a deployment has yet to pass its health check, or
	// someone else has staged one.
	Pending Outcome = "pending"
	// Done means that the host runs its image.
	Done Outcome = "done"
	// Superseded means that the host was taken to another image by other means.
	Superseded Outcome = "superseded"
	// Unchanged means that the first boot ended in an earlier run.
	Unchanged Outcome = "unchanged"
)

// Result is the outcome of a run.
type Result struct {
	Outcome Outcome `json:"outcome"`
	Target
	// Seeded lists the files that this run wrote.
	Seeded []string `json:"seeded"`
}

// Target is an image that a first boot has set out for.
type Target struct {
	Source Source `json:"source"`
	Image  string `json:"image"`
	Digest string `json:"digest"`
}

const (
	defaultPause = 5 * time.Second
	longestPause = time.Minute
	// maxReboots ends the loop of a loader that never starts what is staged.
	maxReboots = 3
)

// Run takes the first boot as far as it can go without a reboot, and then starts one.
func (j Job) Run(ctx context.Context) (*Result, error) {
	unlock, err := lock(j.Places.Run)
	if err != nil {
		return nil, err
	}
	defer unlock()
	p, err := readProgress(j.Places.Var)
	if err != nil {
		return nil, err
	}
	result := &Result{Seeded: []string{}}
	if p.finished || p.Reached.Digest != "" {
		result.Outcome, result.Target = Unchanged, p.Reached
		return result, j.finish(p)
	}
	if p.Origin == "" && (!j.SeedOnly || !j.Places.LatePosition) {
		at, err := j.Host.Position(ctx)
		if err != nil {
			return nil, err
		}
		p.Origin = cmp.Or(at.Booted, at.Staged)
		if err := p.save(); err != nil {
			return nil, err
		}
	}
	if result.Seeded, err = j.seed(p); err == nil && j.Places.Relabel != nil {
		err = j.Places.Relabel(ctx, slices.Collect(maps.Keys(p.Seeded)))
	}
	if err != nil {
		return nil, err
	}
	if j.SeedOnly {
		result.Outcome = Seeded
		return result, nil
	}
	result.Outcome, result.Target, err = j.waitOut(ctx, p)
	if err == nil && result.Outcome == Staged && j.Reboot != nil {
		err = j.reboot(ctx, p, result.Digest)
	}
	return result, err
}

// waitOut starts each try afresh, since the host may have changed in the meantime.
func (j Job) waitOut(ctx context.Context, p *progress) (Outcome, Target, error) {
	for pause := cmp.Or(j.Pause, defaultPause); ; pause = min(2*pause, longestPause) {
		outcome, target, err := j.advance(ctx, p)
		if errors.Is(err, ErrMoved) {
			continue
		}
		var absent *registry.TryLaterError
		if !errors.As(err, &absent) {
			return outcome, target, err
		}
		j.Log.Infof("waiting for the registry of %s: %v", target.Image, absent.Err)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return "", target, fmt.Errorf("stopped waiting for %s: %w", target.Image, context.Cause(ctx))
		}
	}
}

func (j Job) advance(ctx context.Context, p *progress) (Outcome, Target, error) {
	at, err := j.Host.Position(ctx)
	if err != nil {
		return "", Target{}, err
	}
	// The sources are not asked again, since they may have come with the generic image.
	if arrived := p.attempt(at.Booted); arrived != nil {
		return j.end(p, at, Done, arrived.Target)
	}
	if at.Booted != "" && at.Booted != p.Origin || at.Moved && len(p.Attempts) == 0 {
		return j.end(p, at, Superseded, Target{Digest: at.Booted})
	}
	staged := p.attempt(at.Staged)
	if staged == nil && at.Staged != "" && at.Booted != "" {
		return Pending, Target{Digest: at.Staged}, nil
	}
	target, ref, err := j.Places.findImage()
	switch {
	case err != nil:
		return "", target, err
	case target.Image == "":
		j.warnOfSecrets()
		return NoImage, target, nil
	case staged != nil && staged.Image == target.Image:
		return Staged, staged.Target, nil
	case at.Booted != "" && strings.HasSuffix(target.Image, "@"+at.Booted):
		target.Digest = at.Booted
	default:
		if target.Digest, err = j.Host.Resolve(ctx, ref); err != nil {
			return "", target, fmt.Errorf("%s names %s: %w", target.Source.place(), target.Image, err)
		}
	}
	if target.Digest == at.Booted {
		// An earlier target must not take over at the next boot.
		if staged != nil {
			if err := j.Host.Stage(ctx, at, ref, target.Digest); err != nil {
				return "", target, err
			}
		}
		return j.end(p, at, Done, target)
	}
	if err := p.begin(target); err != nil {
		return "", target, err
	}
	return Staged, target, j.Host.Stage(ctx, at, ref, target.Digest)
}

func (j Job) reboot(ctx context.Context, p *progress, digest string) error {
	attempt := p.attempt(digest)
	if attempt.Reboots >= maxReboots {
		return fmt.Errorf("%s is staged, and %d reboots did not start it: see that the firmware starts this disk's loader, and that the loader has no fixed default", digest, attempt.Reboots)
	}
	attempt.Reboots++
	if err := p.save(); err != nil {
		return err
	}
	j.Log.Infof("rebooting into %s (%s)", attempt.Image, digest)
	return j.Reboot(ctx)
}
