package mco

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

// fault is a reason to refuse a rendered config. about is nil if no one config causes it.
type fault struct {
	message string
	about   part
}

func faultf(about part, format string, args ...any) fault {
	return fault{fmt.Sprintf(format, args...), about}
}

// part picks what a fault is about out of one config.
type part func(config.Declared) any

func filePart(path string) part {
	return func(d config.Declared) any {
		return find(d.Ignition.Storage.Files, func(f types.File) bool { return f.Path == path })
	}
}

func unitPart(name string) part {
	return func(d config.Declared) any {
		return find(d.Ignition.Systemd.Units, func(u types.Unit) bool { return u.Name == name })
	}
}

func userPart(name string) part {
	return func(d config.Declared) any {
		return find(d.Ignition.Passwd.Users, func(u types.PasswdUser) bool { return u.Name == name })
	}
}

func extensionPart(name string) part {
	return func(d config.Declared) any { return slices.Contains(d.Extensions, name) }
}

func find[T any](list []T, match func(T) bool) (found T) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i]
	}
	return found
}

// cause returns the place of the last config that changes a part, or else of the last that has it.
func (s *splitter) cause(about part, before, after rendered) problem.Place {
	if about == nil {
		return problem.Place{}
	}
	// The new osImageURL config has no place, so the configs that it is made of stand for it.
	var next []config.Config
	for _, c := range after.sources {
		if c.Name != s.kept.Metadata.Name {
			next = append(next, c)
			continue
		}
		next = slices.Concat(slices.DeleteFunc(slices.Clone(s.in.Configs), func(own config.Config) bool { return !s.bakes(own.Name) }), next)
	}
	differ := func(a, b config.Config) bool { return !reflect.DeepEqual(about(a.Declared), about(b.Declared)) }
	for _, c := range slices.Backward(next) {
		if differ(c, find(before.sources, func(former config.Config) bool { return former.Name == c.Name })) {
			return c.Place
		}
	}
	for _, c := range slices.Backward(slices.Concat(before.sources, next)) {
		if differ(c, config.Config{}) {
			return c.Place
		}
	}
	return problem.Place{}
}
