// Package mco divides the input between the image and OpenShift's Machine
// Config Operator (MCO), so that nothing on a node has two owners.
package mco

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/packages"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// ErrKeep stands in a message for Options.Keep.
var ErrKeep = errors.New("the pattern of what to keep in the cluster")

// Options steer Split.
type Options struct {
	// Cluster is nil where it is not known.
	Cluster *config.Cluster
	// Keep has globs of paths, units and configs' names that are left to the MCO.
	Keep []string
	// Provisioning allows disks in a config that is baked.
	Provisioning bool
}

// Result is what the image does not hold.
type Result struct {
	Config  *URLConfig
	Cutover *Cutover
	// Moved has the user's files that are in Config although the MCO has no version of
	// them, and Others all else that the MCO writes in the image's place.
	Moved, Others []spec.Node
}

// Relevant drops the findings about files that are not the user's alone, and those
// that hold only for a file in an image.
func (r Result) Relevant(found []problem.Problem) []problem.Problem {
	moved := map[string]bool{}
	for i, n := range slices.Concat(r.Moved, r.Others) {
		moved[canonical(n.Path)] = i < len(r.Moved)
	}
	return slices.DeleteFunc(found, func(p problem.Problem) bool {
		isMoved, outside := moved[canonical(p.Path)]
		return outside && (!isMoved || p.Check == problem.Secret)
	})
}

type splitter struct {
	Options
	in       *config.Input
	problems *problem.List
	kept     *URLConfig
	result   Result
	// inputs has the input's configs, and pooled those that the pool has in the cluster.
	inputs, pooled map[string]config.Config
	// stays has the reason for each of inputs that is left to the MCO, and
	// mayStay for each that is baked, and cannot be deleted if the cluster has it.
	stays, mayStay map[string]string
	// owners has the last config that stays and sets a subject. ownedFiles has
	// the paths that such configs declare as files, and ownedUnits the units that they name.
	owners                 map[subject]config.Config
	ownedFiles, ownedUnits map[string]bool
	// keys has the paths that the signature policy names.
	keys []string
	// stored holds the paths that the storage section declares.
	stored map[string]bool
	// matched holds the globs of Keep that have found something.
	matched map[string]bool
	places  map[subject]problem.Place
}

// Split takes out of in.Spec all that the MCO must keep doing. The osImageURL config has what
// the user's configs ask of that; the configs that stay go on supplying the rest.
func Split(in *config.Input, opts Options, problems *problem.List) *Result {
	s := &splitter{
		Options: opts, in: in, problems: problems, kept: newConfig(in.Pool),
		inputs: map[string]config.Config{}, pooled: map[string]config.Config{}, stays: map[string]string{}, mayStay: map[string]string{},
		owners: map[subject]config.Config{}, ownedFiles: map[string]bool{}, ownedUnits: map[string]bool{},
		stored: map[string]bool{}, matched: map[string]bool{}, places: map[subject]problem.Place{},
	}
	s.result.Config = s.kept
	if len(in.Configs) == 0 {
		return &s.result // An error has said why.
	}
	for _, c := range in.Configs {
		s.inputs[c.Name] = c
	}
	s.usePool()
	s.warnOfPools()
	s.notePlaces()
	s.findStaying()
	s.findOwners()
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
	for _, glob := range s.Keep {
		if glob == "" || !doublestar.ValidatePattern(glob) {
			problems.Errorf(problem.Place{}, "%v %q is no pattern; write one such as '/etc/app/**', 'vpn*.service' or a config's name", ErrKeep, glob)
		} else if !s.matched[glob] {
			problems.Notef(problem.Place{}, "%v %q matches no path, unit or config of the pool %s", ErrKeep, glob, in.Pool)
		}
	}
	s.result.Cutover = s.cutover()
	return &s.result
}

// inherits reports whether the pool gets a config's kernel arguments by the role
// worker: from that config, or from the osImageURL config that took its place.
func (s *splitter) inherits(name string) bool {
	_, inCluster := s.pooled[name]
	_, workersMoved := s.pooled[configName(worker)]
	return s.in.Pool != worker && s.inputs[name].Role == worker && (inCluster || workersMoved)
}

