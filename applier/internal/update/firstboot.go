package update

import (
	"context"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/firstboot"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// FirstBoot is the engine as a first boot uses it.
type FirstBoot struct {
	*Engine
	// Request says how to pull. Its Ref is not used.
	Request backend.Request
}

func position(s *backend.State) firstboot.Position {
	at := firstboot.Position{Moved: s.Updated}
	if s.Booted != nil {
		at.Booted, at.Proven = s.Booted.Digest, s.Booted.Healthy
	}
	if s.Staged != nil && !s.Staged.CutOff {
		at.Staged = s.Staged.Digest
	}
	return at
}

// Position implements firstboot.Host.
func (f FirstBoot) Position(ctx context.Context) (firstboot.Position, error) {
	state, err := f.Backend.State(ctx)
	if err != nil {
		return firstboot.Position{}, err
	}
	return position(state), nil
}

// Resolve implements firstboot.Host. It takes no lock, since it may wait long for a registry.
func (f FirstBoot) Resolve(ctx context.Context, ref registry.Ref) (resolved string, err error) {
	f.Request.Ref, f.Request.DryRun = ref, true
	err = f.Apply(ctx, ApplyOptions{Request: f.Request}, func(applied *Applied) error {
		resolved = applied.Digest
		return nil
	})
	return resolved, err
}

// Stage implements firstboot.Host.
func (f FirstBoot) Stage(ctx context.Context, from firstboot.Position, ref registry.Ref, resolved string) error {
	s, err := f.begin(ctx, "firstboot", false)
	if err != nil {
		return err
	}
	defer s.end()
	if at := position(s.state); at.Booted != from.Booted || at.Staged != from.Staged {
		return firstboot.ErrMoved
	}
	f.Request.Ref, f.Request.ExpectDigest = ref, digest.Digest(resolved)
	_, err = s.apply(ctx, ApplyOptions{Request: f.Request})
	return err
}
