package review

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/pkgdb"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/textdiff"
	"github.com/hostlayer/hostlayer/layers"
)

// Diff is what a host on one image would see change with another. Its prose may change between
// releases.
type Diff struct {
	From Identity `json:"from"`
	To   Identity `json:"to"`
	// Changes are sorted by path. They are about what configs manage: a file that replaces one of the base
	// is added, and a new base shows without its files.
	Changes []PathChange      `json:"changes"`
	Action  disruption.Action `json:"action"`
	// Steps are those of a live switch, in order.
	Steps []disruption.Step `json:"steps"`
	// Drain is true if a rule asks for one.
	Drain bool `json:"drain"`
	// Reasons say why nothing lighter will do.
	Reasons []string      `json:"reasons"`
	Units   []NamedChange `json:"units"`
	Users   []NamedChange `json:"users"`
	Groups  []NamedChange `json:"groups"`
	// SSHKeys covers the keys of users, and files and folders whose name starts with authorized_keys.
	SSHKeys []KeyChange `json:"sshKeys"`
	// Packages are those of dpkg or rpm, where the bases differ. Berkeley DB (RHEL 8), or a database that
	// cannot be read, draws a note.
	Packages []pkgdb.Change `json:"packages"`
	// KernelArguments is nil where they are the same.
	KernelArguments *Arguments `json:"kernelArguments"`
	// Pin is what differs in the osImageURL config, which the MCO gets.
	Pin []NamedChange `json:"pin"`
	// Platforms has a line for each that was compared. The rest is of the heaviest.
	Platforms []PlatformChange `json:"platforms"`
	// Parts names what else differs: base, packages, regenerated, applier, foreign (another tool's layers
	// on top), policy, platforms and pin.
	Parts []string `json:"parts"`
	// ApplierOnly is true if nothing but the applier differs.
	ApplierOnly bool     `json:"applierOnly"`
	Download    Download `json:"download"`
	// Notes say what the comparison could not see.
	Notes []string `json:"notes"`
}

// PathChange is a managed path or an account file that differs.
type PathChange struct {
	Path   string          `json:"path"`
	Change disruption.Kind `json:"change"`
	Config string          `json:"config,omitempty"`
	// Details are changes of type, mode, owner or target, in words.
	Details []string `json:"details,omitempty"`
	// Diff is a unified diff. Withheld says why there is none of contents that differ.
	Diff     string `json:"diff,omitempty"`
	Withheld string `json:"withheld,omitempty"`
}

// NamedChange is a unit, user, group or part of the osImageURL config that differs.
type NamedChange struct {
	Name    string          `json:"name"`
	Change  disruption.Kind `json:"change"`
	Details []string        `json:"details,omitempty"`
	// Diff is a unified diff of a file in the osImageURL config, where that was asked for.
	Diff string `json:"diff,omitempty"`
}

// Arguments are the images' own kernel arguments. With none added or removed, only their order differs.
type Arguments struct {
	From    []string `json:"from"`
	To      []string `json:"to"`
	Added   []string `json:"added"`
	Removed []string `json:"removed"`
}

// Download is what a host on the first image pulls, as it is stored.
type Download struct {
	Bytes  int64 `json:"bytes"`
	Layers int   `json:"layers"`
	// Saved is by how much deltas have lessened Bytes.
	Saved int64 `json:"saved"`
}

const (
	partPolicy    = "policy"
	partPlatforms = "platforms"
	partPin       = "pin"
)

// compare needs nothing but the two images' records and small files.
func compare(from, to *Image, show Globs) (*Diff, error) {
	changes := disruption.Compare(from.side(), to.side())
	plan := changes.Plan()
	d := &Diff{
		From: from.Identity, To: to.Identity, Action: plan.Action, Drain: plan.Drain,
		Steps: orEmpty(plan.Steps), Reasons: orEmpty(plan.Reasons),
		Units:    named(changes.Units, unitDetails),
		Users:    named(changes.Users, func(a, b *layers.User) []string { return userDetails(a, b, changes) }),
		Groups:   named(changes.Groups, func(a, b *layers.Group) []string { return valueDetails(a.Values, b.Values) }),
		Changes:  []PathChange{},
		SSHKeys:  []KeyChange{},
		Pin:      []NamedChange{},
		Parts:    changedParts(from, to),
		Download: download(from, to),
		Notes:    orEmpty(slices.Concat(from.caveat("the first image"), to.caveat("the second image"))),
	}
	if from.Platform != to.Platform {
		d.Notes = append(d.Notes, fmt.Sprintf("the images are for %s and %s, so no host can move between them", from.Platform, to.Platform))
	}
	if changes.Policy {
		d.Parts = append(d.Parts, partPolicy)
	}
	d.ApplierOnly = !changes.Configs() && slices.Equal(d.Parts, []string{layers.RoleApplier})
	if changes.KernelArguments {
		a, b := from.contents.Summary.KernelArguments, to.contents.Summary.KernelArguments
		d.KernelArguments = &Arguments{From: orEmpty(a), To: orEmpty(b), Added: without(b, a), Removed: without(a, b)}
	}
	for _, change := range changes.Paths {
		described, err := describePath(change, from, to, show)
		if err = cmp.Or(err, d.addKeys(change, from, to)); err != nil {
			return nil, err
		}
		d.Changes = append(d.Changes, described)
	}
	for _, change := range changes.AccountFiles {
		d.Changes = append(d.Changes, PathChange{Path: change.Name, Change: change.Kind, Withheld: "account file"})
	}
	slices.SortFunc(d.Changes, func(a, b PathChange) int { return strings.Compare(a.Path, b.Path) })
	return d, nil
}

