package units

import (
	"maps"
	"slices"
	"strings"
)

// Preset returns a preset file that keeps these states through a first boot, in
// an order of its own. A unit in both lists is enabled. What CheckName refuses is
// left out, so no text can become a pattern or a further line.
func Preset(enabled, disabled []string) []byte {
	// systemd takes the first line that matches a template, and wants all of its
	// instances on that line.
	instances := map[string][]string{}
	on := map[name]bool{}
	for _, n := range validNames(enabled) {
		on[n] = true
		key := n.template().String()
		instances[key] = append(instances[key], n.instance)
	}
	var out strings.Builder
	for _, unit := range slices.Sorted(maps.Keys(instances)) {
		words := slices.DeleteFunc(instances[unit], func(instance string) bool { return instance == "" })
		out.WriteString(strings.Join(append([]string{"enable", unit}, words...), " ") + "\n")
	}
	for _, n := range validNames(disabled) {
		if !on[n] {
			out.WriteString("disable " + n.String() + "\n")
		}
	}
	return []byte(out.String())
}

func validNames(units []string) []name {
	var names []name
	for _, unit := range slices.Compact(slices.Sorted(slices.Values(units))) {
		if n, err := parseName(unit); err == nil {
			names = append(names, n)
		}
	}
	return names
}
