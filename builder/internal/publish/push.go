// Package publish writes images, with their signatures, to registries and local places.
package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/containers/image/v5/manifest"
	"github.com/containers/image/v5/types"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/internal/progress"
	"github.com/hostlayer/hostlayer/internal/registry"
)

const (
	parallelBlobs = 8
	smallBlob     = 1 << 20
)

// Push writes r to one place, unsigned.
func Push(ctx context.Context, r *image.Release, to registry.Ref, opts registry.Options) error {
	t := &Targets{all: []*destination{{to: to, opts: opts}}}
	defer t.Preconnect(ctx)()
	return t.Push(ctx, r)
}

// Push writes r to each place. A tag moves only once all that it needs is
// stored, so a failure leaves it naming what it named before; in a folder it also
// leaves no file behind. No registry's tag moves until every destination has the image.
func (t *Targets) Push(ctx context.Context, r *image.Release) (err error) {
	var (
		hints  = mountHints(r)
		pushes []*push
		moved  []string
	)
	defer func() {
		for _, p := range pushes {
			err = errors.Join(err, p.close())
		}
		if err != nil && len(moved) > 0 {
			err = fmt.Errorf("%w\nthe image was written to %s: run the command again for the rest", err, strings.Join(moved, " and "))
		}
	}()
	var remote, local []*push
	for _, dest := range t.all {
		p := &push{destination: dest, release: r, hints: hints, progress: progress.New(dest.opts.Log)}
		p.dest = dest.take()
		if pushes = append(pushes, p); !p.to.Remote() {
			local = append(local, p)
			continue
		}
		p.mountAll, remote = len(remote) > 0, append(remote, p)
		if err := p.upload(ctx, p.to); err != nil {
			return fmt.Errorf("write %s: %w", p.to, err)
		}
	}
	for _, p := range append(local, remote...) {
		if err := p.finish(ctx); err != nil {
			return fmt.Errorf("write %s: %w", p.to, err)
		}
		moved = append(moved, p.to.String())
		if !p.to.Remote() {
			if err := p.finishDeltas(ctx); err != nil {
				return fmt.Errorf("write %s: %w", p.to, err)
			}
		}
	}
	return nil
}

// push is the writing of one release to one place.
type push struct {
	release *image.Release
	*destination
	// mountAll is set where an earlier destination may have every blob.
	mountAll bool
	hints    types.BlobInfoCache
	progress *progress.Display

	dest types.ImageDestination
}

// upload writes all but the tag to target, which is p.to or its staging folder.
func (p *push) upload(ctx context.Context, target registry.Ref) (err error) {
	if p.dest == nil {
		if p.dest, err = connect(ctx, target, p.opts); err != nil {
			return err
		}
	}
	if err := p.putBlobs(ctx, p.previous); err != nil {
		return err
	}
	for _, instance := range p.release.Instances {
		if err := p.putManifest(ctx, instance.Data, &instance.Digest); err != nil {
			return err
		}
	}
	// Some registries take a signature only for a manifest that they have.
	if len(p.signatures) > 0 && p.to.Remote() {
		if err := p.putManifest(ctx, p.release.Data, &p.release.Digest); err != nil {
			return err
		}
	}
	if err := p.putSignatures(ctx); err != nil || !p.to.Remote() {
		return err
	}
	// A host that sees the tag move must find the deltas.
	return p.putDeltas(ctx)
}

// finish moves the tag. A local place is written whole here, since it is locked meanwhile.
func (p *push) finish(ctx context.Context) error {
	if p.to.Remote() {
		return p.tag(ctx)
	}
	write := func(target registry.Ref) error {
		if err := p.upload(ctx, target); err != nil {
			return errors.Join(err, p.close())
		}
		return errors.Join(p.tag(ctx), p.close())
	}
	if p.to.Transport == registry.Storage {
		return write(p.to)
	}
	stage, err := openStage(ctx, p.to, p.opts)
	if err != nil {
		return err
	}
	defer stage.close()
	if err := write(stage.ref); err != nil {
		return err
	}
	return stage.commit(p.release)
}

func (p *push) tag(ctx context.Context) error {
	if err := p.putManifest(ctx, p.release.Data, nil); err != nil {
		return err
	}
	return p.dest.Commit(ctx, written{p.dest.Reference(), p.release.Data})
}

func (p *push) close() error {
	dest := p.dest
	if p.dest = nil; dest == nil {
		return nil
	}
	return dest.Close()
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
	for _, b := range p.release.Contents {
		if present[b.Digest] || p.holds(b.Descriptor) {
			continue
		}
		group.Go(func() error {
			return p.opts.Retry(ctx, p.to, func(ctx context.Context, watch *registry.Watch) error { return p.putBlob(ctx, b, watch) })
		})
	}
	return group.Wait()
}

func (p *push) putBlob(ctx context.Context, b image.Content, watch *registry.Watch) error {
	info, isConfig := blobInfo(b.Descriptor), b.IsConfig
	// PutBlob asks a registry for the blob itself, so asking first pays only where it may save a read.
	if !isConfig && (p.mountAll || b.From.Remote() || b.Size > smallBlob || !p.to.Remote()) {
		if reused, _, err := p.dest.TryReusingBlob(ctx, info, p.hints, false); reused || err != nil {
			return err
		}
	}
	watch.Pause()
	var putErr error
	err := b.Read(ctx, func(bytes io.Reader) error {
		counted, stop := p.progress.Track("write blob "+registry.Short(b.Digest), b.Size, bytes)
		defer stop()
		watch.Restart()
		defer watch.Pause()
		_, putErr = p.dest.PutBlob(ctx, uploadReader{counted, watch}, info, p.hints, isConfig)
		return putErr
	})
	// The source has had its own retries, and is not the destination's fault.
	if err != nil && ctx.Err() == nil && (!errors.Is(err, putErr) || errors.Is(err, registry.ErrWrongBytes)) {
		return registry.Final(err)
	}
	return err
}

// uploadReader runs the stall clock only while the destination keeps it waiting.
type uploadReader struct {
	source io.Reader
	watch  *registry.Watch
}

func (u uploadReader) Read(p []byte) (int, error) {
	u.watch.Pause()
	defer u.watch.Restart()
	return u.source.Read(p)
}

// putManifest writes a manifest by its digest, or with none to the tag.
func (p *push) putManifest(ctx context.Context, data []byte, untagged *digest.Digest) error {
	put := func() error {
		return p.opts.Retry(ctx, p.to, func(ctx context.Context, _ *registry.Watch) error { return p.dest.PutManifest(ctx, data, untagged) })
	}
	err := put()
	if err != nil && len(p.previous) > 0 && !errors.As(err, new(*registry.TryLaterError)) {
		// The registry may have collected a blob that its tag still lists.
		p.previous = nil
		if err = p.putBlobs(ctx, nil); err == nil {
			err = put()
		}
	}
	return err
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
