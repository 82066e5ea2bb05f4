package build

import (
	"context"
	"fmt"

	"github.com/hostlayer/hostlayer/builder/internal/base"
	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// chooseBase returns false where a problem says why there is none.
func (d *draft) chooseBase(src Source, problems *problem.List) (registry.Ref, bool) {
	if src.Base == "" && (d.input.Spec.OSImageURL.Text == "" || src.IgnoreOSImageURL) {
		src.Base = src.FallbackBase
	}
	var given registry.Ref
	if src.Base != "" {
		var err error
		if given, err = registry.Parse(src.Base); err != nil {
			problems.Errorf(problem.Place{}, "%v", errdefs.Mark(ErrBaseName, err))
			return given, false
		}
	}
	url := d.input.Spec.OSImageURL
	if url.Text != "" && src.IgnoreOSImageURL {
		problems.Notef(url.Place, "%v", errdefs.Mark(ErrURLIgnored, fmt.Errorf("%s is not used", url.Text)))
	}
	if url.Text == "" || src.IgnoreOSImageURL {
		if src.Base == "" {
			problems.Errorf(problem.Place{}, "%v", ErrNoBase)
		}
		return given, src.Base != ""
	}
	configured, err := registry.Parse(url.Text)
	switch {
	case err != nil:
		problems.Errorf(url.Place, "%v", err)
		return configured, false
	case src.Base == "":
		problems.Notef(url.Place, "the base is %s", url.Text)
	case configured != given:
		problems.Warnf(url.Place, "%v", &BaseOverriddenError{url.Text, src.Base})
	}
	d.osImageURL = url.Text
	return configured, true
}

// earlyBase opens Source.Base while the configs are read, which may name another.
type earlyBase struct {
	*registry.Early
	ref registry.Ref
	// index is that of the early image, if it was cached.
	index *base.Index
}

func openEarly(ctx context.Context, src Source, repo *cache.Repo) *earlyBase {
	// chooseBase reports a reference that does not parse, and indexBase an image that cannot be stripped.
	likely, _ := registry.Parse(src.Base)
	e := &earlyBase{ref: likely}
	e.Early = registry.OpenEarly(ctx, likely, src.Registry, func(img *registry.Image) {
		if stripped, err := image.Strip(img); err == nil {
			e.index = base.OpenCached(ctx, stripped.Image, src.indexOptions(repo))
		}
	})
	return e
}

func (d *draft) openBase(ctx context.Context, src Source, early *earlyBase, problems *problem.List) (err error) {
	ref, ok := d.chooseBase(src, problems)
	if !ok {
		return nil
	}
	if err := publish.CheckUnpackSpace(ref, src.Registry, src.MinFree); err != nil {
		return err
	}
	if d.opened, err = early.Open(ctx, ref); err != nil {
		return fmt.Errorf("base: %w", err)
	}
	if ref != early.ref {
		return d.indexBase(ctx, src, nil, problems)
	}
	return d.indexBase(ctx, src, early.index, problems)
}

// indexBase checks d.opened. index is its index, or nil if that is still to be opened.
func (d *draft) indexBase(ctx context.Context, src Source, index *base.Index, problems *problem.List) (err error) {
	ref := d.opened.Ref
	if err := d.opened.CheckPolicy(ctx); err != nil {
		return err
	}
	if d.base, err = image.Strip(d.opened); err != nil {
		return err
	}
	if src.ForMCO && !render.MarksOstree(d.base.Image.Config.Config.Labels) {
		problems.Warnf(problem.Place{}, "an OpenShift node cannot boot the base %s, which has no label containers.bootc or ostree.bootable: "+
			"build on the image that `oc adm release info --image-for rhel-coreos` names", ref)
	}
	if d.base.Stripped > 0 {
		problems.Notef(problem.Place{}, "%s is an earlier build: its %d hostlayer layers are left out", ref, d.base.Stripped)
	}
	if count := len(d.base.Image.Manifest.Layers); d.room(src, 0) < 1 {
		return errdefs.Errorf(errdefs.BadInput, "the base has %d layers, and an image may have %d in all: squash some of the base's", count, maxLayers)
	}
	if index == nil {
		if index, err = base.Open(ctx, d.base.Image, src.indexOptions(d.repo)); err != nil {
			return fmt.Errorf("index the base: %w", err)
		}
	}
	if _, _, squashed := tree.Find(index, layers.SummaryPath); squashed {
		return image.Buried(ref)
	}
	d.index = index
	return nil
}

func (s Source) indexOptions(repo *cache.Repo) base.Options {
	opts := base.Options{Cache: s.Cache, Memory: &s.Shared.indexes, Log: s.Registry.Log}
	if repo != nil {
		opts.Remote = repo
	}
	return opts
}
