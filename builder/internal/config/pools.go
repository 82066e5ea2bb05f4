package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

// Pool is a pool that the input declares, or implies by a role.
type Pool struct {
	Name  string
	Place problem.Place
	// Pinned is true if the input has a config that hostlayer wrote for it.
	Pinned   bool
	selector selector
}

// Selects reports whether the pool takes a config whose only label is that role.
func (p Pool) Selects(role string) bool {
	return p.selector.matches(map[string]string{RoleLabel: role})
}

// Pools lists the pools by name. It checks the selectors of all that are declared.
func (in *Input) Pools() []Pool {
	pools := map[string]Pool{}
	maps.Copy(pools, in.implied)
	declared := objects{pools: in.declared}
	for _, at := range in.declared {
		name := at.Get("metadata", "name").Value()
		s, _ := declared.selectorOf(name)
		pools[name] = Pool{Name: name, Place: at.Place, selector: s}
	}
	all := slices.SortedFunc(maps.Values(pools), func(a, b Pool) int { return strings.Compare(a.Name, b.Name) })
	for i := range all {
		all[i].Pinned = in.pins[all[i].Name] != nil
	}
	return all
}

// Pin returns the config that hostlayer wrote for the selected pool, or nil.
func (in *Input) Pin() *document.Node { return in.pins[in.Pool] }

// notePools keeps what Pools needs, and none of the configs' documents.
func (in *Input) notePools(found *objects) {
	in.declared, in.pins, in.implied = found.pools, found.pins, map[string]Pool{}
	for _, c := range found.configs {
		if _, seen := in.implied[c.Role]; !seen && c.Role != "" {
			in.implied[c.Role] = Pool{Name: c.Role, Place: c.Place, selector: impliedSelector(c.Role)}
		}
	}
}

// operatorOf names what keeps a config in the cluster, or returns "".
func operatorOf(c *machineConfig) string {
	for _, owner := range c.at.At("metadata", "ownerReferences").Items() {
		if kind := owner.Get("kind").Value(); kind != "" {
			return strings.TrimSpace("the " + kind + " " + owner.Get("name").Value())
		}
	}
	for _, key := range slices.Sorted(maps.Keys(c.Annotations)) {
		if group, ok := strings.CutSuffix(key, "/generated-by-controller-version"); ok {
			return "the operator of " + group
		}
	}
	return ""
}
