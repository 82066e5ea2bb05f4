package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

const (
	workerRole = "worker"
	masterRole = "master"
)

// selectPool returns a pool's configs in merge order, and the pool's name.
// Where it cannot choose, it returns all of them and false.
func (o *objects) selectPool(pool string, problems *problem.List) (selected []*machineConfig, name string, ok bool) {
	configs := withoutRendered(o.configs)
	roles := map[string]*machineConfig{}
	for _, c := range configs {
		if c.Role != "" && roles[c.Role] == nil {
			roles[c.Role] = c
		}
	}
	roleNames := slices.Sorted(maps.Keys(roles))
	switch {
	case pool != "":
		if selected = o.matching(configs, pool, roles[pool] != nil, problems); len(selected) == 0 {
			problems.Errorf(configs[0].Place, "no MachineConfig belongs to the pool %q (roles in the input: %s); correct --pool or the label %s",
				pool, cmp.Or(listed(roleNames), "none"), RoleLabel)
			return configs, pool, false
		}
	case len(roles) > 1:
		roles[roleNames[1]].at.At("metadata", "labels", RoleLabel).Errorf("the input has several roles (%s); choose one with --pool", listed(roleNames))
		return configs, "", false
	default:
		selected, pool = configs, append(roleNames, workerRole)[0]
		for _, at := range o.pools {
			at.Notef("the MachineConfigPool %q is used only with --pool", at.Get("metadata", "name").Value())
		}
	}

	// As in the MCO, any other role overrides worker, whatever the names.
	later := func(c *machineConfig) int {
		if c.Role == workerRole {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(selected, func(a, b *machineConfig) int {
		return cmp.Or(later(a)-later(b), strings.Compare(a.Name, b.Name))
	})
	ok = true
	names := make([]string, len(selected))
	first := make(map[string]problem.Place, len(selected))
	for i, c := range selected {
		names[i] = c.Name
		if other, found := first[c.Name]; found {
			c.at.At("metadata", "name").Errorf("the name is also used at %s:%d; give each MachineConfig a metadata.name of its own", other.File, other.Line)
			ok = false
		}
		first[c.Name] = c.Place
	}
	problems.Notef(problem.Place{}, "pool %s: selected %d of %d MachineConfigs, in merge order: %s", pool, len(selected), len(o.configs), listed(names))
	return selected, pool, ok
}

// withoutRendered drops the MCO's merged configs, which `oc get` lists beside their sources.
func withoutRendered(configs []*machineConfig) []*machineConfig {
	isRendered := func(c *machineConfig) bool {
		_, generated := c.Annotations[controllerAnnotation]
		return generated && c.Role == "" && strings.HasPrefix(c.Name, "rendered-")
	}
	sources := slices.DeleteFunc(slices.Clone(configs), isRendered)
	if len(sources) == 0 {
		return configs
	}
	for _, c := range configs {
		if isRendered(c) {
			c.at.Notef("skipped: the MCO rendered this config from others")
		}
	}
	return sources
}

// impliedSelector is that of a pool that the input does not declare.
func impliedSelector(pool string) selector {
	roles := []string{workerRole, pool}
	if pool == masterRole {
		roles = roles[1:]
	}
	return selector{MatchExpressions: []requirement{{Key: RoleLabel, Operator: "In", Values: roles}}}
}

func (o *objects) matching(configs []*machineConfig, pool string, hasRole bool, problems *problem.List) []*machineConfig {
	s, declared := o.selectorOf(pool)
	if !declared {
		s = impliedSelector(pool)
	}
	var selected []*machineConfig
	var others []string
	for _, c := range configs {
		switch {
		// A bare Ignition config can have no label, so passing it is what selects it.
		case c.bare || s.matches(c.labels):
			selected = append(selected, c)
		case c.Role == "":
			c.at.Warnf("left out of the pool %q, as it has no role; add the label %s", pool, RoleLabel)
		default:
			others = append(others, c.Name+" ("+c.Role+")")
		}
	}
	if len(others) > 0 && len(selected) > 0 {
		slices.Sort(others)
		problems.Notef(problem.Place{}, "pool %s: left out, with their roles: %s", pool, listed(others))
	}
	if !declared && !hasRole && pool != workerRole && pool != masterRole && len(selected) > 0 {
		problems.Warnf(problem.Place{}, "no MachineConfig has the role %q, so the pool gets only those of worker; check the spelling of --pool", pool)
	}
	return selected
}
