package build

import (
	"context"
	"errors"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/base"
	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/handover"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// maxLayers leaves room below the 128 at which container stores stop.
const maxLayers = 120

// draft is the configs, rendered on their base.
type draft struct {
	input *config.Input
	// handover is nil unless Source asks for it.
	handover *handover.Pin
	// platform is how the base's index lists this image, where several are built.
	platform v1.Platform
	// repo is nil with no cache repository.
	repo *publish.CacheRepo
	// pinnedBy is the osImageURL that chose the base, or empty.
	pinnedBy string
	// opened, base and index are unset where there is no base.
	opened   *registry.Image
	base     publish.Base
	index    *base.Index
	rendered *render.Image
	// packages is the top layer of index, or nil.
	packages *publish.Packages
}

// prepare goes on past problems, so that one run lists them all.
func prepare(ctx context.Context, src Source, needBase bool, problems *problem.List) (*draft, error) {
	problems.Ignore = src.Ignore
	repo, err := publish.NewCacheRepo(src.CacheRepo, src.Registry)
	if err != nil {
		return nil, err
	}
	// chooseBase reports a reference that does not parse.
	likely, _ := registry.Parse(src.Base)
	early := registry.OpenEarly(ctx, likely, src.Registry)
	defer early.Close()
	d := &draft{input: src.Load(ctx, problems), repo: repo}
	if src.Handover {
		d.handover = handover.Split(d.input, problems)
	}
	if needBase || src.Base != "" {
		err = d.openBase(ctx, src, early, problems)
	}
	if ctx.Err() == nil {
		err = errors.Join(err, d.compose(ctx, src, problems))
	} else {
		err = ctx.Err()
	}
	// Bad input outranks a base that cannot be had: trying later would not mend it.
	if errdefs.KindOf(err) == errdefs.Failure && ctx.Err() == nil && stopped(problems, false) {
		err = errdefs.With(errdefs.BadInput, err)
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *draft) close() {
	if d.opened != nil {
		_ = d.opened.Close()
	}
}

// room returns how many config layers fit.
func (d *draft) room(src Source) int {
	room := maxLayers - 1 // the last layer
	if !src.NoApplier {
		room--
	}
	if d.packages != nil {
		room--
	}
	if d.base.Image != nil {
		room -= len(d.base.Image.Manifest.Layers)
	}
	return room
}

func (d *draft) render(src Source, problems *problem.List) (err error) {
	opts := render.Options{Applier: !src.NoApplier, MaxLayers: max(d.room(src), 1)}
	if d.base.Image != nil {
		opts.Ostree = render.MarksOstree(d.base.Image.Config.Config.Labels)
	}
	if d.index != nil {
		opts.Base = d.index.Needs()
	}
	d.rendered, err = render.Render(d.input.Spec, d.below(), opts, problems)
	return err
}
