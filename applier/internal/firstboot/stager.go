package firstboot

import (
	"context"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// Stager is the Host for any kind of host that can apply an image.
type Stager struct {
	// Kind is what each kind of host tells in its own way.
	Kind interface {
		Position() (Position, error)
		Places() (Places, error)
	}
	Apply func(context.Context, backend.ApplyOptions) (*backend.Result, error)
	// Request says how to pull. Its Ref is not used.
	Request backend.Request
}

// Position implements Host.
func (s Stager) Position() (Position, error) { return s.Kind.Position() }

// Resolve implements Host. It refuses a digest that has failed to boot.
func (s Stager) Resolve(ctx context.Context, ref registry.Ref) (string, error) {
	s.Request.Ref, s.Request.DryRun = ref, true
	result, err := s.Apply(ctx, backend.ApplyOptions{Request: s.Request})
	if err != nil {
		return "", err
	}
	return result.Digest, nil
}

// Stage implements Host.
func (s Stager) Stage(ctx context.Context, ref registry.Ref, sum string) error {
	s.Request.Ref, s.Request.ExpectDigest = ref, digest.Digest(sum)
	_, err := s.Apply(ctx, backend.ApplyOptions{Request: s.Request})
	return err
}
