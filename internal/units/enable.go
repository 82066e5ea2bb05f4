package units

import (
	"path"
	"strings"
)

// Link is a symlink below Dir. Path's parents are not resolved, and may not exist.
type Link struct{ Path, Target string }

// Plan is what enabling a unit takes.
type Plan struct {
	// Links lists every link, those that are in place already too.
	Links []Link
	// Units lists the unit, under its own name where an alias was asked for, and
	// then those that Also= brings in.
	Units []string
	// Skipped lists the units of Also= that are missing or masked, which is no fault.
	Skipped []string
	// Missing, Masked and Static (no [Install] settings) say why there are no links.
	Missing, Masked, Static bool
	// Faults describes each setting that cannot be carried out. The rest still is.
	Faults []string
}

// Enable returns what `systemctl enable` would do.
func (t *Tree) Enable(unit string) (Plan, error) { return answer(t, t.enable(unit)) }

func (t *Tree) enable(unit string) Plan {
	n, err := parseName(unit)
	if err != nil {
		return Plan{Missing: true, Faults: []string{CheckName(unit).Error()}}
	}
	if state := t.lookup(n, stopAtMasks).state; state != present {
		return Plan{Units: []string{unit}, Missing: state == missing, Masked: state == masked}
	}
	var plan Plan
	targets := map[string]string{}
	t.withAlso(n, func(found located, in *install) {
		if in == nil {
			plan.Skipped = append(plan.Skipped, found.name.String())
			return
		}
		if plan.Units == nil {
			plan.Static = len(in.also) == 0 && len(in.faults) == 0 && !in.hasLists()
		}
		plan.Units = append(plan.Units, found.name.String())
		for _, link := range t.linksOf(in) {
			if target, taken := targets[link.Path]; !taken {
				targets[link.Path] = link.Target
				plan.Links = append(plan.Links, link)
			} else if target != link.Target {
				in.faultf("%s is already claimed for %s", link.Path, target)
			}
		}
		plan.Faults = append(plan.Faults, in.faults...)
	})
	return plan
}

// withAlso visits a unit and all that its Also= reaches, once each. in is nil for
// one that is missing or masked.
func (t *Tree) withAlso(first name, visit func(found located, in *install)) {
	// With specifiers, Also= can make up new instances without end.
	const maxUnits = 10000
	seen := map[name]bool{}
	for queue := []name{first}; len(queue) > 0; queue = queue[1:] {
		found := t.lookup(queue[0], stopAtMasks)
		if seen[found.name] {
			continue
		}
		seen[found.name] = true
		var in *install
		if found.state == present {
			in = t.load(found)
			if len(seen)+len(queue)+len(in.also) > maxUnits {
				in.faultf("Also= reaches more than %d units", maxUnits)
				visit(found, in)
				return
			}
			queue = append(queue, in.also...)
		}
		visit(found, in)
	}
}

func (in *install) hasLists() bool {
	for _, words := range in.lists {
		if len(words) > 0 {
			return true
		}
	}
	return false
}

func (t *Tree) linksOf(in *install) []Link {
	var places []string
	if in.linked {
		places = append(places, in.name.String())
	}
	for _, word := range in.lists["Alias"] {
		if place, ok := in.alias(word); ok {
			places = append(places, place)
		}
	}
	places = append(places, t.dependents(in)...)
	var links []Link
	for _, place := range places {
		if dir, _, _ := strings.Cut(place, "/"); len(dir) > maxName {
			in.faultf("the directory name %s is longer than %d bytes", dir, maxName)
			continue
		}
		links = append(links, Link{path.Join(Dir, place), in.path})
	}
	return links
}

func (t *Tree) dependents(in *install) []string {
	var places []string
	self := in.effective()
	for _, kind := range dependencies {
		if len(in.lists[kind.key]) > 0 && self != in.name && t.lookup(self, stopAtMasks).state == masked {
			in.faultf("its default instance %s is masked", self)
			return nil
		}
		for _, word := range in.lists[kind.key] {
			other, ok := in.unitName(kind.key, word)
			switch {
			case !ok:
			case self.isTemplate() && !other.at:
				in.faultf("%s=%s needs an instance: enable one, such as %s, or set DefaultInstance=", kind.key, other, self.with("NAME"))
			default:
				places = append(places, other.String()+kind.dirSuffix+"/"+self.String())
			}
		}
	}
	return places
}

func (in *install) alias(word string) (string, bool) {
	if dir, file, ok := strings.Cut(word, "/"); ok {
		return in.dependencyAlias(dir, file)
	}
	alias, ok := in.unitName("Alias", word)
	if !ok {
		return "", false
	}
	if alias.isTemplate() {
		alias = alias.with(in.name.instance)
	}
	if !alias.mayAlias(in.name) || CheckName(alias.String()) != nil {
		in.faultf("Alias=%s must have the unit's type, and be plain, a template or the same instance as the unit is", word)
		return "", false
	}
	return alias.String(), alias != in.name
}

// dependencyAlias takes the old spelling of WantedBy=: Alias=a.target.wants/b.service.
func (in *install) dependencyAlias(dir, file string) (string, bool) {
	suffix := path.Ext(dir)
	if suffix != ".wants" && suffix != ".requires" {
		in.faultf("Alias=%.300s/%.300s must be a unit name, with no directory", dir, file)
		return "", false
	}
	owner, ownerOK := in.unitName("Alias", strings.TrimSuffix(dir, suffix))
	link, linkOK := in.unitName("Alias", file)
	if !ownerOK || !linkOK {
		return "", false
	}
	same := link == in.name && (!link.isTemplate() || owner.isTemplate())
	if !same && (!link.isInstance() || link.template() != in.name) {
		in.faultf("Alias=%s/%s does not name this unit: use WantedBy= or RequiredBy=", dir, file)
		return "", false
	}
	return owner.String() + suffix + "/" + link.String(), true
}
