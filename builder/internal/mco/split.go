// Package mco divides the input between the image and OpenShift's Machine
// Config Operator (MCO), so that nothing on a node has two owners.
package mco

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/packages"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/layers"
)

type splitter struct {
	kept     *URLConfig
	problems *problem.List
	// operated holds the configs that an operator keeps in the cluster.
	operated map[string]bool
	// stored holds the paths that the storage section declares.
	stored map[string]bool
}

// Split takes out of in.Spec all that the MCO must keep doing. The osImageURL config has what
// the user's configs ask of that; operators go on supplying the rest.
func Split(in *config.Input, problems *problem.List) *URLConfig {
	s := splitter{kept: newConfig(in.Pool), problems: problems, operated: map[string]bool{}, stored: map[string]bool{}}
	for _, c := range in.Configs {
		if c.Operator != "" {
			s.operated[c.Name] = true
			problems.Warnf(c.Place, "%s owns this config, so it stays in the cluster, and what it sets is neither baked nor left to the MCO: remove it from the input", c.Operator)
		}
	}
	warnOfPools(in, problems)
	merged := in.Ignition()
	for _, file := range merged.Storage.Files {
		s.stored[file.Path] = true
	}
	for _, link := range merged.Storage.Links {
		s.stored[link.Path] = true
	}
	s.takeSettings(in.Spec)
	s.takePasswd(in.Spec, merged.Passwd)
	in.Spec.Nodes = slices.DeleteFunc(in.Spec.Nodes, s.takeNode)
	in.Spec.Units = slices.DeleteFunc(in.Spec.Units, s.takeUnit)
	return s.kept
}

func (s splitter) takeSettings(from *spec.Spec) {
	own := func(values ...spec.Value) (texts []string) {
		for _, value := range values {
			if !s.operated[value.Place.Config] {
				texts = append(texts, value.Text)
			}
		}
		return texts
	}
	to := &s.kept.Spec
	to.KernelArguments, to.Extensions = own(from.KernelArguments...), own(from.Extensions...)
	to.KernelType, to.ExtensionsImage = strings.Join(own(from.KernelType), ""), strings.Join(own(from.ExtensionsImage), "")
	to.FIPS = from.FIPS != nil && !s.operated[from.FIPS.Config]
	known := packages.MCOExtensions()
	for _, name := range from.Extensions {
		if !s.operated[name.Place.Config] && !slices.Contains(known, name.Text) {
			s.problems.Warnf(name.Place, "the MCO refuses an extension that it does not know, and %q goes to the MCO: unless your release has it, use one of %s",
				name.Text, strings.Join(known, ", "))
		}
	}
	from.KernelArguments, from.Extensions, from.FIPS = nil, nil, nil
	from.KernelType, from.ExtensionsImage = spec.Value{}, spec.Value{}
}

func (s splitter) takePasswd(from *spec.Spec, merged types.Passwd) {
	const refused = "the MCO refuses any change to %s after a cluster's installation, and this goes to the MCO: " +
		"unless the pool has it already, declare it in a file below /etc/sysusers.d"
	to := &s.kept.Spec.Config.Passwd
	for _, user := range from.Users {
		i := slices.IndexFunc(merged.Users, func(u types.PasswdUser) bool { return u.Name == user.Name })
		if i < 0 || s.onlyOperators(user.Origin) {
			continue
		}
		if user.Name != "core" || beyondLogin(user) {
			s.problems.Warnf(user.Place, refused, "users, but for the keys and password of core,")
		}
		to.Users = append(to.Users, merged.Users[i])
	}
	for _, group := range from.Groups {
		if i := slices.IndexFunc(merged.Groups, func(g types.PasswdGroup) bool { return g.Name == group.Name }); i >= 0 && !s.onlyOperators(group.Origin) {
			s.problems.Warnf(group.Place, refused, "groups")
			to.Groups = append(to.Groups, merged.Groups[i])
		}
	}
	from.Users, from.Groups = nil, nil
}

func beyondLogin(u spec.User) bool {
	return u.UID != nil || u.Gecos != nil || u.HomeDir != nil || u.PrimaryGroup != nil || u.Shell != nil ||
		len(u.Groups) > 0 || u.NoCreateHome || u.NoUserGroup || u.System || u.Absent
}

