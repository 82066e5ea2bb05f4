package build

import (
	"context"
	"errors"
	"slices"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/base"
	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/builder/internal/check"
	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/mco"
	"github.com/hostlayer/hostlayer/builder/internal/packages"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// maxLayers leaves room below the 128 at which container stores stop.
const maxLayers = 120

// draft is the configs, rendered on their base.
type draft struct {
	input *config.Input
	// mcoPart is what goes to the MCO. It is zero unless Source asks for that.
	mcoPart mco.Result
	// platform is how the base's index lists this image, where several are built.
	platform v1.Platform
	// repo is nil with no cache repository.
	repo *cache.Repo
	// downloads has the remote sources of input.
	downloads *cache.Downloads
	// osImageURL is the osImageURL that chose the base, or empty.
	osImageURL string
	// opened, base and index are unset where there is no base.
	opened   *registry.Image
	base     image.Base
	index    *base.Index
	rendered *render.Image
	// applier is findApplier, run once.
	applier func() applier
	// made are the top layers of index, which buildah made: the packages, and then the regenerated files.
	made []*cache.PackagesLayer
	// regenerate is what the packages file asks for.
	regenerate packages.Regenerate
}

// prepare goes on past problems, so that one run lists them all.
func prepare(ctx context.Context, src Source, needBase bool, problems *problem.List) (*draft, error) {
	problems.Ignore = src.Ignore
	repo, err := cache.NewRepo(src.CacheRepo, src.Registry)
	if err != nil {
		return nil, err
	}
	early := openEarly(ctx, src, repo)
	defer early.Close()
	d := &draft{input: src.Load(ctx, problems), repo: repo, downloads: &src.Shared.downloads}
	if src.ForMCO {
		d.mcoPart = *src.split(ctx, d.input, problems)
	}
	if needBase || src.Base != "" {
		err = d.openBase(ctx, src, early, problems)
	}
	if ctx.Err() == nil {
		err = errors.Join(err, d.compose(ctx, src, problems))
	} else {
		err = ctx.Err()
	}
	// Bad input outranks a base that cannot be had: trying later would not fix it.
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

// forOstree reports whether the base's labels mark it for bootc or rpm-ostree.
func (d *draft) forOstree() bool {
	return d.base.Image != nil && render.MarksOstree(d.base.Image.Config.Config.Labels)
}

// room returns how many config layers fit, once buildah has made so many more.
func (d *draft) room(src Source, more int) int {
	room := maxLayers - 1 // the last layer
	if !src.NoApplier {
		room--
	}
	room -= len(d.made) + more
	// Ostree has no limit, so its base counts only while the image can stay within that of container stores.
	if d.base.Image != nil && (!d.forOstree() || room > len(d.base.Image.Manifest.Layers)) {
		room -= len(d.base.Image.Manifest.Layers)
	}
	return room
}

// noteDepth names the programs that stop at fewer layers than the image has.
func (d *draft) noteDepth(src Source, problems *problem.List) {
	if d.base.Image == nil {
		return
	}
	count := len(d.base.Image.Manifest.Layers) + len(d.made) + len(d.rendered.Configs) + 1
	if !src.NoApplier {
		count++
	}
	switch {
	case count > 200:
		problems.Notef(problem.Place{}, "the image has %d layers: bootc and rpm-ostree take that, but Docker stops at 128, and the registry of GitLab.com at 200", count)
	case count > 128:
		problems.Notef(problem.Place{}, "the image has %d layers: bootc and rpm-ostree take that, but Docker stops at 128", count)
	}
}

func (d *draft) renderOptions(src Source) render.Options {
	opts := render.Options{Applier: !src.NoApplier, MaxLayers: max(d.room(src, 0), 1), Ostree: d.forOstree()}
	if d.base.Image != nil {
		opts.Architecture = d.base.Image.Config.Architecture
	}
	if d.index != nil {
		opts.Base = d.index.Needs()
	}
	return opts
}

func (d *draft) render(src Source, problems *problem.List) (err error) {
	if d.rendered, err = render.Render(d.input.Spec, d.below(), d.renderOptions(src), problems); err != nil {
		return err
	}
	d.noteDepth(src, problems)
	image := check.Image{
		Spec: d.input.Spec, Rendered: d.rendered, Base: d.below(), UnderMCO: src.ForMCO,
		NewModulesDep: d.regenerate.ModulesDep, NewInitramfs: d.regenerate.Initramfs,
	}
	if d.index != nil {
		image.Faults, image.Architecture = d.index.Faults(), d.base.Image.Config.Architecture
	}
	if len(d.mcoPart.Moved)+len(d.mcoPart.Others) == 0 {
		return check.Run(image, problems)
	}
	// The checks are of a node, which also has what the MCO writes.
	var unused, found problem.List
	whole := *d.input.Spec
	whole.Nodes = slices.Concat(whole.Nodes, d.mcoPart.Moved, d.mcoPart.Others)
	image.Spec, found.Advise = &whole, problems.Advise
	if image.Rendered, err = render.Render(&whole, d.below(), d.renderOptions(src), &unused); err != nil {
		return err
	}
	err = check.Run(image, &found)
	problems.Add(d.mcoPart.Relevant(found.All())...)
	return err
}

// prepareAll returns a draft for each platform that is wanted of the base, in the
// order of its index, and the function that closes them.
func prepareAll(ctx context.Context, src Source, needBase bool, problems *problem.List) (drafts []*draft, closeAll func(), err error) {
	src = src.withShared()
	src.Registry.AnyPlatform = true
	first, err := prepare(ctx, src, needBase, problems)
	if err != nil {
		return nil, nil, err
	}
	drafts = []*draft{first}
	if first.opened != nil {
		drafts, err = first.withSiblings(ctx, src, problems)
	}
	if err != nil {
		first.close()
		return nil, nil, err
	}
	return drafts, first.close, nil
}

func (d *draft) withSiblings(ctx context.Context, src Source, problems *problem.List) ([]*draft, error) {
	instances, err := d.opened.Wanted()
	if err != nil || len(instances) == 0 {
		return []*draft{d}, err
	}
	drafts := make([]*draft, len(instances))
	for i, instance := range instances {
		drafts[i] = d
		if instance.Digest != d.opened.Digest {
			if drafts[i], err = d.sibling(ctx, src, instance, problems); err != nil {
				return nil, err
			}
		}
		drafts[i].platform = instance.Platform
	}
	return drafts, nil
}

// sibling renders the same input on another platform. A problem that is new there says so.
func (d *draft) sibling(ctx context.Context, src Source, instance registry.Instance, problems *problem.List) (_ *draft, err error) {
	other := &draft{input: d.input, mcoPart: d.mcoPart, repo: d.repo, downloads: d.downloads, osImageURL: d.osImageURL}
	if other.opened, err = d.opened.Sibling(ctx, instance); err != nil {
		return nil, err
	}
	own := problem.List{Advise: problems.Advise}
	src.Packages.cachedOnly = src.Packages.cachedOnly || stopped(problems, src.Strict)
	if err = other.indexBase(ctx, src, nil, &own); err == nil {
		err = other.compose(ctx, src, &own)
	}
	known := problems.All()
	for _, p := range own.All() {
		if !slices.Contains(known, p) {
			p.Message = "on " + registry.PlatformName(instance.Platform) + ", " + p.Message
			problems.Add(p)
		}
	}
	return other, err
}
