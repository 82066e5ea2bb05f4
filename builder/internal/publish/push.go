package publish

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/containers/image/v5/manifest"
	"github.com/containers/image/v5/types"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/internal/progress"
	"github.com/hostlayer/hostlayer/internal/registry"
)

const (
	parallelBlobs = 8
	smallBlob     = 1 << 20
)

// blob is a layer or the config, with a way to its bytes.
type blob struct {
	v1.Descriptor
	read func(ctx context.Context, use func(io.Reader) error) error
	// mountable is set where another repository may have the blob.
	mountable bool
	isConfig  bool
}

func (img *Image) blobs() []blob {
	var all []blob
	for i, layer := range img.base.Image.Manifest.Layers {
		all = append(all, blob{Descriptor: layer, mountable: true, read: func(ctx context.Context, use func(io.Reader) error) error {
			return img.base.Image.ReadBlob(ctx, i, use)
		}})
	}
	for _, layer := range img.Added {
		added := inMemory(layer.descriptor(), layer.load)
		added.mountable = layer.alsoIn.Remote()
		all = append(all, added)
	}
	return append(all, img.configBlob())
}

func (img *Image) configBlob() blob {
	config := inMemory(img.manifest.Config, ready(img.configJSON))
	config.isConfig = true
	return config
}

func inMemory(descriptor v1.Descriptor, load func() ([]byte, error)) blob {
	return blob{Descriptor: descriptor, read: func(_ context.Context, use func(io.Reader) error) error {
		data, err := load()
		if err != nil {
			return err
		}
		return use(bytes.NewReader(data))
	}}
}

// Push writes the image. The tag moves last, so a failure leaves to naming what
// it named before; in a folder it also leaves no file behind.
func (img *Image) Push(ctx context.Context, to registry.Ref, opts registry.Options) error {
	dest := Approach(ctx, to, opts)
	defer dest.Close()
	return img.alone().PushTo(ctx, dest)
}

// PushTo is Push, to a destination that was approached earlier.
func (r *Release) PushTo(ctx context.Context, dest *Destination) error {
	if err := r.push(ctx, dest); err != nil {
		return fmt.Errorf("write %s: %w", dest.to, err)
	}
	return nil
}

func (r *Release) push(ctx context.Context, dest *Destination) error {
	to := dest.to
	p := &push{release: r, to: to, opts: dest.opts, hints: r.mountHints(), progress: progress.New(dest.opts.Log)}
	p.dest, p.previous = dest.take()
	if to.Remote() || to.Transport == registry.Storage {
		return p.run(ctx, to)
	}
	stage, err := openStage(to)
	if err != nil {
		return err
	}
	defer stage.close()
	if err := p.run(ctx, stage.ref); err != nil {
		return err
	}
	return stage.commit(r)
}

type push struct {
	release  *Release
	to       registry.Ref
	opts     registry.Options
	hints    types.BlobInfoCache
	progress *progress.Display

	dest     types.ImageDestination
	previous map[digest.Digest]bool
}

// run writes to target, which is p.to or its stage.
func (p *push) run(ctx context.Context, target registry.Ref) (err error) {
	if p.dest == nil {
		if p.dest, err = connect(ctx, target, p.opts); err != nil {
			return err
		}
	}
	defer func() { err = errors.Join(err, p.dest.Close()) }()

	if err := p.putBlobs(ctx, p.previous); err != nil {
		return err
	}
	err = p.putManifests(ctx)
	if err != nil && len(p.previous) > 0 && !errors.As(err, new(*registry.TryLaterError)) {
		// The registry may have collected a blob that its tag still lists.
		if err = p.putBlobs(ctx, nil); err == nil {
			err = p.putManifests(ctx)
		}
	}
	if err != nil {
		return err
	}
	return p.dest.Commit(ctx, written{p.dest.Reference(), p.release.top})
}

func blobInfo(blob v1.Descriptor) types.BlobInfo {
	return types.BlobInfo{Digest: blob.Digest, Size: blob.Size, MediaType: blob.MediaType}
}

func (p *push) putBlobs(ctx context.Context, present map[digest.Digest]bool) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelBlobs)
	if !p.dest.HasThreadSafePutBlob() {
		group.SetLimit(1)
	}
	for _, b := range p.release.blobs() {
		if present[b.Digest] || holds(p.to, b.Descriptor) {
			continue
		}
		group.Go(func() error {
			return p.opts.Retry(ctx, p.to, func(ctx context.Context, watch *registry.Watch) error { return p.putBlob(ctx, b, watch) })
		})
	}
	return group.Wait()
}

func (p *push) putBlob(ctx context.Context, b blob, watch *registry.Watch) error {
	info, isConfig := blobInfo(b.Descriptor), b.isConfig
	// PutBlob asks a registry for the blob itself, so asking first pays only where it may save a read.
	if !isConfig && (b.mountable || b.Size > smallBlob || !p.to.Remote()) {
		if reused, _, err := p.dest.TryReusingBlob(ctx, info, p.hints, false); reused || err != nil {
			return err
		}
	}
	watch.Pause()
	var putErr error
	err := b.read(ctx, func(bytes io.Reader) error {
		counted, stop := p.progress.Track("write blob "+registry.Short(b.Digest), b.Size, bytes)
		defer stop()
		watch.Restart()
		defer watch.Pause()
		_, putErr = p.dest.PutBlob(ctx, upload{counted, watch}, info, p.hints, isConfig)
		return putErr
	})
	// The source has had its own retries, and is not the destination's fault.
	if err != nil && ctx.Err() == nil && (!errors.Is(err, putErr) || errors.Is(err, registry.ErrWrongBytes)) {
		return registry.Final(err)
	}
	return err
}

// upload runs the stall clock only while the destination keeps it waiting.
type upload struct {
	source io.Reader
	watch  *registry.Watch
}

func (u upload) Read(p []byte) (int, error) {
	u.watch.Pause()
	defer u.watch.Restart()
	return u.source.Read(p)
}

// putManifests moves the tag only once all that it needs is stored, signatures included.
func (p *push) putManifests(ctx context.Context) error {
	put := func(data []byte, untagged *digest.Digest) error {
		return p.opts.Retry(ctx, p.to, func(ctx context.Context, _ *registry.Watch) error { return p.dest.PutManifest(ctx, data, untagged) })
	}
	r := p.release
	if len(r.images) > 1 {
		for _, img := range r.images {
			if err := put(img.manifestJSON, &img.Digest); err != nil {
				return err
			}
		}
	}
	// Some registries take a signature only for a manifest that they have.
	if len(r.signatures) > 0 && p.to.Remote() {
		if err := put(r.top, &r.Digest); err != nil {
			return err
		}
	}
	if err := p.putSignatures(ctx); err != nil {
		return err
	}
	return put(r.top, nil)
}

// written is the types.UnparsedImage that Commit asks for.
type written struct {
	reference types.ImageReference
	manifest  []byte
}

func (w written) Reference() types.ImageReference { return w.reference }

func (w written) Manifest(context.Context) ([]byte, string, error) {
	return w.manifest, manifest.GuessMIMEType(w.manifest), nil
}

func (written) Signatures(context.Context) ([][]byte, error) { return nil, nil }
