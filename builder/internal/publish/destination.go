package publish

import (
	"context"
	"sync"

	"github.com/containers/image/v5/pkg/blobinfocache/none"
	"github.com/containers/image/v5/types"
	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/registry"
)

// Destination is where one image will be pushed.
type Destination struct {
	to     registry.Ref
	opts   registry.Options
	cancel context.CancelFunc
	ready  sync.WaitGroup
	// conn and previous are nil where they could not be had.
	conn     types.ImageDestination
	previous map[digest.Digest]bool
}

// Approach connects to a registry and reads the tag while the image is still
// being made. It writes nothing, and leaves any failure for the push to meet.
func Approach(ctx context.Context, to registry.Ref, opts registry.Options) *Destination {
	d := &Destination{to: to, opts: opts}
	ctx, d.cancel = context.WithCancel(ctx)
	if to.Remote() {
		opts.Attempts = 1
		d.ready.Go(func() { d.conn, _ = connect(ctx, to, opts) })
		d.ready.Go(func() { d.previous = previousBlobs(ctx, to, opts) })
	}
	return d
}

// Close drops a connection that no push has taken.
func (d *Destination) Close() {
	d.cancel()
	if conn, _ := d.take(); conn != nil {
		_ = conn.Close()
	}
}

func (d *Destination) take() (conn types.ImageDestination, previous map[digest.Digest]bool) {
	d.ready.Wait()
	conn, d.conn = d.conn, nil
	return conn, d.previous
}

// connect makes the first request, since a destination remembers for good how
// that one failed and must then be made anew.
func connect(ctx context.Context, to registry.Ref, opts registry.Options) (types.ImageDestination, error) {
	sys, err := opts.System(to)
	if err != nil {
		return nil, err
	}
	reference, err := to.Reference()
	if err != nil {
		return nil, err
	}
	var conn types.ImageDestination
	err = opts.Retry(ctx, to, func(ctx context.Context, _ *registry.Watch) (err error) {
		if conn, err = reference.NewImageDestination(ctx, sys); err != nil || !to.Remote() {
			return err
		}
		if _, _, err = conn.TryReusingBlob(ctx, blobInfo(v1.DescriptorEmptyJSON), none.NoCache, false); err != nil {
			_ = conn.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return conn, nil
}
