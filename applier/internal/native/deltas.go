package native

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/internal/delta"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// deltas are those by which a staging gets missing layers.
type deltas struct {
	host   *Host
	src    *backend.Candidate
	list   *delta.List
	chosen map[digest.Digest]delta.Delta
	// using lets one be read at a time, which bounds the memory. It guards plan too.
	using sync.Mutex
	plan  *backend.Plan
}

// findDeltas never fails, since a plain pull does as well. The caller closes the result.
func (h *Host) findDeltas(ctx context.Context, s *state, src *backend.Candidate) *deltas {
	d := &deltas{host: h, src: src, list: &delta.List{}, chosen: map[digest.Digest]delta.Delta{}}
	missing := slices.DeleteFunc(h.store().Missing(src.Layers), func(layer backend.Layer) bool { return src.Stored[layer.DiffID] < delta.MinLayer })
	if len(missing) == 0 || len(s.slots) == 0 || src.OnHost {
		return d
	}
	list, err := src.Deltas(ctx)
	if err != nil {
		if ctx.Err() == nil {
			h.Log.Warnf("the deltas of %s cannot be read, so whole layers are pulled: %v", src.Ref, err)
		}
		return d
	}
	if d.list = list; len(list.Deltas) == 0 {
		// Deltas that were deleted cannot be told from those that were never made.
		if missing[0].DiffID == src.Layers[0].DiffID {
			h.Log.Infof("notice: %s has a new base and no deltas, so whole layers are pulled", src.Ref)
		}
		return d
	}
	// The garbage goes before the pull.
	g, _ := s.garbage(sweep{spare: src.Layers})
	has := func(id digest.Digest) bool { return h.store().Has(id) && !slices.Contains(g.layers, id) }
	for _, layer := range missing {
		id := layer.DiffID
		if best, found := delta.Best(list.Deltas, id, src.Stored[id], has); found {
			d.chosen[id] = best
		} else if slices.ContainsFunc(list.Deltas, func(listed delta.Delta) bool { return listed.Layer == id }) {
			h.Log.Warnf("no delta for the layer %s starts from an image that this host has, so all of it is pulled", src.ShortName(id))
		}
	}
	return d
}

func (d *deltas) close() { d.list.Close() }

// count puts the deltas into a plan, and keeps it true if one of them fails.
func (d *deltas) count(plan *backend.Plan) {
	d.plan = plan
	for id, chosen := range d.chosen {
		saved := d.src.Stored[id] - chosen.Size
		plan.Download, plan.Saved = plan.Download-saved, plan.Saved+saved
	}
}

// layers returns the image's layers, which come by their deltas where those work.
// A delta is read as it arrives, so it takes no space of its own.
func (d *deltas) layers() []backend.Layer {
	all := slices.Clone(d.src.Layers)
	for i, layer := range all {
		chosen, found := d.chosen[layer.DiffID]
		if !found {
			continue
		}
		all[i].Read = func(ctx context.Context, use func(io.Reader) error) error {
			if err := d.read(ctx, layer, chosen, use); err == nil || ctx.Err() != nil {
				return err
			}
			return layer.Read(ctx, use)
		}
	}
	return all
}

func (d *deltas) read(ctx context.Context, layer backend.Layer, chosen delta.Delta, use func(io.Reader) error) error {
	d.using.Lock()
	defer d.using.Unlock()
	files := d.host.store().Files()
	defer files.Close()
	limit := layer.Limit.Bytes
	if d.src.Needs != nil {
		limit = layer.Needs.Tar
	}
	reading, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	err := d.list.Read(reading, chosen, func(stored io.Reader) error {
		arriving := &watchedReader{source: stored}
		stored, stop := d.src.Track("read delta "+registry.Short(chosen.Digest), chosen.Size, arriving)
		defer stop()
		tar, err := delta.NewReader(ctx, chosen, stored, limit, files.Open)
		if err != nil {
			return err
		}
		defer tar.Close()
		// Otherwise the rest of a useless delta would be downloaded, to check its digest.
		if err = use(tar); err != nil && !arriving.failed {
			giveUp(err)
		}
		return err
	})
	if err = cmp.Or(context.Cause(reading), err); err != nil && ctx.Err() == nil {
		// As text, so that it draws no advice: there is nothing to do.
		d.host.Log.Warnf("the delta for the layer %s cannot be used, so all of it is pulled: %s", d.src.ShortName(layer.DiffID), err.Error())
		saved := d.src.Stored[layer.DiffID] - chosen.Size
		d.plan.Download, d.plan.Saved = d.plan.Download+saved, d.plan.Saved-saved
	}
	return err
}

// watchedReader tells a fault of the download, which is tried again, from one of the delta.
type watchedReader struct {
	source io.Reader
	failed bool
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	r.failed = r.failed || err != nil && err != io.EOF // A wrapped EOF is a dropped connection.
	return n, err
}