func (s *splitter) takeSettings(from *spec.Spec) {
	own := func(values ...spec.Value) (texts []string) {
		for _, value := range values {
			if s.stays[value.Place.Config] == "" {
				texts = append(texts, value.Text)
			}
		}
		return texts
	}
	to := &s.kept.Spec
	to.KernelArguments = own(slices.DeleteFunc(from.KernelArguments, func(v spec.Value) bool { return s.inherits(v.Place.Config) })...)
	to.Extensions = own(from.Extensions...)
	to.KernelType, to.ExtensionsImage = strings.Join(own(from.KernelType), ""), strings.Join(own(from.ExtensionsImage), "")
	to.FIPS = from.FIPS != nil && s.stays[from.FIPS.Config] == ""
	known := packages.MCOExtensions()
	for _, name := range from.Extensions {
		switch {
		case s.stays[name.Place.Config] != "":
		case name.Text == "wasm":
			s.problems.Notef(name.Place, "from OpenShift 4.22 on the MCO refuses the extension wasm: remove it before that upgrade")
		case !slices.Contains(known, name.Text):
			s.problems.Warnf(name.Place, "the MCO refuses an extension that it does not know, and %q goes to the MCO: unless your release has it, use one of %s",
				name.Text, strings.Join(known, ", "))
		}
	}
	from.KernelArguments, from.Extensions, from.FIPS = nil, nil, nil
	from.KernelType, from.ExtensionsImage = spec.Value{}, spec.Value{}
}

func (s *splitter) takePasswd(from *spec.Spec, merged types.Passwd) {
	const refused = "the MCO refuses any change to %s after a cluster's installation, and this goes to the MCO: " +
		"unless the pool has it already, declare it in a file below /etc/sysusers.d"
	to := &s.kept.Spec.Config.Passwd
	for _, user := range from.Users {
		i := slices.IndexFunc(merged.Users, func(u types.PasswdUser) bool { return u.Name == user.Name })
		if i < 0 || s.onlyStaying(user.Origin) {
			continue
		}
		// With a cluster, the comparison tells whether it is a change.
		if s.Cluster == nil && (user.Name != coreUser || beyondLogin(user)) {
			s.problems.Warnf(user.Place, refused, "users, but for the keys and password of core,")
		}
		to.Users = append(to.Users, merged.Users[i])
	}
	for _, group := range from.Groups {
		if i := slices.IndexFunc(merged.Groups, func(g types.PasswdGroup) bool { return g.Name == group.Name }); i >= 0 && !s.onlyStaying(group.Origin) {
			if s.Cluster == nil {
				s.problems.Warnf(group.Place, refused, "groups")
			}
			to.Groups = append(to.Groups, merged.Groups[i])
		}
	}
	from.Users, from.Groups = nil, nil
}

func beyondLogin(u spec.User) bool {
	return u.UID != nil || u.Gecos != nil || u.HomeDir != nil || u.PrimaryGroup != nil || u.Shell != nil ||
		len(u.Groups) > 0 || u.NoCreateHome || u.NoUserGroup || u.System || u.Absent
}

func (s *splitter) onlyStaying(origin spec.Origin) bool {
	return s.stays[origin.Config] != "" && !slices.ContainsFunc(origin.Overrides, func(name string) bool { return s.stays[name] == "" })
}

// takeNode reports whether the node stays out of the image.
func (s *splitter) takeNode(n spec.Node) bool {
	name := canonical(n.Path)
	unit, dropIn := unitOf(name)
	asked, owned := s.keeps(name) || s.keepsUnit(unit), s.ownsPath(name)
	needed := slices.Contains(s.keys, name) || slices.ContainsFunc(pullPaths, func(glob string) bool { return doublestar.MatchUnvalidated(glob, name) })
	isMask := unit != "" && dropIn == "" && n.Type == layers.TypeSymlink && n.Target == units.MaskTarget
	isWhole := isMask || n.Type == layers.TypeFile && n.HasContents && len(n.Append) == 0 && (n.Mode == nil || *n.Mode <= 0o777)
	const whole = "writes only whole files with plain modes: give its full contents, with no link, append or special mode bit"
	switch owner, overridden := s.overridden(subject{kindFile, name}, n.Config); {
	case s.stays[n.Config] != "":
		s.result.Others = append(s.result.Others, n)
		return true
	case n.Type == layers.TypeDir, !asked && !owned && !needed:
		return false
	case overridden:
		s.problems.Notef(n.Place, "%s stays in the cluster and overrides %s, so this version is not used", owner, n.Path)
		s.result.Others = append(s.result.Others, n)
		return true
	case !isWhole && s.surelyOwnsPath(name):
		s.problems.Errorf(n.Place, "the MCO owns %s, and "+whole, n.Path)
		return true
	case !isWhole && asked:
		s.problems.Errorf(n.Place, "%s is to be kept in the cluster, where the MCO "+whole, n.Path)
		return true
	case !isWhole && owned:
		s.problems.Notef(n.Place, "%s is baked, and on some platforms the MCO has a version that hides it; the MCO "+whole, n.Path)
		return false
	case !isWhole:
		s.problems.Notef(n.Place, "%s is baked, so a new node lacks it when it pulls the image; the MCO "+whole, n.Path)
		return false
	case isMask || unit != "" && s.asUnitText(n, owned):
		s.takeUnitText(n, unit, dropIn)
	default:
		s.kept.addFile(n)
	}
	why := "the MCO also writes %s"
	if owned {
		s.result.Others = append(s.result.Others, n)
	} else if s.result.Moved, why = append(s.result.Moved, n), "a new node may need %s to pull the image"; asked {
		why = "%s is kept in the cluster"
	}
	s.problems.Notef(n.Place, why+", so it goes into %s and is not baked", n.Path, s.kept.Metadata.Name)
	return true
}

