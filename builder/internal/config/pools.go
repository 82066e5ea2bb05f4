package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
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
			problems.Errorf(configs[0].Place, "no MachineConfig belongs to the pool %q (roles in the input: %s); correct %v or the label %s",
				pool, cmp.Or(source.Listed(roleNames), "none"), ErrPoolName, spec.RoleLabel)
			return configs, pool, false
		}
	case len(roles) > 1:
		roles[roleNames[1]].at.At("metadata", "labels", spec.RoleLabel).Errorf("the input has several roles (%s); choose one with %v", source.Listed(roleNames), ErrPoolName)
		return configs, "", false
	default:
		selected, pool = configs, append(roleNames, workerRole)[0]
		for _, at := range o.pools {
			at.Notef("the MachineConfigPool %q is used only with %v", at.Get("metadata", "name").Value(), ErrPoolName)
		}
	}

	slices.SortStableFunc(selected, func(a, b *machineConfig) int { return MergeOrder(a.Config, b.Config) })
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
	problems.Notef(problem.Place{}, "pool %s: selected %d of %d MachineConfigs, in merge order: %s", pool, len(selected), len(o.configs), source.Listed(names))
	return selected, pool, ok
}

// MergeOrder compares as the MCO does: any other role overrides worker, whatever the names.
func MergeOrder(a, b Config) int {
	later := func(c Config) int {
		if c.Role == workerRole {
			return 0
		}
		return 1
	}
	return cmp.Or(later(a)-later(b), strings.Compare(a.Name, b.Name))
}

// rendered reports whether the MCO has merged the config from others.
func (c *machineConfig) rendered() bool {
	_, generated := c.Annotations[controllerAnnotation]
	return generated && c.Role == "" && strings.HasPrefix(c.Name, "rendered-")
}

// withoutRendered drops the MCO's merged configs, which `oc get` lists beside their sources.
func withoutRendered(configs []*machineConfig) []*machineConfig {
	sources := slices.DeleteFunc(slices.Clone(configs), (*machineConfig).rendered)
	if len(sources) == 0 {
		return configs
	}
	for _, c := range configs {
		if c.rendered() {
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
	return selector{MatchExpressions: []requirement{{Key: spec.RoleLabel, Operator: "In", Values: roles}}}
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
		case c.bare || s.matches(c.Labels):
			selected = append(selected, c)
		case c.Role == "":
			c.at.Warnf("left out of the pool %q, as it has no role; add the label %s", pool, spec.RoleLabel)
		default:
			others = append(others, c.Name+" ("+c.Role+")")
		}
	}
	if len(others) > 0 && len(selected) > 0 {
		slices.Sort(others)
		problems.Notef(problem.Place{}, "pool %s: left out, with their roles: %s", pool, source.Listed(others))
	}
	if !declared && !hasRole && (!o.declared || len(others) > 0) && pool != workerRole && pool != masterRole && len(selected) > 0 {
		problems.Warnf(problem.Place{}, "no MachineConfig has the role %q, so the pool gets only those of worker; check the spelling of %v", pool, ErrPoolName)
	}
	return selected
}

// Pool is a pool that the input declares, or implies by a role.
type Pool struct {
	Name  string
	Place problem.Place
	// HasURLConfig is true if the input has a config that hostlayer wrote for it.
	HasURLConfig bool
	// Stream is spec.osImageStream.name.
	Stream string
	// Sources names the configs that the MCO last merged, and RenderDegraded says that it cannot merge today's.
	Sources        []string
	RenderDegraded bool
	selector       selector
}

// readPool reads the pool at the cursor, which is one of all.
func readPool(at document.Cursor, all []document.Cursor) Pool {
	pool := Pool{Name: at.Get("metadata", "name").Value(), Place: at.Place, Stream: at.Get("spec", "osImageStream", "name").Value()}
	pool.selector, _ = (&objects{pools: all}).selectorOf(pool.Name)
	for _, item := range at.At("spec", "configuration", "source").Items() {
		pool.Sources = append(pool.Sources, item.Get("name").Value())
	}
	for _, condition := range at.At("status", "conditions").Items() {
		if holds, _ := condition.Get("status").Bool(); holds && condition.Get("type").Value() == "RenderDegraded" {
			pool.RenderDegraded = true
		}
	}
	return pool
}

// Takes reports whether the pool selects the config.
func (p Pool) Takes(c Config) bool { return p.selector.matches(c.Labels) }

// Selects reports whether the pool takes a config whose only label is that role.
func (p Pool) Selects(role string) bool {
	return p.selector.matches(map[string]string{spec.RoleLabel: role})
}

// Pools lists the pools by name. It checks the selectors of all that are declared.
func (in *Input) Pools() []Pool {
	pools := map[string]Pool{}
	maps.Copy(pools, in.implied)
	for _, at := range in.declared {
		pool := readPool(at, in.declared)
		pools[pool.Name] = pool
	}
	all := slices.SortedFunc(maps.Values(pools), func(a, b Pool) int { return strings.Compare(a.Name, b.Name) })
	for i := range all {
		all[i].HasURLConfig = in.urlConfigs[all[i].Name] != nil
	}
	return all
}

// URLConfig returns the config that hostlayer wrote for the selected pool, or nil.
func (in *Input) URLConfig() *document.Node { return in.urlConfigs[in.Pool] }

// notePools keeps what Pools needs, and none of the configs' documents.
func (in *Input) notePools(found *objects) {
	in.declared, in.urlConfigs, in.implied = found.pools, found.urlConfigs, map[string]Pool{}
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
