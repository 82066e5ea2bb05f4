package base

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

func (s *slot) encode() []byte {
	if s.encoded == nil {
		s.encoded = s.index.encode()
	}
	return s.encoded
}

// CacheNeed returns what Save would write. ReadFile may add to it.
func (ix *Index) CacheNeed() space.Need {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	need := space.Need{Dir: ix.opts.Cache.Path}
	for _, s := range ix.distinct {
		if ix.goesToDisk(s) {
			need.Bytes += tarball.Blocks(int64(len(s.encode())))
			need.Inodes++
		}
	}
	if need.Inodes > 0 {
		// The cache's two directories, which may be new.
		need.Bytes += 2 * tarball.Blocks(1)
		need.Inodes += 2
	}
	return need
}

func (ix *Index) goesToDisk(s *slot) bool {
	return s.unsaved && ix.opts.Cache.Path != "" && ix.opts.Cache.Takes(int64(len(s.encode())))
}

// Save writes new indexes to the cache on disk, and marks the others as used.
func (ix *Index) Save() error {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	for _, s := range ix.distinct {
		if ix.goesToDisk(s) {
			if err := ix.opts.Cache.PutIndex(ix.ctx, s.name(), s.encode()); err != nil {
				return err
			}
			s.unsaved = false
		}
		ix.opts.Cache.Touch(cache.Index, s.name())
	}
	return nil
}

// Publish gives the Remote the indexes that it lacks, and those that have gained
// a file's bytes. It stops at the first failure.
func (ix *Index) Publish(ctx context.Context) error {
	if ix.opts.Remote == nil {
		return nil
	}
	ix.mu.Lock()
	defer ix.mu.Unlock()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers())
	for _, s := range ix.distinct {
		group.Go(func() error {
			if ctx.Err() != nil || s.origin == fromRemote || s.origin == fromDisk && ix.opts.Remote.Has(ctx, cache.Index, s.name()) {
				return ctx.Err()
			}
			if err := ix.opts.Remote.PutIndex(ctx, s.name(), s.encode()); err != nil {
				return s.wrap(err)
			}
			s.origin = fromRemote
			return nil
		})
	}
	return group.Wait()
}
