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

// programsFor returns the host programs of each draft, which are empty where it takes none.
func programsFor(drafts []*draft, src Source, problems *problem.List) []hostfiles.Programs {
	programs := make([]hostfiles.Programs, len(drafts))
	for i, d := range drafts {
		if !src.NoApplier && d.index != nil {
			programs[i] = findPrograms(src.ApplierDir, d.base.Image.Config.Architecture, problems)
		}
	}
	return programs
}

func findPrograms(dir, arch string, problems *problem.List) (programs hostfiles.Programs) {
	var err error
	if dir == "" {
		dir, err = hostfiles.BesideExecutable()
	}
	if err == nil {
		programs, err = hostfiles.Find(dir, arch)
	}
	if err != nil {
		problems.Errorf(problem.Place{}, "%v", errdefs.Mark(ErrNoPrograms, err))
	}
	return programs
}

// packed is one platform's image, and what making it adds to the caches.
type packed struct {
	image  *image.Image
	caches []cached
}

// pack makes the image in memory.
func (d *draft) pack(ctx context.Context, opts Options, programs hostfiles.Programs) (*packed, error) {
	out := &packed{caches: []cached{d.index}}
	var (
		group   errgroup.Group
		applier *cache.ApplierLayer
	)
	if !opts.NoApplier {
		files, err := programs.Files(d.index)
		if err != nil {
			return nil, errdefs.Errorf(errdefs.BadInput, "place the applier in the base: %w", err)
		}
		group.Go(func() (err error) {
			applier, err = cache.PackApplier(ctx, files, opts.Cache, d.repo)
			return err
		})
	}
	var trees []image.Tree
	for _, layer := range d.rendered.Configs {
		trees = append(trees, image.Tree{Role: layers.RoleConfig, Configs: layer.Configs, Files: layer.Files})
	}
	added, err := image.Pack(append(trees, image.Tree{Role: layers.RoleSummary, Files: d.rendered.Summary}))
	if err = errors.Join(err, group.Wait()); err != nil {
		return nil, err
	}
	if applier != nil {
		added = append([]image.Layer{applier.Layer}, added...)
		out.caches = append(out.caches, applier)
	}

	needs, made := d.madeLayers()
	added = append(made, added...)
	for _, layer := range d.made {
		out.caches = append(out.caches, layer)
	}
	needs.Init, needs.StateFiles = int64(len(programs.Init)), d.rendered.StateFiles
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
