// Package base reads a base image as a file tree without unpacking it. Each layer
// is streamed once into an index, which is cached by the layer's digest.
package base

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/parallel"
	"github.com/hostlayer/hostlayer/layers"
)

// Options say where indexes are kept.
type Options struct {
	Cache cache.Dir
	// Remote, if set, is asked for what the disk cache lacks.
	Remote cache.Store
	// Memory, if set, is asked first.
	Memory *Memory
	Log    *notice.Log

	// cachedOnly makes a layer that neither Memory nor Cache has an error.
	cachedOnly bool
}

// Memory keeps the layers of the indexes that were opened with it, one after another.
// Its zero value is empty.
type Memory struct{ slots sync.Map }

// Index is the tree of a base's stacked layers. It implements tree.Memory, and is safe
// for concurrent use.
type Index struct {
	// ctx is Open's, kept because ReadFile takes none.
	ctx  context.Context
	opts Options
	// slots has one element for each layer. A repeated layer shares its slot.
	slots    []*slot
	distinct []*slot
	root     *node
	paths    int
	faults   Faults

	// mu guards the entries' data, what follows, and the changing parts of slots.
	mu sync.Mutex
	// large holds fetched files that are too large for the cache.
	large   map[*entry]string
	fetched int64
	// seedUsage is nil until the layers stacked so far are measured.
	seedUsage *layers.Usage
}

// blob is a layer of the image, to be read when its index is not enough.
type blob struct {
	digest, diffID digest.Digest
	read           func(ctx context.Context, use func(io.Reader) error) error
}

type origin int

const (
	fromDisk origin = iota
	fromRemote
	fromBlob
)

// slot is a layer with its index.
type slot struct {
	blob   blob
	index  *layer
	origin origin
	// unsaved is set while the disk cache lacks some of index. encoded is made on demand.
	unsaved bool
	encoded []byte
}

// name is that of the slot's cache entry. The digest was validated.
func (s *slot) name() string {
	return codecVersion + "-" + s.blob.digest.Algorithm().String() + "-" + s.blob.digest.Encoded()
}

func (s *slot) opener(ctx context.Context) opener {
	return func(use func(io.Reader) error) error { return s.blob.read(ctx, use) }
}

// wrap is for errors that do not come through read, which names the layer itself.
func (s *slot) wrap(err error) error {
	return fmt.Errorf("base layer %s: %w", s.blob.digest, err)
}

// workers keeps a few transfers going on a small machine, and memory bounded on a large one.
func workers() int { return min(max(parallel.Workers(), 4), 8) }

func open(ctx context.Context, blobs []blob, opts Options) (*Index, error) {
	ix := &Index{ctx: ctx, opts: opts, root: newDir(), large: map[*entry]string{}}
	known := map[[2]digest.Digest]*slot{}
	for _, b := range blobs {
		if err := b.digest.Validate(); err != nil {
			return nil, refuse("the base names a layer %.100q (%w)", b.digest, err)
		}
		key := [2]digest.Digest{b.digest, b.diffID}
		if known[key] == nil {
			known[key] = &slot{blob: b}
			ix.distinct = append(ix.distinct, known[key])
		}
		ix.slots = append(ix.slots, known[key])
	}
	if err := ix.loadAll(ctx); err != nil {
		return nil, err
	}
	for i, s := range ix.slots {
		if err := ix.stack(i, s.index); err != nil {
			return nil, s.wrap(err)
		}
	}
	return ix, nil
}

func (ix *Index) loadAll(ctx context.Context) error {
	var entries, text atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers())
	for _, s := range ix.distinct {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := ix.load(ctx, s); err != nil {
				return err
			}
			size := s.index.kept
			for i := range s.index.entries {
				size += int64(s.index.entries[i].textSize())
			}
			if entries.Add(int64(len(s.index.entries))) > maxImagePaths || text.Add(size) > maxImageText {
				return refuse("the base has more than %d paths, or an index of more than %d MiB", maxImagePaths, maxImageText>>20)
			}
			return nil
		})
	}
	return group.Wait()
}

func (ix *Index) load(ctx context.Context, s *slot) error {
	if memory := ix.opts.Memory; memory != nil {
		known, _ := memory.slots.Swap(s.name(), s)
		if last, ok := known.(*slot); ok && last.blob.diffID == s.blob.diffID && last.index != nil && ix.adopt(s, last.encode(), "remembered") {
			s.origin, s.unsaved = last.origin, last.unsaved
			return nil
		}
	}
	if data, err := ix.opts.Cache.GetIndex(ctx, s.name(), maxEncodedSize); err == nil && ix.adopt(s, data, "cached") {
		return nil
	}
	if ix.opts.cachedOnly {
		return fs.ErrNotExist
	}
	s.unsaved = true
	if ix.opts.Remote != nil {
		data, err := ix.opts.Remote.GetIndex(ctx, s.name(), maxEncodedSize)
		if err == nil && ix.adopt(s, data, "published") {
			s.origin = fromRemote
			return nil
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil {
			ix.opts.Log.Warnf("cannot fetch the published index of base layer %s, so the layer is read: %v", s.blob.digest, err)
		}
	}
	index, err := scan(s.opener(ctx))
	if err != nil {
		return err
	}
	index.digest, index.diffID = s.blob.digest, s.blob.diffID
	s.index, s.origin = index, fromBlob
	return nil
}

// adopt takes an encoded index if it is valid. With the diff ID compared, a warm
// cache lets no image through that reading the layer would refuse.
func (ix *Index) adopt(s *slot, data []byte, where string) bool {
	if data == nil {
		return false
	}
	index, err := decode(data)
	if err == nil && (index.digest != s.blob.digest || index.diffID != s.blob.diffID) {
		err = errors.New("it describes another layer")
	}
	if err != nil {
		ix.opts.Log.Infof("ignoring the %s index of base layer %s: %v", where, s.blob.digest, err)
		return false
	}
	s.index = index
	return true
}

// Extend stacks one more layer, whose plain tar read gives. Nothing else may use
// the Index meanwhile.
func (ix *Index) Extend(sum, diffID digest.Digest, read func(context.Context, func(io.Reader) error) error) error {
	s := &slot{blob: blob{sum, diffID, read}}
	if err := ix.load(ix.ctx, s); err != nil {
		return err
	}
	ix.slots, ix.distinct = append(ix.slots, s), append(ix.distinct, s)
	ix.seedUsage = nil
	return ix.stack(len(ix.slots)-1, s.index)
}
