package mco

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

// findStaying decides which of the input's configs the MCO goes on applying.
// Nothing of theirs is baked or put into the osImageURL config.
func (s *splitter) findStaying() {
	for _, c := range s.in.Configs {
		theirs, inCluster := s.pooled[c.Name]
		switch {
		case c.Operator != "":
			s.stays[c.Name] = c.Operator + " owns it"
		case theirs.Operator != "":
			s.stays[c.Name] = theirs.Operator + " owns it"
		case s.keeps(c.Name):
			s.stays[c.Name] = "you asked for that"
		case inCluster:
			if reason := s.cannotLeave(theirs); reason != "" {
				s.stays[c.Name] = reason
			}
		}
	}
	// Links can only go all at once.
	if slices.ContainsFunc(s.staying(), hasLinks) {
		for _, c := range s.in.Configs {
			if theirs := s.pooled[c.Name]; hasLinks(theirs) && s.stays[c.Name] == "" {
				s.stays[c.Name] = linksRemain
			}
		}
	}
	for _, c := range s.in.Configs {
		switch reason := s.stays[c.Name]; {
		case c.Operator != "" && s.Cluster == nil:
			s.problems.Report(problem.MCOKeeps, c.Place, "", "%s, so it stays in the cluster and is not baked; keep it in the input, which tells what your configs override", reason)
		case reason != "":
			s.problems.Report(problem.MCOKeeps, c.Place, "", "this stays in the cluster and is not baked, since %s", reason)
		default:
			s.checkBaked(c)
		}
	}
}

const linksRemain = "the MCO refuses the removal of storage.links while other links remain"

func hasLinks(c config.Config) bool { return len(c.Declared.Ignition.Storage.Links) > 0 }

// cannotLeave says why a config that the cluster has cannot be deleted there, or returns "".
func (s *splitter) cannotLeave(c config.Config) string {
	ign := c.Declared.Ignition
	var names []string
	for _, part := range fixedSections(ign) {
		// With no cluster to ask, groups go to the osImageURL config.
		if !part.empty() && (s.Cluster != nil || part.name != "passwd.groups") {
			names = append(names, part.name)
		}
	}
	switch {
	case len(names) > 0:
		return "the MCO refuses the removal of its " + strings.Join(names, " and ")
	case len(ign.Storage.Luks) > 0:
		return "new nodes would lack its storage.luks"
	case s.Cluster != nil && len(ign.Passwd.Users) > 0 && slices.ContainsFunc(s.Cluster.Configs, func(other config.Config) bool {
		return slices.ContainsFunc(other.Declared.Ignition.Passwd.Users, func(u types.PasswdUser) bool { return u.Name != coreUser }) &&
			slices.ContainsFunc(s.Cluster.Pools, func(p config.Pool) bool { return p.Takes(c) && p.Takes(other) })
	}):
		return "the MCO refuses any change to passwd.users, even in their order, in a pool with a user other than core"
	}
	return ""
}

// checkBaked reports what the cluster would make of a config that goes into the image.
func (s *splitter) checkBaked(c config.Config) {
	storage := c.Declared.Ignition.Storage
	if !s.Provisioning && len(storage.Disks)+len(storage.Filesystems)+len(storage.Raid)+len(storage.Luks) > 0 {
		s.problems.Errorf(c.Place, "an image cannot set up disks, and the MCO refuses their removal: if the pool has this config, %v", &KeepError{c.Name})
	}
	reason := s.cannotLeave(c)
	if reason == "" && hasLinks(c) && slices.ContainsFunc(s.in.Configs, func(other config.Config) bool {
		return hasLinks(other) && (s.stays[other.Name] != "" || s.cannotLeave(other) != "")
	}) {
		reason = linksRemain
	}
	if s.Cluster == nil && reason != "" {
		s.mayStay[c.Name] = "if the pool has it, " + reason
		s.problems.Report(problem.MCOKeeps, c.Place, "", "if the pool has this config, it must stay in the cluster, since %s; "+
			"its files then hide the image's and its kernel arguments come twice, unless you %v", reason, &KeepError{c.Name})
	}
	if unfit := unfitForMCO(c.Declared); len(unfit) > 0 {
		s.problems.Report(problem.MCONoReturn, c.Place, "", "this works in an image, and cannot return to a running cluster: the MCO does not take %s", strings.Join(unfit, ", "))
	}
}

// KeepError advises to leave a config to the MCO.
type KeepError struct{ Config string }

func (e *KeepError) Error() string { return fmt.Sprintf("leave %s to the MCO", e.Config) }

// unreadByMCO lists what the MCO cannot read in a config, or passes over.
func unreadByMCO(d config.Declared) (unread []string) {
	if slices.Contains([]string{"2.3.0", "2.4.0", "3.6.0"}, d.Version) {
		unread = append(unread, "spec "+d.Version)
	}
	if d.Refers {
		unread = append(unread, "ignition.config.merge or replace")
	}
	if slices.ContainsFunc(d.Ignition.Storage.Files, func(f types.File) bool { return f.Contents.Source != nil && fetch.Scheme(*f.Contents.Source) != "data" }) {
		unread = append(unread, "remote sources")
	}
	return unread
}

// unfitForMCO lists what the MCO refuses or passes over in a config that is new to a pool.
func unfitForMCO(d config.Declared) []string {
	unfit := unreadByMCO(d)
	add := func(holds bool, what string) {
		if holds && !slices.Contains(unfit, what) {
			unfit = append(unfit, what)
		}
	}
	for _, part := range fixedSections(d.Ignition) {
		add(!part.empty(), part.name)
	}
	add(len(d.Ignition.Storage.Links) > 0, "storage.links")
	for _, file := range d.Ignition.Storage.Files {
		add(len(file.Append) > 0, "append")
		add(file.Mode != nil && *file.Mode > 0o777, "special mode bits")
		add(file.Contents.Source == nil && len(file.Append) == 0 && (file.Overwrite == nil || *file.Overwrite), "a file with no source")
	}
	return unfit
}

// staying returns the configs that the pool will have beside the osImageURL config, and whose
// paths are therefore the MCO's. The input's version stands for the cluster's, but for an operator's.
func (s *splitter) staying() (all []config.Config) {
	for _, c := range s.in.Configs {
		if theirs := s.pooled[c.Name]; theirs.Operator != "" {
			all = append(all, theirs)
		} else if s.stays[c.Name] != "" && (c.Operator == "" || s.Cluster == nil) {
			all = append(all, c)
		}
	}
	for _, c := range s.pooled {
		if _, inInput := s.inputs[c.Name]; !inInput && !c.Generated() {
			all = append(all, c)
		}
	}
	slices.SortFunc(all, config.MergeOrder)
	return all
}
