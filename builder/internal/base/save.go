package base

import (
	"context"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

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
	need := space.Need{Dir: ix.opts.CacheDir}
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
	return s.unsaved && ix.cache.dir != "" && ix.cache.takes(s.encode())
}

// Save writes new indexes to the cache and the Remote, and trims the cache. A build
// needs neither, so a failure is a warning; the error is that of Open's context.
func (ix *Index) Save() error {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	if err := ix.saveToDisk(); err != nil {
		ix.opts.Log.Warnf("cannot write the cache, so the next build may read the base again: %v; choose another --cache-dir", err)
	}
	if err := ix.publish(); err != nil && ix.ctx.Err() == nil {
		ix.opts.Log.Warnf("cannot publish the index: %v", err)
	}
	return ix.ctx.Err()
}

func (ix *Index) saveToDisk() error {
	for _, s := range ix.distinct {
		if ix.goesToDisk(s) {
			if err := ix.cache.write(s.blob.digest, s.encode()); err != nil {
				return err
			}
			s.unsaved = false
		}
		ix.cache.touch(s.blob.digest)
	}
	return ix.cache.trim()
}

func (ix *Index) publish() error {
	if ix.opts.Remote == nil {
		return nil
	}
	prober, canProbe := ix.opts.Remote.(interface {
		Has(context.Context, digest.Digest) bool
	})
	var group errgroup.Group
	group.SetLimit(workers())
	for _, s := range ix.distinct {
		group.Go(func() error {
			if s.origin == fromRemote || s.origin == fromDisk && (!canProbe || prober.Has(ix.ctx, s.blob.digest)) {
				return nil
			}
			if err := ix.opts.Remote.Put(ix.ctx, s.blob.digest, s.encode()); err != nil {
				return s.wrap(err)
			}
			s.origin = fromRemote
			return nil
		})
	}
	return group.Wait()
}
