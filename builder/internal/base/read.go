package base

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/tree"
)

var errStale = errors.New("a layer does not match its index: remove the cached or published index, and build again")

// ReadFile implements tree.Memory. For bytes that are not in the index it streams
// their layer, so name them all to Prefetch first.
func (ix *Index) ReadFile(name string) ([]byte, error) {
	n := ix.root.find(name)
	if n == nil || n.kind != kindFile {
		return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
	}
	ix.mu.Lock()
	defer ix.mu.Unlock()
	if err := ix.fetch([]*node{n}); err != nil {
		// Not wrapped where a missing blob would pass for a missing file.
		if errors.Is(err, fs.ErrNotExist) {
			err = errors.New(err.Error())
		}
		return nil, fmt.Errorf("read %s from the base: %w", name, err)
	}
	if n.hasData() {
		return []byte(n.data), nil
	}
	return []byte(ix.large[n.entry]), nil
}

// Prefetch reads the files, through any symlinks, in one pass over each layer that
// has some. Paths that are no regular file are passed over. Small files join the
// cache at Save, so the next build reads no layer for them.
func (ix *Index) Prefetch(paths []string) error {
	var files []*node
	for _, name := range paths {
		if resolved, _, ok := tree.Find(ix, name); ok {
			if n := ix.root.find(resolved); n.kind == kindFile {
				files = append(files, n)
			}
		}
	}
	ix.mu.Lock()
	defer ix.mu.Unlock()
	return ix.fetch(files)
}

func (ix *Index) fetch(files []*node) error {
	wants := map[*slot]map[int]want{}
	total := ix.fetched
	for _, n := range files {
		s := ix.slots[n.layer]
		if n.hasData() || ix.large[n.entry] != "" || wants[s][int(n.index)].data {
			continue
		}
		if total += n.size; total > maxRead {
			return errdefs.Errorf(errdefs.BadInput, "the configs change or link to more than %d MiB of the base's files, %s among them: "+
				"make such changes in the base", maxRead>>20, n.path)
		}
		if wants[s] == nil {
			wants[s] = map[int]want{}
		}
		wants[s][int(n.index)] = want{data: true}
	}
	if len(wants) == 0 {
		return nil
	}
	group, ctx := errgroup.WithContext(ix.ctx)
	group.SetLimit(workers())
	for s, wanted := range wants {
		group.Go(func() error { return reread(s.opener(ctx), s.index.entries, wanted) })
	}
	err := group.Wait()
	for s, wanted := range wants {
		for i := range wanted {
			ix.keep(s, &s.index.entries[i])
		}
	}
	return err
}

// keep leaves fetched bytes in the index where they fit.
func (ix *Index) keep(s *slot, e *entry) {
	if !e.hasData() {
		return
	}
	ix.fetched += e.size
	if s.index.hasRoomFor(e) {
		s.index.kept += e.size
		s.origin, s.unsaved, s.encoded = fromBlob, true, nil
		return
	}
	ix.large[e], e.data = e.data, ""
}