// Empty reports whether nothing differs but digests and the names of configs.
func (d *Diff) Empty() bool { return d.Action == disruption.None && len(d.Parts) == 0 }

// orEmpty keeps null out of JSON.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

// without counts repeats, which a kernel command line keeps.
func without(all, others []string) []string {
	left := orEmpty(all)
	for _, other := range others {
		if i := slices.Index(left, other); i >= 0 {
			left = slices.Delete(left, i, i+1)
		}
	}
	return left
}

func changedParts(from, to *Image) []string {
	return slices.DeleteFunc([]string{roleBase, layers.RolePackages, layers.RoleRegenerated, layers.RoleApplier, roleForeign}, func(role string) bool {
		part := func(img *Image) []Layer {
			return slices.DeleteFunc(slices.Clone(img.layers), func(l Layer) bool { return l.Role != role })
		}
		return slices.EqualFunc(part(from), part(to), func(a, b Layer) bool { return a.diffID == b.diffID })
	})
}

func describePath(change disruption.Change[layers.Managed], from, to *Image, show Globs) (PathChange, error) {
	described := PathChange{Path: change.Name, Change: change.Kind, Config: cmp.Or(change.After, change.Before).Config}
	a, b := cmp.Or(change.Before, &layers.Managed{}), cmp.Or(change.After, &layers.Managed{})
	switch {
	case change.Kind == disruption.Changed:
		described.Details = slices.Concat(differs("type", string(a.Type), string(b.Type)), differs("mode", mode(a.Entry), mode(b.Entry)),
			differs("owner", owner(a.Entry), owner(b.Entry)), differs("target", a.Target, b.Target))
	case change.After == nil && a.Type == layers.TypeAbsent:
		described.Details = []string{"as the base has it"}
	case change.Kind == disruption.Added:
		described.Details = []string{metadata(b.Entry)}
	}
	if a.SHA256 == b.SHA256 {
		return described, nil
	}
	before, after := from.text("a", change.Before), to.text("b", change.After)
	if show.match(change.Name, a.Declared, b.Declared) {
		before.Public, after.Public = true, true
	}
	text, err := textdiff.Files(before, after)
	described.Diff, described.Withheld = text.Unified, text.Withheld
	return described, err
}

func differs(what, a, b string) []string {
	if a == b {
		return nil
	}
	return []string{fmt.Sprintf("%s: %s => %s", what, cmp.Or(a, "none"), cmp.Or(b, "none"))}
}

func mode(e layers.Entry) string { return fmt.Sprintf("%04o", e.Mode) }

func owner(e layers.Entry) string {
	id := func(name string, number int) string {
		if name == "" {
			return strconv.Itoa(number)
		}
		return fmt.Sprintf("%s(%d)", name, number)
	}
	return id(e.User, e.UID) + ":" + id(e.Group, e.GID)
}

func metadata(e layers.Entry) string {
	switch e.Type {
	case layers.TypeAbsent:
		return string(e.Type)
	case layers.TypeSymlink, layers.TypeHardlink:
		return fmt.Sprintf("%s to %s", e.Type, e.Target)
	}
	return fmt.Sprintf("%s %s %s", e.Type, mode(e), owner(e))
}

// named gives details a zero value for the side that is missing.
func named[T any](changes []disruption.Change[T], details func(a, b *T) []string) []NamedChange {
	list := []NamedChange{}
	for _, change := range changes {
		described := NamedChange{Name: change.Name, Change: change.Kind}
		if change.Kind != disruption.Removed {
			described.Details = details(cmp.Or(change.Before, new(T)), cmp.Or(change.After, new(T)))
		}
		list = append(list, described)
	}
	return list
}

func unitState(u *layers.Unit) string {
	var words []string
	if u.Enabled != nil {
		words = append(words, map[bool]string{true: "enabled", false: "disabled"}[*u.Enabled])
	}
	if u.Masked != nil {
		words = append(words, map[bool]string{true: "masked", false: "unmasked"}[*u.Masked])
	}
	return cmp.Or(strings.Join(words, " and "), "as in the base")
}

func unitDetails(a, b *layers.Unit) []string {
	if unitState(a) == unitState(b) {
		return nil
	}
	return []string{"now " + unitState(b)}
}

func userDetails(a, b *layers.User, changes *disruption.Changes) []string {
	details := append(valueDetails(a.Values, b.Values), differs("groups", strings.Join(a.Groups, " "), strings.Join(b.Groups, " "))...)
	if changes.HasPath(a.KeyFile) || changes.HasPath(b.KeyFile) {
		details = append(details, "SSH keys")
	}
	return details
}

func valueDetails(a, b map[string]string) (details []string) {
	fields := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(fields)
	for _, field := range slices.Compact(fields) {
		switch {
		case a[field] == b[field]:
		case field == layers.FieldPassword:
			details = append(details, "password")
		case len(b) == 0:
		case len(a) == 0:
			details = append(details, field+": "+b[field])
		default:
			details = append(details, differs(field, a[field], b[field])...)
		}
	}
	return details
}
