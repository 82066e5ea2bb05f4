package build

import (
	"context"
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// prepareAll returns a draft for each platform that is wanted of the base, in the
// order of its index, and the function that closes them.
func prepareAll(ctx context.Context, src Source, needBase bool, problems *problem.List) (drafts []*draft, closeAll func(), err error) {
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
	other := &draft{input: d.input, handover: d.handover, repo: d.repo, pinnedBy: d.pinnedBy}
	if other.opened, err = d.opened.Sibling(ctx, instance); err != nil {
		return nil, err
	}
	own := problem.List{Advise: problems.Advise}
	src.Packages.cachedOnly = src.Packages.cachedOnly || stopped(problems, src.Strict)
	if err = other.indexBase(ctx, src, &own); err == nil {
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