func (s splitter) overridesOperator(origin spec.Origin) bool {
	return slices.ContainsFunc(origin.Overrides, func(name string) bool { return s.operated[name] })
}

func (s splitter) onlyOperators(origin spec.Origin) bool {
	return s.operated[origin.Config] && !slices.ContainsFunc(origin.Overrides, func(name string) bool { return !s.operated[name] })
}

// takeNode reports whether the node stays out of the image.
func (s splitter) takeNode(n spec.Node) bool {
	switch {
	case s.operated[n.Config]:
		return true
	case n.Type == layers.TypeDir, !isTemplatePath(n.Path) && !s.overridesOperator(n.Origin):
		return false
	case !s.stored[n.Path]:
		s.takeUnitText(n)
	case n.Type != layers.TypeFile || !n.HasContents || len(n.Append) > 0 || n.Mode != nil && *n.Mode > 0o777:
		s.problems.Errorf(n.Place, "the MCO owns %s, and writes only whole files with plain modes: give its full contents, with no link, append or special mode bit", n.Path)
		return true
	default:
		s.kept.addFile(n)
	}
	s.problems.Notef(n.Place, "the MCO also writes %s, so it goes into %s and is not baked", n.Path, s.kept.Metadata.Name)
	return true
}

// takeUnitText leaves to the MCO a node that the systemd section made, in that section:
// Ignition refuses a file at the path of a unit or drop-in.
func (s splitter) takeUnitText(n spec.Node) {
	text := string(n.Contents)
	switch dir, name := path.Split(strings.TrimPrefix(n.Path, unitDir)); {
	case dir != "":
		unit := s.kept.unit(strings.TrimSuffix(dir, ".d/"))
		unit.Dropins = append(unit.Dropins, types.Dropin{Name: name, Contents: &text})
	case n.Type == layers.TypeFile:
		s.kept.unit(name).Contents = &text
	default:
		s.kept.unit(name).Mask = new(true)
	}
}

// takeUnit reports whether the unit's state stays out of the image.
func (s splitter) takeUnit(u spec.Unit) bool {
	if s.onlyOperators(u.Origin) {
		return true
	}
	if !slices.Contains(templateUnits, u.Name) && !s.operated[u.Config] && !s.overridesOperator(u.Origin) {
		return false
	}
	if u.Enabled != nil || u.Mask != nil {
		unit := s.kept.unit(u.Name)
		unit.Enabled, unit.Mask = u.Enabled, u.Mask
		s.problems.Notef(u.Place, "the MCO also manages %s, so its state goes into %s and is not baked", u.Name, s.kept.Metadata.Name)
	}
	return true
}

const worker = "worker"

// InheritedError says that a pool selects the osImageURL config of another, and has none of its own.
type InheritedError struct{ Pool, From string }

func (e *InheritedError) Error() string {
	return fmt.Sprintf("the pool %s will inherit %s, and boot the image of %s", e.Pool, configName(e.From), e.From)
}

// warnOfPools reports the pools that the osImageURL config will reach unasked, or miss.
func warnOfPools(in *config.Input, problems *problem.List) {
	name := configName(in.Pool)
	for _, pool := range in.Pools() {
		switch selects := pool.Selects(in.Pool); {
		case pool.Name == in.Pool && !selects:
			problems.Warnf(pool.Place, "the pool %s would not select %s: make its machineConfigSelector match the label %s=%s alone", pool.Name, name, config.RoleLabel, in.Pool)
		case pool.Name != in.Pool && selects && !pool.Pinned:
			problems.Warnf(pool.Place, "%v", &InheritedError{pool.Name, in.Pool})
		}
	}
	if in.Pool == worker {
		problems.Notef(problem.Place{}, "every custom pool that selects the role worker will inherit %s, unless it has an osImageURL config of its own", name)
	} else if slices.ContainsFunc(in.Configs, func(c config.Config) bool { return c.Role == worker && c.Operator == "" }) {
		problems.Notef(problem.Place{}, "the image of %s holds configs of the role worker, which must leave the cluster too: cut over both pools together", in.Pool)
	}
}