// asUnitText reports whether a file among the units goes into the systemd section. It
// takes the MCO's form, since Ignition refuses a file at the path of a unit or drop-in.
func (s *splitter) asUnitText(n spec.Node, owned bool) bool {
	if _, known := s.owners[subject{kindFile, n.Path}]; known {
		return !s.ownedFiles[n.Path]
	}
	return !slices.Contains(templateFilesAmongUnits, n.Path) && (owned || !s.stored[n.Path])
}

func (s *splitter) takeUnitText(n spec.Node, name, dropIn string) {
	switch unit, text := s.kept.unit(name), string(n.Contents); {
	case dropIn != "":
		unit.Dropins = append(unit.Dropins, types.Dropin{Name: dropIn, Contents: &text})
	case n.Type == layers.TypeFile:
		unit.Contents = &text
	default:
		unit.Mask = new(true)
	}
}

// takeUnit reports whether the unit's state stays out of the image.
func (s *splitter) takeUnit(u spec.Unit) bool {
	if s.onlyStaying(u.Origin) {
		return true
	}
	if !s.keepsUnit(u.Name) && !s.ownsUnit(u.Name) {
		return false
	}
	if _, overridden := s.overridden(subject{kindUnit, u.Name}, u.Config); overridden {
		u.Enabled = nil
	}
	if u.Enabled != nil || u.Mask != nil {
		unit := s.kept.unit(u.Name)
		unit.Enabled, unit.Mask = u.Enabled, cmp.Or(u.Mask, unit.Mask)
		s.problems.Notef(u.Place, "the MCO manages %s, so its state goes into %s and is not baked", u.Name, s.kept.Metadata.Name)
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
func (s *splitter) warnOfPools() {
	in, problems, name := s.in, s.problems, configName(s.in.Pool)
	const unselected = "the pool %s would not select %s: make its machineConfigSelector match the label %s=%s alone"
	if s.Cluster != nil {
		// What an inheriting pool gets is compared, and so needs no warning.
		for _, pool := range s.Cluster.Pools {
			if selects := pool.Selects(in.Pool); pool.Name == in.Pool && !selects {
				problems.Errorf(pool.Place, unselected, pool.Name, name, spec.RoleLabel, in.Pool)
			} else if pool.Name != in.Pool && selects && !slices.ContainsFunc(s.Cluster.Configs, func(c config.Config) bool { return c.Name == configName(pool.Name) }) {
				problems.Notef(pool.Place, "the pool %s will inherit %s", pool.Name, name)
			}
		}
		return
	}
	for _, pool := range in.Pools() {
		switch selects := pool.Selects(in.Pool); {
		case pool.Name == in.Pool && !selects:
			problems.Warnf(pool.Place, unselected, pool.Name, name, spec.RoleLabel, in.Pool)
		case pool.Name != in.Pool && selects && !pool.HasURLConfig:
			problems.Warnf(pool.Place, "%v", &InheritedError{pool.Name, in.Pool})
		}
	}
	if in.Pool == worker {
		problems.Notef(problem.Place{}, "every custom pool that selects the role worker will inherit %s, unless it has an osImageURL config of its own", name)
	} else if slices.ContainsFunc(in.Configs, func(c config.Config) bool { return c.Role == worker && c.Operator == "" }) {
		problems.Notef(problem.Place{}, "the image of %s holds configs of the role worker, which must leave the cluster too: cut over both pools together", in.Pool)
	}
}
