package review

import (
	"context"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/pkgdb"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/layers"
)

const parallelReads = 8

// Reader reads images, and each layer once. Its zero value is ready.
type Reader struct {
	// Source has the caches that may spare reading a base for its packages.
	Source   build.Source
	byDiffID map[digest.Digest]files
}

// ReadAll reads each platform that is wanted of stored, in the order of its index.
func (r *Reader) ReadAll(ctx context.Context, stored *registry.Image) ([]*Image, error) {
	instances, err := stored.Wanted()
	if err != nil {
		return nil, err
	}
	images := make([]*Image, max(len(instances), 1))
	for i := range images {
		one := stored
		if len(instances) > 0 && instances[i].Digest != stored.Digest {
			if one, err = stored.Sibling(ctx, instances[i]); err != nil {
				return nil, err
			}
		}
		if images[i], err = r.Read(ctx, one); err != nil {
			return nil, err
		}
	}
	return images, nil
}

// Read reads one platform's image, if the signature policy allows it. To compare
// it, ctx must last and stored stay open.
func (r *Reader) Read(ctx context.Context, stored *registry.Image) (*Image, error) {
	if err := stored.CheckPolicy(ctx); err != nil {
		return nil, err
	}
	if _, err := layers.ReadNeeds(stored.Manifest.Annotations, len(stored.Manifest.Layers)); err != nil {
		return nil, errdefs.Errorf(errdefs.BadInput, "%s: %w", stored.Ref, err)
	}
	img := newImage(stored.Digest, stored.Manifest, stored.Config)
	img.Image = stored.Pinned()
	for _, instance := range stored.Instances() {
		img.platforms = append(img.platforms, registry.PlatformName(instance.Platform))
	}
	img.installed = r.installedIn(ctx, stored, img.layers)
	read := make([]files, len(img.layers))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i, layer := range img.layers {
		if read[i] = r.byDiffID[layer.diffID]; read[i] == nil && layer.hasRecords() {
			group.Go(func() error { return stored.ReadLayer(ctx, i, read[i].scan) })
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err := r.finish(img, read); err != nil {
		return nil, errdefs.Errorf(errdefs.BadInput, "%s: %w", stored.Ref, err)
	}
	return img, nil
}

func (r *Reader) installedIn(ctx context.Context, stored *registry.Image, all []Layer) func() ([]pkgdb.Package, error) {
	var wanted []int
	for i, layer := range all {
		if mayInstall(layer.Role) {
			wanted = append(wanted, i)
		}
	}
	return func() ([]pkgdb.Package, error) { return r.Source.Installed(ctx, stored, wanted) }
}

// Preview takes the images that a build would write.
func (r *Reader) Preview(preview *build.Preview) (images []*Image, err error) {
	for _, built := range preview.Images {
		img := newImage(built.Digest, built.Manifest, built.Config)
		img.installed = built.Installed
		img.deltas = built.Deltas
		read := make([]files, len(img.layers))
		for i, layer := range built.Files {
			read[len(read)-len(built.Files)+i] = filesOf(layer)
		}
		if err := r.finish(img, read); err != nil {
			return nil, err
		}
		images = append(images, img)
	}
	return images, nil
}

// finish stacks the layers that were read, and parses the records in them.
func (r *Reader) finish(img *Image, read []files) (err error) {
	if r.byDiffID == nil {
		r.byDiffID = map[digest.Digest]files{}
	}
	for i, layer := range read {
		if img.layers[i].hasRecords() {
			r.byDiffID[img.layers[i].diffID] = layer
			img.files.stack(layer)
		}
	}
	if img.contents, err = layers.ReadContents(img.files.read); err != nil {
		return err
	}
	img.Kernel = img.contents.Summary.Boot.Version
	return nil
}
