package mco

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/internal/disruption"
)

// Cutover says what to do in the cluster when the osImageURL config is applied, and what follows.
type Cutover struct {
	Pool string `json:"pool"`
	// Config names the osImageURL config.
	Config string `json:"config"`
	// Checked is false where there was no cluster to compare with.
	Checked bool `json:"checked"`
	// Pause names the pools that the cut-over reaches.
	Pause []string `json:"pause"`
	// Delete is empty after any error.
	Delete      []string     `json:"delete"`
	Keep        []Kept       `json:"keep"`
	Differences []Difference `json:"differences"`
	Refusals    []Refusal    `json:"refusals"`
}

// Kept is a config that must stay in the cluster.
type Kept struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
	// Apply is true if the input's version must take the place of the cluster's.
	Apply bool `json:"apply"`
}

// Refusal is a reason for which the MCO would not render a pool.
type Refusal struct {
	Pool    string `json:"pool"`
	Message string `json:"message"`
}

// usePool picks the pool out of the cluster, and drops a cluster that cannot be relied on.
func (s *splitter) usePool() {
	if s.Cluster == nil {
		return
	}
	var names []string
	has := map[string]bool{}
	for _, c := range s.Cluster.Configs {
		has[c.Name] = true
	}
	for _, pool := range s.Cluster.Pools {
		if names = append(names, pool.Name); pool.Name != s.in.Pool {
			continue
		}
		if missing := slices.DeleteFunc(slices.Clone(pool.Sources), func(name string) bool { return has[name] }); len(missing) > 0 && !pool.RenderDegraded {
			s.problems.Errorf(pool.Place, "the pool %s is rendered from %s, which this file lacks; %s", pool.Name, source.Listed(missing), config.SaveCluster)
		}
		for _, c := range s.Cluster.Configs {
			if pool.Takes(c) {
				s.pooled[c.Name] = c
			}
		}
	}
	if !slices.Contains(names, s.in.Pool) {
		s.problems.Errorf(problem.Place{File: s.Cluster.File}, "the cluster has no pool %q, only %s; correct %v, or create the pool first", s.in.Pool, source.Listed(names), config.ErrPoolName)
		s.Cluster = nil
	}
}

// cutover must follow the split, since it reads what is left in the spec.
func (s *splitter) cutover() *Cutover {
	c := &Cutover{
		Pool: s.in.Pool, Config: s.kept.Metadata.Name, Checked: s.Cluster != nil,
		Pause: []string{}, Delete: []string{}, Keep: []Kept{}, Differences: []Difference{}, Refusals: []Refusal{},
	}
	ours := s.kept.asConfig()
	if s.Cluster != nil {
		s.sortCluster(c, ours)
		s.compareCluster(c, ours)
		return c
	}
	pools := s.in.Pools()
	for _, own := range s.in.Configs {
		if reason := cmp.Or(s.stays[own.Name], s.mayStay[own.Name], s.leftBehind(pools, own, ours)); reason != "" {
			c.Keep = append(c.Keep, Kept{Name: own.Name, Reason: reason})
		} else {
			c.Delete = append(c.Delete, own.Name)
		}
	}
	c.Pause = append(c.Pause, c.Pool)
	for _, pool := range pools {
		if pool.Takes(ours) {
			s.checkStream(c, pool)
			if pool.Name != c.Pool {
				c.Pause = append(c.Pause, pool.Name)
			}
		}
	}
	staying := s.staying()
	s.checkRendered(c, c.Pool, render(staying), render(append(staying, ours)))
	return c
}

// sortCluster divides the pool's configs into those to delete and those to keep.
func (s *splitter) sortCluster(c *Cutover, ours config.Config) {
	for _, own := range s.in.Configs {
		theirs, inCluster := s.pooled[own.Name]
		switch reason := s.stays[own.Name]; {
		case reason != "" && (inCluster || own.Operator == ""):
			apply := theirs.Operator == "" && (!inCluster || !equivalent(theirs, own))
			c.Keep = append(c.Keep, Kept{own.Name, reason, apply})
		case inCluster:
			if reason = s.leftBehind(s.Cluster.Pools, theirs, ours); reason == "" {
				c.Delete = append(c.Delete, own.Name)
				continue
			}
			c.Keep = append(c.Keep, Kept{Name: own.Name, Reason: reason})
			if !equivalent(theirs, own) {
				s.problems.Report(problem.CutoverDiffers, own.Place, "", "the cluster has another version of this, which stays for another pool and hides the image's; make the input agree with the cluster")
			}
		}
	}
	for _, theirs := range s.pooled {
		switch _, inInput := s.inputs[theirs.Name]; {
		case inInput || theirs.Name == ours.Name:
		case theirs.Operator != "":
			c.Keep = append(c.Keep, Kept{Name: theirs.Name, Reason: theirs.Operator + " owns it"})
		default:
			c.Keep = append(c.Keep, Kept{Name: theirs.Name, Reason: "the input lacks it"})
		}
	}
	slices.SortFunc(c.Keep, func(a, b Kept) int { return strings.Compare(a.Name, b.Name) })
}

