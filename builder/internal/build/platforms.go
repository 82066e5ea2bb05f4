package build

import (
	"context"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/exit"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// prepareAll returns a draft for each platform that is wanted of the base, in the
// order of its index, and the function that closes them.
func prepareAll(ctx context.Context, src Source, needBase bool, problems *problem.List) (drafts []*draft, closeAll func(), err error) {
	wanted := strings.Split(src.Registry.Platform, ",")
	src.Registry.Platform, src.Registry.AnyPlatform = wanted[0], true
	first, err := prepare(ctx, src, needBase, problems)
	if err != nil {
		return nil, nil, err
	}
	drafts = []*draft{first}
	// A container store holds one platform, whatever its index lists.
	if first.opened != nil && (len(wanted) > 1 || wanted[0] == "" && first.opened.Ref.Transport != registry.Storage) {
		drafts, err = first.withSiblings(ctx, src, wanted, problems)
	}
	if err != nil {
		first.close()
		return nil, nil, err
	}
	return drafts, first.close, nil
}

func (d *draft) withSiblings(ctx context.Context, src Source, wanted []string, problems *problem.List) ([]*draft, error) {
	instances, err := pick(d.opened, wanted)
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

// pick returns the wanted instances of the base's index. One empty name wants all.
func pick(base *registry.Image, wanted []string) ([]registry.Instance, error) {
	all := base.Instances()
	if slices.Equal(wanted, []string{""}) {
		return all, nil
	}
	picked := make([]bool, len(all))
	for _, name := range wanted {
		i := slices.IndexFunc(all, func(instance registry.Instance) bool {
			p := instance.Platform
			return name == registry.PlatformName(p) || name == p.OS+"/"+p.Architecture
		})
		if i < 0 {
			return nil, exit.Errorf(exit.BadInput, "the base %s has no index that lists %q: correct --platform, or use a base that does", base.Ref, name)
		}
		picked[i] = true
	}
	var instances []registry.Instance
	for i, instance := range all {
		if picked[i] {
			instances = append(instances, instance)
		}
	}
	return instances, nil
}

// sibling renders the same input on another platform. A problem that is new there says so.
func (d *draft) sibling(ctx context.Context, src Source, instance registry.Instance, problems *problem.List) (_ *draft, err error) {
	other := &draft{input: d.input, handover: d.handover, repo: d.repo, pinnedBy: d.pinnedBy}
	if other.opened, err = d.opened.Sibling(ctx, instance); err != nil {
		return nil, err
	}
	var own problem.List
	src.Packages.cachedOnly = src.Packages.cachedOnly || Verdict(problems, src.Strict) != nil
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
