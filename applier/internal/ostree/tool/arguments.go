package tool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
)

// ErrArgumentOrder marks an update whose kernel arguments would mean something else than the image's.
var ErrArgumentOrder = errors.New("bootc changes the order of the kernel arguments")

// SetArguments judges what bootc has made of the images' kargs.d, which it does not
// show. Only rpm-ostree can put that right.
func (b bootc) SetArguments(ctx context.Context, booted, staged []string) error {
	inForce, err := host.CommandLine(b.run.Top)
	if err != nil {
		return err
	}
	result := b.mergeArguments(kargs.Respell(inForce, slices.Concat(booted, staged)), booted, staged)
	// What a person has taken off the host stays off.
	wanted := among(staged, result)
	if len(differing(result, wanted)) == 0 {
		return nil
	}
	if other := (rpmOstree{run: b.run}); b.run.Has(other.Name()) {
		// It can tell what the entry has, which an edit in the loader's menu does not change.
		if result, err = other.arguments(ctx, staged); err != nil {
			return err
		}
		return other.SetArguments(ctx, booted, among(staged, result))
	}
	for _, arg := range unique(result) {
		if !slices.Contains(staged, arg) {
			b.run.Log.Warnf("bootc before 1.11.0 cannot remove the kernel argument %q, since it holds a space", arg)
		}
	}
	result = among(result, staged)
	wrong := differing(result, wanted)
	if len(wrong) == 0 {
		return nil
	}
	// No order of updates helps here, and the build has warned of it.
	if len(differing(unique(wanted), wanted)) > 0 && len(result) < len(wanted) {
		b.run.Log.Warnf("the image repeats a kernel argument, and bootc keeps only the first, so the host boots with %q: add rpm-ostree to the base", kargs.Join(result))
		return nil
	}
	err = fmt.Errorf("bootc appends the kernel arguments that change, so the host would boot with %q where the image has %q: "+
		"roll out an image with no %s first, or add rpm-ostree to the base", kargs.Join(result), kargs.Join(wanted), strings.Join(wrong, " or "))
	// A host that runs with that order already is no worse off.
	if changed := differing(booted, staged); !slices.ContainsFunc(wrong, func(key string) bool { return slices.Contains(changed, key) }) {
		b.run.Log.Warnf("%v", err)
		return nil
	}
	return errdefs.Mark(ErrArgumentOrder, errdefs.With(errdefs.BadInput, err))
}

// mergeArguments returns those of the next boot's arguments that either image lists.
// bootc removes the ones that went, and appends the ones that came.
func (b bootc) mergeArguments(inForce, booted, staged []string) []string {
	// These releases cut the boot entry at every space, and look for no repeat.
	plain := b.version.before("1.11.0")
	result := slices.DeleteFunc(slices.Clone(inForce), func(arg string) bool {
		stuck := plain && slices.Contains(booted, arg) && len(strings.Fields(arg)) > 1
		return !slices.Contains(staged, arg) && !stuck
	})
	for _, arg := range staged {
		if !slices.Contains(booted, arg) && (plain || !slices.Contains(result, arg)) {
			result = append(result, arg)
		}
	}
	return result
}

// among returns those of args that others has too.
func among(args, others []string) []string {
	return slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return !slices.Contains(others, arg) })
}

func unique(args []string) (first []string) {
	for _, arg := range args {
		if !slices.Contains(first, arg) {
			first = append(first, arg)
		}
	}
	return first
}

// differing returns the keys to which two command lines give another meaning. Order counts
// among the arguments of one key, and a number of huge pages is for the size before it.
func differing(a, b []string) (keys []string) {
	type subject struct{ key, size string }
	read := func(args []string) map[subject][]string {
		values, size := map[subject][]string{}, ""
		for _, arg := range args {
			key, value, _ := strings.Cut(arg, "=")
			about := subject{key: key}
			switch key {
			case "hugepagesz", "default_hugepagesz":
				size, about.size = value, value
			case "hugepages":
				about.size = size
			}
			values[about] = slices.Compact(append(values[about], value))
		}
		return values
	}
	x, y := read(a), read(b)
	for _, about := range slices.AppendSeq(slices.Collect(maps.Keys(x)), maps.Keys(y)) {
		if !slices.Equal(x[about], y[about]) {
			keys = append(keys, about.key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