func equivalent(theirs, own config.Config) bool {
	a, b := theirs.Declared, own.Declared
	return theirs.Role == own.Role && a.OSImageURL == b.OSImageURL &&
		maps.Equal(written(a), written(b)) && slices.Equal(a.KernelArguments, b.KernelArguments) && a.FIPS == b.FIPS &&
		reflect.DeepEqual(fixedSections(a.Ignition), fixedSections(b.Ignition)) && reflect.DeepEqual(a.Ignition.Storage.Luks, b.Ignition.Storage.Luks)
}

// leftBehind says which other pool would lose the config with nothing in its place, or returns "".
func (s *splitter) leftBehind(pools []config.Pool, c, ours config.Config) string {
	for _, pool := range pools {
		if pool.Name != s.in.Pool && pool.Takes(c) && (!pool.Takes(ours) || s.Cluster != nil && slices.ContainsFunc(s.Cluster.Configs, func(other config.Config) bool {
			return pool.Takes(other) && other.Declared.OSImageURL != "" && !other.Generated() && config.MergeOrder(other, ours) > 0 && !s.bakes(other.Name)
		})) {
			return fmt.Sprintf("the pool %s has it too and will not boot this image; its own cut-over can delete it", pool.Name)
		}
	}
	return ""
}

func (s *splitter) bakes(name string) bool {
	_, inInput := s.inputs[name]
	return inInput && s.stays[name] == ""
}

// compareCluster renders each pool that the cut-over reaches, before and after it.
func (s *splitter) compareCluster(c *Cutover, ours config.Config) {
	next := map[string]config.Config{}
	for _, theirs := range s.Cluster.Configs {
		next[theirs.Name] = theirs
	}
	changed := []config.Config{ours}
	for _, kept := range c.Keep {
		if kept.Apply {
			own := s.inputs[kept.Name]
			if changed = append(changed, own); len(unreadByMCO(own.Declared)) > 0 {
				s.refuse(c, c.Pool, own.Place, fmt.Sprintf("%s has %s; write it without", own.Name, strings.Join(unreadByMCO(own.Declared), ", ")))
			}
		}
	}
	for _, own := range changed {
		// The version that it replaces may have another role, and so leave a pool.
		if former, found := next[own.Name]; found {
			changed = append(changed, former)
		}
		next[own.Name] = own
	}
	for _, name := range c.Delete {
		changed = append(changed, next[name])
		delete(next, name)
	}
	image := baked(s.in.Spec)
	for _, pool := range s.Cluster.Pools {
		if !slices.ContainsFunc(changed, pool.Takes) {
			continue
		}
		c.Pause = append(c.Pause, pool.Name)
		if pool.RenderDegraded {
			s.problems.Warnf(pool.Place, "the MCO cannot render the pool %s today, so its nodes do not have what they are compared with here; fix its condition RenderDegraded first", pool.Name)
		}
		others := func(c config.Config) bool { return !pool.Takes(c) }
		before := render(slices.DeleteFunc(slices.Clone(s.Cluster.Configs), others))
		after := render(slices.DeleteFunc(slices.Collect(maps.Values(next)), others))
		if pool.Takes(ours) {
			s.checkStream(c, pool)
		}
		if from := before.image; pool.Name == c.Pool && from.Generated() && from.Name != ours.Name &&
			!slices.ContainsFunc(s.in.Configs, func(own config.Config) bool { return own.Role == from.Role && s.bakes(own.Name) }) {
			s.problems.Report(problem.CutoverDiffers, from.Place, "", "the pool %s would lose all that is baked into the image of %s; add the configs of that role to the input", pool.Name, from.Role)
		}
		if len(c.Delete) > 0 && pool.Name != c.Pool && after.image.Generated() && after.image.Name != ours.Name {
			s.problems.Notef(after.image.Place, "the pool %s has an image of its own, which is taken to hold the configs that it shares with %s; build it from this input first", pool.Name, c.Pool)
		}
		s.checkRendered(c, pool.Name, before, after)
		for _, reason := range after.irreconcilable(before) {
			s.refuse(c, pool.Name, s.cause(reason.about, before, after), reason.message)
		}
		s.comparePool(c, pool.Name, before, after, image)
	}
}

func (s *splitter) refuse(c *Cutover, pool string, at problem.Place, message string) {
	c.Refusals = append(c.Refusals, Refusal{pool, message})
	s.problems.Report(problem.MCORefuses, at, "", "the MCO would refuse this for the pool %s: %s", pool, message)
}

func (s *splitter) checkStream(c *Cutover, pool config.Pool) {
	if pool.Stream != "" {
		s.refuse(c, pool.Name, pool.Place, "a pool with spec.osImageStream.name takes no osImageURL; remove that field")
	}
}

