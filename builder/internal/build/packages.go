package build

import (
	"context"
	"fmt"

	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/builder/internal/packages"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// Packages steers `extensions` and `kernelType`.
type Packages struct {
	// File holds the user's table of names and mounts, or is empty.
	File string
	// Refresh installs anew, whatever the caches have.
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
	return d.render(src, problems)
}

// below is what the configs are rendered on. It is nil with no base, and while
// packages are missing: the base alone would lack their units and accounts.
func (d *draft) below() tree.Memory {
	if d.index == nil || d.packages == nil && packages.Wanted(d.input.Spec) {
		return nil
	}
	return d.index
}

// addPackages leaves d.packages nil where a problem says why.
func (d *draft) addPackages(ctx context.Context, src Source, settings packages.Settings, problems *problem.List) error {
	if d.index == nil {
		packages.NewPlan(d.input.Spec, settings, nil, "", problems)
		return nil
	}
	plan := packages.NewPlan(d.input.Spec, settings, d.index, d.base.Image.Config.Architecture, problems)
	if plan == nil {
		return nil
	}
	if d.room(src) < 2 {
		return errdefs.Errorf(errdefs.BadInput, "the base leaves no room for a layer of packages, as an image may have %d layers: squash some of the base's", maxLayers)
	}
	key, err := plan.Key(d.base.Image.Config.RootFS.DiffIDs)
	if err != nil {
		return errdefs.With(errdefs.BadInput, err)
	}
	layer := cache.NewPackages(key, src.Cache, d.repo)
	if src.Packages.Refresh || !layer.Find(ctx) {
		if installed, err := d.install(ctx, src, plan, layer, problems); !installed {
			return err
		}
	}
	if err := d.index.Extend(layer.Layer.Digest, layer.Layer.DiffID, layer.Read); err != nil {
		return fmt.Errorf("index the packages: %w", err)
	}
	d.packages = layer
	return nil
}

func (d *draft) install(ctx context.Context, src Source, plan *packages.Plan, layer *cache.PackagesLayer, problems *problem.List) (bool, error) {
	// An installation takes minutes, so the faults that need no base come first.
	var early problem.List
	if _, err := render.Render(d.input.Spec, nil, render.Options{Applier: !src.NoApplier}, &early); err != nil {
		return false, err
	}
	if src.Packages.cachedOnly || stopped(problems, src.Strict) || stopped(&early, false) {
		problems.Notef(plan.Place, "the packages are in no cache and were not installed, so the checks that need the base are left out: a build does them")
		return false, nil
	}
	base := packages.Base{Base: d.base, Tree: d.index, Needs: d.index.Needs()}
	packed, err := plan.Install(ctx, base, src.Registry, src.MinFree, problems)
	if packed == nil {
		return false, err
	}
	layer.Set(*packed, src.Packages.Refresh)
	if !layer.Kept() {
		src.Registry.Log.Warnf("%v", errdefs.Mark(ErrCacheLimit,
			fmt.Errorf("the cache cannot hold the packages' %s, so the next build installs them again and may get another digest", space.Format(layer.Layer.Size))))
	}
	return true, nil
}
