package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/opencontainers/go-digest"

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
	case !holdsSignatures(to):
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

func holdsSignatures(to registry.Ref) bool { return to.Remote() || to.Transport == registry.Dir }

func (p *push) putSignatures(ctx context.Context) error {
	put := p.putSignatureFiles
	if p.to.Remote() {
		put = p.attachAll
	}
	if err := put(ctx); err != nil {
		return fmt.Errorf("the signature could not be stored, so the tag has not moved: %w", err)
	}
	return nil
}

// putSignatureFiles gives the library all of a manifest's at once, since it numbers them anew at each call.
func (p *push) putSignatureFiles(ctx context.Context) error {
	files := map[digest.Digest][][]byte{}
	for _, signature := range p.signatures {
		file, err := signature.File()
		if err != nil {
			return err
		}
		files[signature.Of] = append(files[signature.Of], file)
	}
	for manifest, all := range files {
		instance := &manifest
		if manifest == p.release.Digest {
			instance = nil
		}
		if err := p.dest.PutSignatures(ctx, all, instance); err != nil {
			return err
		}
	}
	return nil
}

func (p *push) attachAll(ctx context.Context) error {
	for _, signature := range p.signatures {
		if err := p.attach(ctx, signature); err != nil {
			return err
		}
	}
	return nil
}

// attach adds a signature to those that the registry has for the manifest.
func (p *push) attach(ctx context.Context, signature sign.Signature) (err error) {
	at := p.to
	at.Tag = sign.Tag(signature.Of)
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

// maxPayload is what containers/image reads of a signature.
const maxPayload = 4 << 20

// readSignatures returns the sigstore signatures that a registry or a dir has for a manifest.
func readSignatures(ctx context.Context, from registry.Ref, manifest digest.Digest, isTop bool, opts registry.Options) ([]sign.Signature, error) {
	switch {
	case from.Remote():
		return readAttached(ctx, from, manifest, opts)
	case from.Transport != registry.Dir:
		return nil, nil
	}
	prefix := manifest.Encoded() + "."
	if isTop {
		prefix = ""
	}
	var all []sign.Signature
	for n := 1; ; n++ {
		file, err := os.ReadFile(filepath.Join(from.Name, prefix+"signature-"+strconv.Itoa(n)))
		if errors.Is(err, fs.ErrNotExist) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		if signature, ok, err := sign.ParseFile(manifest, file); err != nil {
			return nil, err
		} else if ok {
			all = append(all, signature)
		}
	}
}

func readAttached(ctx context.Context, at registry.Ref, manifest digest.Digest, opts registry.Options) (all []sign.Signature, err error) {
	at.Tag, at.Digest = sign.Tag(manifest), ""
	holder, err := registry.Open(ctx, at, opts)
	if registry.IsAbsent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer holder.Close() //nolint:errcheck // only read
	for i, layer := range holder.Manifest.Layers {
		if layer.Size > maxPayload {
			return nil, fmt.Errorf("%s holds %d bytes, more than any signature", at, layer.Size)
		}
		signature := sign.Signature{Of: manifest, MediaType: layer.MediaType, Annotations: layer.Annotations}
		if err := holder.ReadBlob(ctx, i, func(payload io.Reader) (err error) {
			signature.Payload, err = io.ReadAll(payload)
			return err
		}); err != nil {
			return nil, err
		}
		all = append(all, signature)
	}
	return all, nil
}
