package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
)

const (
	// smallDownloads is how many layers that fit in memory are fetched at once.
	smallDownloads = 4
	// maxWaiting bounds the bytes of whole layers that wait to be unpacked.
	maxWaiting = readAhead
)

// Pull fetches and unpacks the layers that are missing, which must be distinct.
// Those that it finishes are kept, even if others fail or the program is killed.
func (s *Store) Pull(ctx context.Context, wanted []backend.Layer) error {
	var missing []backend.Layer
	for _, layer := range wanted {
		// A layer that is unpacked again is removed first, and may be mounted.
		if present, err := s.has(layer.DiffID); err != nil {
			return err
		} else if !present {
			missing = append(missing, layer)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	var small, large []backend.Layer
	var diffIDs []digest.Digest
	for _, layer := range missing {
		diffIDs = append(diffIDs, layer.DiffID)
		if layer.Needs.Tar < readAhead {
			small = append(small, layer)
		} else {
			large = append(large, layer)
		}
	}
	// A marker whose layer has gone would vouch for the one that is half unpacked.
	if err := s.unmark(diffIDs); err != nil {
		return err
	}
	if err := s.open(); err != nil {
		return err
	}

	var err error
	if s.stamp, err = s.root.NextStamp(); err != nil {
		return err
	}

	// Large layers go one by one, which bounds memory, and the small ones beside them.
	s.committer = newCommitter(s, len(missing))
	batch := batch{store: s, waiting: semaphore.NewWeighted(maxWaiting)}
	batch.work.Go(func() { batch.run(ctx, large, 1) })
	batch.run(ctx, small, smallDownloads)
	batch.work.Wait()
	return cmp.Or(batch.err, s.committer.close())
}

// batch collects the outcome of a pull. After a failure it starts no more
// layers, and lets those under way finish, since they need not be fetched again.
type batch struct {
	store   *Store
	work    sync.WaitGroup
	waiting *semaphore.Weighted
	// turn is held while a layer that has waited in memory is unpacked.
	turn sync.Mutex

	mu  sync.Mutex
	err error
}

func (b *batch) run(ctx context.Context, queue []backend.Layer, width int) {
	var group errgroup.Group
	group.SetLimit(width)
	for _, layer := range queue {
		group.Go(func() error {
			if !b.failed() {
				b.fetch(ctx, layer)
			}
			return nil
		})
	}
	_ = group.Wait()
}

// fetch unpacks a layer as it arrives. One that fits in memory waits there for
// its turn, so that the next download need not.
func (b *batch) fetch(ctx context.Context, layer backend.Layer) {
	var whole *stream
	var seen parents
	err := layer.Read(ctx, func(tar io.Reader) error {
		whole, seen = nil, parents{}
		stream := newStream(func(w io.Writer) error { return copyChecked(w, tar, layer.Limit, seen) })
		ended, err := stream.fill()
		if !ended {
			return b.store.put(layer.DiffID, stream, seen)
		}
		whole = stream
		return err
	})
	if err != nil || whole == nil {
		b.record(layer, err)
		return
	}
	weight := min(whole.size, maxWaiting)
	if err := b.waiting.Acquire(ctx, weight); err != nil {
		b.record(layer, err)
		return
	}
	b.work.Go(func() {
		defer b.waiting.Release(weight)
		b.turn.Lock()
		defer b.turn.Unlock()
		err := b.store.put(layer.DiffID, whole, seen)
		if err != nil {
			err = fmt.Errorf("layer %s: %w", layer.DiffID, err)
		}
		b.record(layer, err)
	})
}

func (b *batch) failed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err != nil
}

func (b *batch) record(layer backend.Layer, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		b.store.committer.keep(layer.DiffID)
	} else if b.err == nil {
		b.err = err
	}
}

// put unpacks one layer, and leaves it unmarked. The stream's producer fills seen.
func (s *Store) put(diffID digest.Digest, stream *stream, seen parents) error {
	err := s.unpack(diffID, s.committer.watch(stream))
	// The source's own error comes first: the caller retries by its type.
	if cause := stream.close(); cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	if err != nil {
		return fmt.Errorf("unpack into %s: %w", s.path(), typed(err))
	}
	return cmp.Or(stampFiles(s.root.Path(Locate(diffID).Dir), s.stamp), s.keepImplied(diffID, seen))
}
