package build

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/delta"
	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	format "github.com/hostlayer/hostlayer/internal/delta"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
)

// ErrDeltaFrom marks a former image's reference that cannot be parsed.
var ErrDeltaFrom = errors.New("the former image's reference is wrong")

// deltas makes a release's deltas, and holds open what they are read from.
type deltas struct {
	delta.Maker
	from    []registry.Ref
	closers []func()
}

// newDeltas makes no request. The caller closes the result once the release is written.
func newDeltas(src Source) (*deltas, error) {
	d := &deltas{Maker: delta.Maker{Registry: src.Registry, MinFree: src.MinFree}}
	for _, name := range src.DeltaFrom {
		ref, err := registry.Parse(name)
		if err != nil {
			return nil, errdefs.Mark(ErrDeltaFrom, err)
		}
		if !slices.Contains(d.from, ref) {
			d.from = append(d.from, ref)
		}
	}
	return d, nil
}

func (d *deltas) close() {
	d.Close()
	for _, closeOne := range d.closers {
		closeOne()
	}
}

// addTo gives each image its deltas. to lists where the images will be written.
func (d *deltas) addTo(ctx context.Context, out *output, to []registry.Ref) error {
	var formers []*registry.Image
	for _, ref := range d.from {
		all, err := d.open(ctx, ref, slices.ContainsFunc(to, func(r registry.Ref) bool { return r.Name == ref.Name }))
		if registry.IsAbsent(err) {
			d.Registry.Log.Infof("there is no image %s yet, so no delta is made from it", ref)
		} else if err := d.tolerate(ctx, ref, err); err != nil {
			return err
		}
		formers = append(formers, all...)
	}
	out.release.Deltas = map[digest.Digest][]image.Content{}
	for _, img := range out.images {
		var err error
		if out.release.Deltas[img.Digest], err = d.forImage(ctx, img, formers); err != nil {
			return err
		}
	}
	return nil
}

// open returns each platform's image. Where the build writes, a mirror may be behind.
func (d *deltas) open(ctx context.Context, ref registry.Ref, written bool) ([]*registry.Image, error) {
	opts := d.Registry
	opts.Platform, opts.AnyPlatform, opts.AsPushed = "", true, written
	if err := publish.CheckUnpackSpace(ref, opts, d.MinFree); err != nil {
		return nil, err
	}
	first, err := registry.Open(ctx, ref, opts)
	if err != nil {
		return nil, err
	}
	d.closers = append(d.closers, func() { _ = first.Close() })
	instances, err := first.Wanted()
	all := []*registry.Image{first}
	for _, instance := range instances {
		if instance.Digest == first.Digest {
			continue
		}
		other, err := first.Sibling(ctx, instance)
		if err != nil {
			return nil, err
		}
		all = append(all, other)
	}
	return all, err
}

// tolerate lets the build go on without deltas, unless running it again may bring
// them. Many registries answer for a repository that does not exist yet as for a wrong login.
func (d *deltas) tolerate(ctx context.Context, from registry.Ref, err error) error {
	passing := errors.As(err, new(*registry.TryLaterError)) && !errors.Is(err, registry.ErrWrongBytes)
	if err != nil && (passing || ctx.Err() != nil || errdefs.KindOf(err) == errdefs.NoSpace) {
		return fmt.Errorf("make deltas from %s: %w", from, err)
	} else if err != nil {
		d.Registry.Log.Warnf("there are no deltas from %s, so its hosts pull whole layers: %v", from, err)
	}
	return nil
}

func (d *deltas) forImage(ctx context.Context, img *image.Image, formers []*registry.Image) (all []image.Content, err error) {
	manifest, config, err := img.Documents()
	if err != nil {
		return nil, err
	}
	formers = slices.DeleteFunc(slices.Clone(formers), func(former *registry.Image) bool { return former.Config.Architecture != config.Architecture })
	// A host may have missed the former image, and then still needs the deltas that led to its layers.
	for _, former := range formers {
		list, err := format.Find(ctx, former.Ref, former.Digest, former.Options())
		if err != nil {
			d.Registry.Log.Warnf("the deltas of %s are not carried over: %v", former.Ref, err)
			continue
		}
		d.closers = append(d.closers, list.Close)
		list.KeepFor(manifest, config)
		all = delta.Join(all, delta.Stored(list))
	}
	for _, former := range formers {
		made, err := d.Make(ctx, former, img, delta.Describe(all))
		if err := d.tolerate(ctx, former.Ref, err); err != nil {
			return nil, err
		}
		for _, one := range delta.Describe(made) {
			layer := manifest.Layers[slices.Index(config.RootFS.DiffIDs, one.Layer)]
			d.Registry.Log.Infof("delta from %s: %s for the layer %s of %s", former.Ref, space.Format(one.Size), registry.Short(layer.Digest), space.Format(layer.Size))
		}
		all = delta.Join(made, all)
	}
	return all, nil
}
