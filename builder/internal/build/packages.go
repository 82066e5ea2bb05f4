package build

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/packages"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Packages steers `extensions`, `kernelType` and `regenerate`.
type Packages struct {
	// File holds the user's table of names and mounts, or is empty.
	File string
	// Refresh installs and regenerates anew, whatever the caches have.
	Refresh bool
	// cachedOnly is for a run that makes no image.
	cachedOnly bool
}

// compose renders the configs on the base and its packages.
func (d *draft) compose(ctx context.Context, src Source, problems *problem.List) error {
	s := d.input.Spec
	s.KernelArguments = packages.FIPSArguments(s, problems)
	if image := s.ExtensionsImage; image.Text != "" {
		problems.Warnf(image.Place, "%v", ErrExtensionsImage)
	}
	settings, ok := packages.LoadSettings(src.Packages.File, problems)
	if ok && packages.Wanted(s) {
		if err := d.addPackages(ctx, src, settings, problems); err != nil {
			return err
		}
	}
	if image := d.below(); image != nil && s.FIPS != nil {
		if err := packages.CheckFIPS(image, *s.FIPS, problems); err != nil {
			return err
		}
	}
	if d.regenerate = settings.Regenerate; ok && d.regenerate.ModulesDep && d.below() != nil {
		if err := d.addRegenerated(ctx, src, problems); err != nil {
			return err
		}
	}
	d.applier = sync.OnceValue(func() applier { return d.findApplier(src) })
	if !src.Packages.cachedOnly {
		// Rendering leaves a processor free to read the programs.
		go d.applier()
	}
	return d.render(src, problems)
}

// below is what the configs are rendered on. It is nil with no base, and while
// packages are missing: the base alone would lack their units and accounts.
func (d *draft) below() tree.Memory {
	if d.index == nil || len(d.made) == 0 && packages.Wanted(d.input.Spec) {
		return nil
	}
	return d.index
}

// addPackages adds no layer where a problem says why.
func (d *draft) addPackages(ctx context.Context, src Source, settings packages.Settings, problems *problem.List) error {
	if d.index == nil {
		packages.NewPlan(d.input.Spec, settings, nil, "", problems)
		return nil
	}
	plan := packages.NewPlan(d.input.Spec, settings, d.index, d.base.Image.Config.Architecture, problems)
	if plan == nil {
		return nil
	}
	if d.room(src, 1) < 1 {
		return errdefs.Errorf(errdefs.BadInput, "the base leaves no room for a layer of packages, as an image may have %d layers: squash some of the base's", maxLayers)
	}
	key, err := plan.Key(d.base.Image.Config.RootFS.DiffIDs)
	if err != nil {
		return errdefs.With(errdefs.BadInput, err)
	}
	return d.addMade(ctx, src, layers.RolePackages, key, func(base packages.Base) (*tarball.Layer, error) {
		// An installation takes minutes, so the faults that need no base come first.
		var early problem.List
		if _, err := render.Render(d.input.Spec, nil, render.Options{Applier: !src.NoApplier}, &early); err != nil {
			return nil, err
		}
		if src.Packages.cachedOnly || stopped(problems, src.Strict) || stopped(&early, false) {
			problems.Notef(plan.Place, "the packages are in no cache and were not installed, so the checks that need the base are left out: a build does them")
			return nil, nil
		}
		return plan.Install(ctx, base, src.Registry, src.MinFree, problems)
	})
}

// addRegenerated puts the new modules.dep and initramfs below the configs, where
// they count as the base's: a host of any release then boots them. They are made
// from a first rendering, whose problems the second one reports.
func (d *draft) addRegenerated(ctx context.Context, src Source, problems *problem.List) error {
	if d.room(src, 1) < 1 {
		return errdefs.Errorf(errdefs.BadInput, "the base leaves no room for a layer of regenerated files, as an image may have %d layers: squash some of the base's", maxLayers)
	}
	var early problem.List
	rendered, err := render.Render(d.input.Spec, d.index, d.renderOptions(src), &early)
	if err != nil {
		return err
	}
	var files []tarball.File
	for _, layer := range rendered.Configs {
		files = append(files, layer.Files...)
	}
	plan, err := d.regenerate.Plan(rendered.Tree, files, problems)
	if plan == nil {
		return err
	}
	below := slices.Clone(d.base.Image.Config.RootFS.DiffIDs)
	for _, layer := range d.made {
		below = append(below, layer.Layer.DiffID)
	}
	return d.addMade(ctx, src, layers.RoleRegenerated, plan.Key(below), func(base packages.Base) (*tarball.Layer, error) {
		if src.Packages.cachedOnly || stopped(problems, src.Strict) || stopped(&early, false) {
			return nil, nil
		}
		return plan.Run(ctx, base, src.Registry, src.MinFree, problems)
	})
}

// addMade stacks a layer on the index, from a cache or else from run, which may return none.
func (d *draft) addMade(ctx context.Context, src Source, role, key string, run func(packages.Base) (*tarball.Layer, error)) error {
	layer := cache.NewPackages(role, key, src.Cache, d.repo)
	if src.Packages.Refresh || !layer.Find(ctx) {
		needs, above := d.madeLayers()
		packed, err := run(packages.Base{Base: d.base, Above: above, Tree: d.index, Needs: needs, Ostree: d.forOstree()})
		if packed == nil {
			return err
		}
		if layer.Set(*packed, src.Packages.Refresh); !layer.Kept() {
			src.Registry.Log.Warnf("%v", errdefs.Mark(ErrCacheLimit,
				fmt.Errorf("the cache cannot hold the %s layer's %s, so the next build makes it again and may get another digest", role, space.Format(layer.Layer.Size))))
		}
	}
	if err := d.index.Extend(layer.Layer.Digest, layer.Layer.DiffID, layer.Read); err != nil {
		return fmt.Errorf("index the %s layer: %w", role, err)
	}
	d.made = append(d.made, layer)
	return nil
}

// madeLayers parts what the index knows into the needs of the base alone, and d.made with theirs.
func (d *draft) madeLayers() (needs layers.Needs, made []image.Layer) {
	needs = d.index.Needs()
	own := len(needs.Layers) - len(d.made)
	for i, cached := range d.made {
		layer := cached.Layer
		layer.Needs = needs.Layers[own+i]
		made = append(made, layer)
	}
	needs.Layers = needs.Layers[:own]
	return needs, made
}
