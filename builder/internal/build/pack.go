package build

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/layers"
)

// applier is a draft's applier layer before it is packed. It is zero where the draft takes none.
type applier struct {
	programs hostfiles.Programs
	layer    *cache.ApplierLayer
	// err wraps ErrNoPrograms where the programs were not found.
	err error
}

func (d *draft) findApplier(src Source) (a applier) {
	if src.NoApplier || d.index == nil {
		return a
	}
	var err error
	if a.programs, err = findPrograms(src.ApplierDir, d.base.Image.Config.Architecture); err != nil {
		return applier{err: errdefs.Mark(ErrNoPrograms, err)}
	}
	files, err := a.programs.Files(d.index)
	if err != nil {
		return applier{err: errdefs.Errorf(errdefs.BadInput, "place the applier in the base: %w", err)}
	}
	a.layer, a.err = cache.NewApplier(files, src.Cache, d.repo)
	return a
}

func findPrograms(dir, arch string) (_ hostfiles.Programs, err error) {
	if dir == "" {
		if dir, err = hostfiles.BesideExecutable(); err != nil {
			return hostfiles.Programs{}, err
		}
	}
	return hostfiles.Find(dir, arch)
}

func checkPrograms(drafts []*draft, problems *problem.List) {
	for _, d := range drafts {
		if err := d.applier().err; errors.Is(err, ErrNoPrograms) {
			problems.Errorf(problem.Place{}, "%v", err)
		}
	}
}

// packed is one platform's image, and what making it adds to the caches.
type packed struct {
	image  *image.Image
	caches []cached
}

// pack makes the image in memory.
func (d *draft) pack(ctx context.Context, opts Options) (*packed, error) {
	out := &packed{caches: []cached{d.index}}
	own := d.applier()
	if own.err != nil {
		return nil, own.err
	}
	var group errgroup.Group
	if own.layer != nil {
		group.Go(func() error { return own.layer.Pack(ctx) })
	}
	var trees []image.Tree
	for _, layer := range d.rendered.Configs {
		trees = append(trees, image.Tree{Role: layers.RoleConfig, Configs: layer.Configs, Files: layer.Files})
	}
	added, err := image.Pack(append(trees, image.Tree{Role: layers.RoleSummary, Files: d.rendered.Summary}))
	if err = errors.Join(err, group.Wait()); err != nil {
		return nil, err
	}
	if own.layer != nil {
		added = append([]image.Layer{own.layer.Layer}, added...)
		out.caches = append(out.caches, own.layer)
	}

	needs, made := d.madeLayers()
	added = append(made, added...)
	for _, layer := range d.made {
		out.caches = append(out.caches, layer)
	}
	needs.Init, needs.StateFiles = int64(len(own.programs.Init)), d.rendered.StateFiles
	if d.osImageURL != "" {
		opts.Provenance.BaseName = d.osImageURL
	}
	if out.image, err = image.Assemble(d.base, added, needs, opts.Provenance); err != nil {
		return nil, err
	}
	if d.platform.OS != "" {
		out.image.Platform = d.platform
	}
	return out, nil
}