// checkRendered refuses the faults that are new, since the MCO has shown that it takes the others.
func (s *splitter) checkRendered(c *Cutover, pool string, before, after rendered) {
	if winner := after.image; pool == c.Pool && winner.Name != "" && winner.Name != c.Config {
		s.refuse(c, pool, winner.Place, fmt.Sprintf("the osImageURL of %s would override that of %s; bake that config too, or delete it", winner.Name, c.Config))
	}
	if s.Cluster != nil && slices.Compare(s.Cluster.Release, []int{4, 22}) >= 0 && slices.Contains(after.Extensions, "wasm") {
		s.refuse(c, pool, s.cause(extensionPart("wasm"), before, after), "the extension wasm is gone from 4.22 on; remove it")
	}
	known := before.faults()
	for _, f := range after.faults() {
		if !slices.ContainsFunc(known, func(former fault) bool { return former.message == f.message }) {
			s.refuse(c, pool, s.cause(f.about, before, after), f.message)
		}
	}
}

// comparePool reports how the nodes of one pool would differ.
func (s *splitter) comparePool(c *Cutover, pool string, before, after rendered, image node) {
	from, to := written(before.Declared), written(after.Declared)
	// A pool loses an image of the user's own, unless the input names that as the base.
	if url := before.image.Declared.OSImageURL; url != "" && !before.image.Generated() && after.image.Generated() {
		key := subject{kindSetting, "osImageURL"}
		from[key], s.places[key] = facts{form: kindSetting, value: url}, before.image.Place
		if base := s.in.Spec.OSImageURL.Text; base != "" {
			to[key] = facts{form: kindSetting, value: base}
		}
	}
	// What the MCO writes hides the image's version.
	for key, fact := range image {
		_, hidden := to[key]
		_, had := from[key]
		// A former image is not known here, and another pool's is taken to have the shared configs too.
		if !hidden && after.image.Generated() && (had || !before.image.Generated()) {
			to[key] = fact
		}
	}
	for _, d := range append(compareNodes(from, to), compareArguments(before.KernelArguments, after.KernelArguments)...) {
		d.Pool = pool
		c.Differences = append(c.Differences, d)
		found := problem.Problem{Severity: problem.Warning, Check: problem.CutoverDiffers, Place: s.placeOf(d)}
		if d.Kind == kindFile {
			found.Path = d.Name
		}
		found.Message = fmt.Sprintf("in the pool %s, %s would be %s", pool, d.title(), d.Change)
		if d.Detail != "" {
			found.Message += " (" + d.Detail + ")"
		}
		switch {
		case len(c.Delete) == 0 && before.image.Generated():
			found.Severity = problem.Notice // This is an ordinary update.
			s.problems.Add(found)
		case slices.Contains(c.Delete, found.Config):
			s.problems.Report(found.Check, found.Place, found.Path, "%s; unless that is meant, make the input agree with the cluster, or %v", found.Message, &KeepError{found.Config})
		default:
			s.problems.Report(found.Check, found.Place, found.Path, "%s; unless that is meant, make the input agree with the cluster", found.Message)
		}
	}
}

func (d Difference) title() string {
	switch {
	case d.Kind == kindUnit:
		return "the state of " + d.Name
	case d.Kind == kindArgument && d.Change == disruption.Changed:
		return "the kernel arguments " + d.Name
	case d.Kind == kindArgument:
		return "the kernel argument " + d.Name
	}
	return d.Name
}

// placeOf finds where the input sets the subject of a difference, or else where the cluster does.
func (s *splitter) placeOf(d Difference) problem.Place {
	key := subject{d.Kind, d.Name}
	if d.Kind == kindArgument {
		for _, argument := range strings.Fields(d.Name) {
			if at, found := s.places[subject{kindArgument, argument}]; found && s.bakes(at.Config) {
				return at
			}
		}
	}
	return s.places[key]
}

// notePlaces must precede the split, which takes entries out of the spec.
func (s *splitter) notePlaces() {
	if s.Cluster == nil {
		return
	}
	for _, c := range slices.SortedFunc(maps.Values(s.pooled), config.MergeOrder) {
		for key := range written(c.Declared) {
			s.places[key] = c.Place
		}
		for _, argument := range strings.Fields(strings.Join(c.Declared.KernelArguments, " ")) {
			s.places[subject{kindArgument, argument}] = c.Place
		}
	}
	for _, n := range s.in.Spec.Nodes {
		s.places[subject{kindFile, canonical(n.Path)}] = n.Place
	}
	for _, u := range s.in.Spec.Units {
		s.places[subject{kindUnit, u.Name}] = u.Place
	}
	for _, argument := range s.in.Spec.KernelArguments {
		s.places[subject{kindArgument, argument.Text}] = argument.Place
	}
}
