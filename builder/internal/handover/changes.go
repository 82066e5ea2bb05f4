package handover

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/internal/disruption"
)

// Changes is how a pin differs from the former one, apart from its image.
type Changes struct {
	// Known is false where the input lacks the former pin.
	Known bool
	List  []Change
}

// Change is a field, file, unit, user or group of the pin.
type Change struct {
	Name string
	Kind disruption.Kind
	// From and To are set for a field. The rest may hold secrets.
	From, To string
}

// Compare compares p with the pool's pin among the input.
func (p *Pin) Compare(in *config.Input) *Changes {
	if in.Pin() == nil {
		return &Changes{}
	}
	// What does not bind shows as a change, and the next build writes the pin anew.
	var former pinSpec
	document.Bind(&former, document.Cursor{Node: in.Pin().Get("spec"), Problems: new(problem.List)}, nil)
	a, b := former.Config, p.Spec.Config
	return &Changes{Known: true, List: slices.Concat(
		field("kernelArguments", strings.Join(former.KernelArguments, " "), strings.Join(p.Spec.KernelArguments, " ")),
		field("kernelType", former.KernelType, p.Spec.KernelType),
		field("extensions", strings.Join(former.Extensions, " "), strings.Join(p.Spec.Extensions, " ")),
		field("baseOSExtensionsContainerImage", former.ExtensionsImage, p.Spec.ExtensionsImage),
		field("fips", strconv.FormatBool(former.FIPS), strconv.FormatBool(p.Spec.FIPS)),
		entries(a.Storage.Files, b.Storage.Files, func(f types.File) string { return f.Path }),
		entries(a.Systemd.Units, b.Systemd.Units, func(u types.Unit) string { return u.Name }),
		entries(a.Passwd.Users, b.Passwd.Users, func(u types.PasswdUser) string { return "user " + u.Name }),
		entries(a.Passwd.Groups, b.Passwd.Groups, func(g types.PasswdGroup) string { return "group " + g.Name }),
	)}
}

func field(name, from, to string) []Change {
	if from == to {
		return nil
	}
	return []Change{{name, disruption.Changed, from, to}}
}

// entries compares two lists as they are written, where a nil and an empty list are one.
func entries[T any](before, after []T, name func(T) string) (changes []Change) {
	written := func(list []T) map[string]string {
		texts := map[string]string{}
		for _, entry := range list {
			text, _ := json.Marshal(entry) // Ignition's types are plain data
			texts[name(entry)] = string(text)
		}
		return texts
	}
	a, b := written(before), written(after)
	all := maps.Clone(a)
	maps.Copy(all, b)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		switch {
		case a[key] == "":
			changes = append(changes, Change{Name: key, Kind: disruption.Added})
		case b[key] == "":
			changes = append(changes, Change{Name: key, Kind: disruption.Removed})
		case a[key] != b[key]:
			changes = append(changes, Change{Name: key, Kind: disruption.Changed})
		}
	}
	return changes
}
