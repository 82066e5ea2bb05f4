package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/sign"
	"github.com/hostlayer/hostlayer/internal/registry"
)

func (p *push) putSignatures(ctx context.Context) error {
	put := p.putSignatureFile
	if p.to.Remote() {
		put = p.attach
	}
	for _, signature := range p.release.signatures {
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
	all := append(former.Layers, signature.Layer()) //nolint:gocritic // former ends here
	config := v1.Image{RootFS: v1.RootFS{Type: "layers"}}
	for _, layer := range all {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.Digest)
	}
	var holder Image
	if err := holder.seal(config, all, nil); err != nil {
		return err
	}
	for _, b := range []blob{inMemory(signature.Layer(), ready(signature.Payload)), holder.configBlob()} {
		if err := p.opts.Retry(ctx, at, func(ctx context.Context, watch *registry.Watch) error { return p.putBlob(ctx, b, watch) }); err != nil {
			return err
		}
	}
	dest, err := connect(ctx, at, p.opts)
	if err != nil {
		return err
	}
	return errors.Join(p.opts.Retry(ctx, at, func(ctx context.Context, _ *registry.Watch) error {
		return dest.PutManifest(ctx, holder.manifestJSON, nil)
	}), dest.Close())
}

// ownManifest reads a manifest from the registry that a push would write to.
func ownManifest(ctx context.Context, ref registry.Ref, opts registry.Options) (manifest v1.Manifest, err error) {
	sys, err := opts.Unmirrored(ref)
	if err != nil {
		return manifest, err
	}
	reference, err := ref.Reference()
	if err != nil {
		return manifest, err
	}
	err = opts.Retry(ctx, ref, func(ctx context.Context, _ *registry.Watch) error {
		source, err := reference.NewImageSource(ctx, sys)
		if err != nil {
			return err
		}
		defer source.Close() //nolint:errcheck // only read
		data, _, err := source.GetManifest(ctx, nil)
		if err != nil {
			return err
		}
		return json.Unmarshal(data, &manifest)
	})
	return manifest, err
}
