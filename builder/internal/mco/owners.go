package mco

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/units"
)

// findOwners notes what the configs that stay set, which the image must therefore leave to the MCO.
func (s *splitter) findOwners() {
	for _, c := range s.staying() {
		for key := range written(c.Declared) {
			s.owners[key] = c
			// An image cannot enable a unit whose text it lacks.
			if unit, dropIn := unitOf(key.name); unit != "" && dropIn == "" {
				s.ownedUnits[unit] = true
			}
		}
		for _, file := range c.Declared.Ignition.Storage.Files {
			s.ownedFiles[file.Path] = true
		}
		for _, u := range c.Declared.Ignition.Systemd.Units {
			s.ownedUnits[u.Name] = true
		}
		s.ownEnabled(c)
	}
	for _, n := range s.in.Spec.Nodes {
		if n.Path == registry.PolicyFile {
			s.keys = policyPaths(n.Contents)
		}
	}
	if s.Cluster == nil {
		return
	}
	// The pools that inherit the image have new nodes too.
	for _, pool := range s.Cluster.Pools {
		for _, c := range s.Cluster.Configs {
			if _, own := s.pooled[c.Name]; !own && !c.Generated() && pool.Selects(s.in.Pool) && pool.Takes(c) {
				s.ownEnabled(c)
			}
		}
	}
}

// ownEnabled leaves to the MCO the units whose state a config sets, and their
// templates: a new node cannot enable a unit whose text comes only with the image.
func (s *splitter) ownEnabled(c config.Config) {
	for _, u := range c.Declared.Ignition.Systemd.Units {
		if u.Enabled != nil {
			s.ownedUnits[u.Name], s.ownedUnits[units.Template(u.Name)] = true, true
		}
	}
}

// policyPaths returns the absolute paths in a signature policy, which are those of keys and certificates.
func policyPaths(policy []byte) (paths []string) {
	decoder := json.NewDecoder(bytes.NewReader(policy))
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		if text, ok := token.(string); ok && strings.HasPrefix(text, "/") {
			paths = append(paths, canonical(text))
		}
	}
	return paths
}

// overridden reports whether a config that stays has the last word on a subject that the named one sets.
func (s *splitter) overridden(key subject, name string) (string, bool) {
	owner, owned := s.owners[key]
	return owner.Name, owned && config.MergeOrder(owner, s.inputs[name]) > 0
}

// ownsUnit reports whether the MCO manages the unit. A cluster's own configs tell its platform.
func (s *splitter) ownsUnit(name string) bool {
	return s.surelyOwnsUnit(name) || s.Cluster == nil && slices.Contains(platformUnits, name)
}

func (s *splitter) surelyOwnsUnit(name string) bool {
	return s.ownedUnits[name] || s.ownedUnits[units.Template(name)] || slices.Contains(templateUnits, name)
}

// ownsPath reports whether the MCO writes a canonical path.
func (s *splitter) ownsPath(name string) bool {
	unit, dropIn := unitOf(name)
	return s.surelyOwnsPath(name) || dropIn == "" && s.ownsUnit(unit) || s.Cluster == nil && matchesAny(platformPaths, name)
}

// surelyOwnsPath leaves out what only some platforms have.
func (s *splitter) surelyOwnsPath(name string) bool {
	unit, dropIn := unitOf(name)
	_, owned := s.owners[subject{kindFile, name}]
	return owned || dropIn == "" && s.surelyOwnsUnit(unit) || matchesAny(templatePaths, name)
}

// keeps reports whether a glob of Keep matches the name, or a folder above it.
func (s *splitter) keeps(name string) (found bool) {
	for _, glob := range s.Keep {
		if pattern := canonical(strings.TrimSuffix(glob, "/")); glob != "" &&
			(doublestar.MatchUnvalidated(pattern, name) || strings.HasPrefix(glob, "/") && doublestar.MatchUnvalidated(pattern+"/**", name)) {
			s.matched[glob], found = true, true
		}
	}
	return found
}

// keepsUnit is true for the instances of a template that is kept, too.
func (s *splitter) keepsUnit(name string) bool {
	if template := units.Template(name); template != name && s.keepsUnit(template) {
		return true
	}
	return name != "" && (s.keeps(name) || s.keeps(unitDir+name))
}
