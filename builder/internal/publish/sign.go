package publish

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/sign"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// These mark the errors for which the command line has advice.
var (
	ErrNoIdentity  = errors.New("the signature has no name to claim")
	ErrBadIdentity = errors.New("the name to sign is no image in a registry")
)

// identityFor returns the name that a signature will claim, or refuses a
// destination that would lose the signature.
func identityFor(to registry.Ref, given string) (string, error) {
	switch {
	case !to.Remote() && to.Transport != registry.Dir:
		return "", errdefs.Errorf(errdefs.BadInput, "%s cannot hold a signature: write to a registry or to dir:", to)
	case given == "" && to.Remote():
		return to.String(), nil
	case given == "":
		return "", errdefs.Mark(ErrNoIdentity, errdefs.Errorf(errdefs.BadInput, "a signature names its image, and %s has no name", to))
	}
	identity, err := registry.Parse(given)
	if err != nil || !identity.Remote() || identity.Digest != "" {
		return "", errdefs.Mark(ErrBadIdentity, errdefs.Errorf(errdefs.BadInput, "%q: write it like registry.example.com/os/worker:latest", given))
	}
	return identity.String(), nil
}

// Sign signs each manifest of r, since some tools check the index and some the
// platform's image. It writes nothing, and with no key does nothing.
func (t *Targets) Sign(r *image.Release) error {
	if t.key == nil {
		return nil
	}
	for _, d := range t.all {
		for _, manifest := range append([]image.Manifest{r.Manifest}, r.Instances...) {
			signature, err := t.key.Sign(d.identity, manifest.Digest)
			if err != nil {
				return err
			}
			d.signatures = append(d.signatures, signature)
		}
	}
	return nil
}

func (p *push) putSignatures(ctx context.Context) error {
	put := p.putSignatureFile
	if p.to.Remote() {
		put = p.attach
	}
	for _, signature := range p.signatures {
		if err := put(ctx, signature); err != nil {
			return fmt.Errorf("the signature could not be stored, so the tag has not moved: %w", err)
		}
	}
	return nil
}

func (p *push) putSignatureFile(ctx context.Context, signature sign.Signature) error {
	file, err := signature.File()
	if err != nil {
		return err
	}
	instance := &signature.Of
	if signature.Of == p.release.Digest {
		instance = nil
	}
	return p.dest.PutSignatures(ctx, [][]byte{file}, instance)
}

// attach adds a signature to those that the registry has for the manifest.
func (p *push) attach(ctx context.Context, signature sign.Signature) (err error) {
	at := p.to
	at.Tag = signature.Tag()
	former, err := ownManifest(ctx, at, p.opts)
	if err != nil && !registry.IsAbsent(err) {
		return err
	}
	if slices.ContainsFunc(former.Layers, signature.Repeats) {
		return nil
	}
	holder, err := image.Attachment(append(former.Layers, signature.Layer()))
	if err != nil {
		return err
	}
	holder.Add(image.InMemory(signature.Layer(), image.Loaded(signature.Payload)))
	for _, b := range holder.Contents {
		if err := p.opts.Retry(ctx, at, func(ctx context.Context, watch *registry.Watch) error { return p.putBlob(ctx, b, watch) }); err != nil {
			return err
		}
	}
	dest, err := connect(ctx, at, p.opts)
	if err != nil {
		return err
	}
	return errors.Join(p.opts.Retry(ctx, at, func(ctx context.Context, _ *registry.Watch) error {
		return dest.PutManifest(ctx, holder.Data, nil)
	}), dest.Close())
}
