// Package disruption compares the records of two images, and works out the
// lightest safe way from one to the other. `hostlayer diff` and `apply --now`
// both call it, so the one predicts the other.
package disruption

import (
	"cmp"
	"maps"
	"path"
	"reflect"
	"slices"
	"sort"
	"strings"

	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// Image is one side of a comparison.
type Image struct {
	// Contents is empty for an image that hostlayer did not build.
	Contents *layers.Contents
	// Layers holds the diff IDs of the image's layers, the lowest first. A layer
	// that a host stacks on by itself does not belong here.
	Layers []string
}

// Described reports whether the records account for the image: hostlayer built
// it, and no other tool has added or squashed layers since.
func (img Image) Described() bool {
	s := img.Contents.Summary.Stack
	return img.Contents.Summary.Format > 0 && min(s.Base, s.Applier, s.Configs) >= 0 &&
		max(s.Base, s.Applier, s.Configs) < len(img.Layers) && s.Base+s.Applier+s.Configs+1 == len(img.Layers)
}

// split takes all of an image that is not described for its base.
func (img Image) split() (base, applier []string) {
	if !img.Described() {
		return img.Layers, nil
	}
	s := img.Contents.Summary.Stack
	return img.Layers[:s.Base], img.Layers[s.Base : s.Base+s.Applier]
}

// Kind is how something differs.
type Kind string

// The kinds of change.
const (
	Added   Kind = "added"
	Changed Kind = "changed"
	Removed Kind = "removed"
)

// Change is one thing that differs. Before or After is nil where that image does not list it.
type Change[T any] struct {
	// Name is a path, or the name of a unit, user or group.
	Name          string
	Kind          Kind
	Before, After *T
}

// Changes is all that differs between two images. Each list is sorted by name.
type Changes struct {
	// Paths are the managed paths, unit files and links among them. One that is
	// Removed goes back to what the base has there.
	Paths []Change[layers.Managed]
	// AccountFiles are merged by a host, never replaced.
	AccountFiles []Change[layers.Entry]
	// Units differ in state or in one of Paths.
	Units  []Change[layers.Unit]
	Users  []Change[layers.User]
	Groups []Change[layers.Group]
	// Base includes the package layer. Policy alone changes nothing on a host.
	Base, Applier, KernelArguments, Policy bool

	before, after Image
	// linkOf names the unit that each link enables, and keyFiles holds the files of SSH keys.
	linkOf   map[string]string
	keyFiles map[string]bool
}

// Compare lists what a host on before would see change with after.
func Compare(before, after Image) *Changes {
	old, next := &before.Contents.Summary, &after.Contents.Summary
	oldBase, oldApplier := before.split()
	newBase, newApplier := after.split()
	c := &Changes{
		Base:            !slices.Equal(oldBase, newBase),
		Applier:         !slices.Equal(oldApplier, newApplier),
		KernelArguments: !slices.Equal(old.KernelArguments, next.KernelArguments),
		Policy:          !reflect.DeepEqual(old.Policy, next.Policy),
		before:          before, after: after, linkOf: map[string]string{}, keyFiles: map[string]bool{},
	}
	for _, unit := range slices.Concat(old.Units, next.Units) {
		for _, link := range unit.Links {
			c.linkOf[link] = unit.Name
		}
	}
	for _, user := range slices.Concat(old.Users, next.Users) {
		c.keyFiles[user.KeyFile] = true
	}
	c.comparePaths()
	c.compareUnits()
	c.compareAccounts()
	return c
}

// Configs reports whether anything differs that configs put on a host.
func (c *Changes) Configs() bool {
	return c.KernelArguments || len(c.Paths)+len(c.Units) > 0 || c.accounts()
}

func (c *Changes) accounts() bool { return len(c.AccountFiles)+len(c.Users)+len(c.Groups) > 0 }

func (c *Changes) comparePaths() {
	listed := func(img Image) []layers.Managed {
		return slices.DeleteFunc(img.Contents.Managed(), func(m layers.Managed) bool {
			repeats := m.Path == layers.KargsPath || m.Path == layers.PresetPath || m.Path == layers.SysusersPath
			return m.Implied || m.Type == layers.TypeAbsent && !m.Whiteout || repeats && m.Config == ""
		})
	}
	c.Paths = compare(listed(c.before), listed(c.after),
		func(m *layers.Managed) string { return m.Path },
		func(a, b *layers.Managed) bool { return sameEntry(&a.Entry, &b.Entry) })
	markAbsences(c.Paths, func(m *layers.Managed) bool { return m.Type == layers.TypeAbsent })
}

// sameEntry leaves out which config set the path, which no host notices.
func sameEntry(a, b *layers.Entry) bool {
	return a.Type == b.Type && a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID &&
		a.User == b.User && a.Group == b.Group && a.SHA256 == b.SHA256 && a.Target == b.Target
}

func (c *Changes) compareUnits() {
	// files has the change of each touched unit's own file, or else Changed.
	files := map[string]Kind{}
	for _, change := range c.Paths {
		switch unit, _ := c.unitOf(change.Name); {
		case unit == "":
		case path.Base(change.Name) == unit && c.linkOf[change.Name] == "" && cmp.Or(change.After, change.Before).Type == layers.TypeFile:
			files[unit] = change.Kind
		case files[unit] == "":
			files[unit] = Changed
		}
	}
	name := func(u *layers.Unit) string { return u.Name }
	before, after := byName(c.before.Contents.Summary.Units, name), byName(c.after.Contents.Summary.Units, name)
	for _, unit := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
		a, b := cmp.Or(before[unit], &layers.Unit{}), cmp.Or(after[unit], &layers.Unit{})
		if files[unit] == "" && (!reflect.DeepEqual(a.Enabled, b.Enabled) || !reflect.DeepEqual(a.Masked, b.Masked)) {
			files[unit] = Changed
		}
	}
	for _, unit := range slices.Sorted(maps.Keys(files)) {
		c.Units = append(c.Units, Change[layers.Unit]{unit, files[unit], before[unit], after[unit]})
	}
}

// unitOf returns the unit that a path defines, amends or enables, and the unit
// directory that holds the path. Either may be empty.
func (c *Changes) unitOf(name string) (unit, dir string) {
	for _, dir := range units.Dirs() {
		inside, ok := strings.CutPrefix(name, dir+"/")
		if !ok {
			continue
		}
		first, rest, nested := strings.Cut(inside, "/")
		unit, dropIn := strings.CutSuffix(first, ".d")
		if nested && !dropIn {
			unit = rest
		}
		if units.CheckName(unit) != nil {
			unit = ""
		}
		return cmp.Or(c.linkOf[name], unit), dir
	}
	return c.linkOf[name], ""
}

func (c *Changes) compareAccounts() {
	old, next := &c.before.Contents.Summary, &c.after.Contents.Summary
	c.AccountFiles = compare(old.AccountFiles, next.AccountFiles, func(e *layers.Entry) string { return e.Path }, sameEntry)
	for i := range c.AccountFiles {
		c.AccountFiles[i].Kind = Changed // A host has the file either way.
	}
	c.Users = compare(old.Users, next.Users, func(u *layers.User) string { return u.Name }, func(a, b *layers.User) bool {
		return a.Absent == b.Absent && slices.Equal(a.Fields, b.Fields) && slices.Equal(a.Groups, b.Groups) &&
			maps.Equal(a.Values, b.Values) && a.KeyFile == b.KeyFile && !c.HasPath(a.KeyFile)
	})
	markAbsences(c.Users, func(u *layers.User) bool { return u.Absent })
	c.Groups = compare(old.Groups, next.Groups, func(g *layers.Group) string { return g.Name }, func(a, b *layers.Group) bool {
		return a.Absent == b.Absent && slices.Equal(a.Fields, b.Fields) && maps.Equal(a.Values, b.Values)
	})
	markAbsences(c.Groups, func(g *layers.Group) bool { return g.Absent })
}

// HasPath reports whether a path is among Paths.
func (c *Changes) HasPath(name string) bool {
	_, found := slices.BinarySearchFunc(c.Paths, name, func(change Change[layers.Managed], name string) int {
		return strings.Compare(change.Name, name)
	})
	return found
}

func byName[T any](items []T, name func(*T) string) map[string]*T {
	named := make(map[string]*T, len(items))
	for i := range items {
		named[name(&items[i])] = &items[i]
	}
	return named
}

func compare[T any](before, after []T, name func(*T) string, same func(a, b *T) bool) (changes []Change[T]) {
	names := func(items []T) []string {
		list := make([]string, len(items))
		for i := range items {
			list[i] = name(&items[i])
		}
		return list
	}
	for _, p := range pair(names(before), names(after)) {
		change := Change[T]{Name: p.name, Kind: Changed}
		if p.before < 0 {
			change.Kind = Added
		} else {
			change.Before = &before[p.before]
		}
		if p.after < 0 {
			change.Kind = Removed
		} else {
			change.After = &after[p.after]
		}
		if change.Kind != Changed || !same(change.Before, change.After) {
			changes = append(changes, change)
		}
	}
	return changes
}

// pairing is where a name is in two lists, or -1.
type pairing struct {
	name          string
	before, after int
}

// pair returns each name once, sorted. It is not generic, or the applier would have a copy for each type.
func pair(before, after []string) (pairs []pairing) {
	names := slices.Concat(before, after)
	slices.Sort(names)
	names = slices.Compact(names)
	for _, name := range names {
		pairs = append(pairs, pairing{name, -1, -1})
	}
	for i, name := range before {
		pairs[sort.SearchStrings(names, name)].before = i
	}
	for i, name := range after {
		pairs[sort.SearchStrings(names, name)].after = i
	}
	return pairs
}

// markAbsences corrects the kind where a record says that something must not
// exist: to a host, a new record of that sort is a removal.
func markAbsences[T any](changes []Change[T], absent func(*T) bool) {
	for i, change := range changes {
		if change.After != nil && absent(change.After) {
			changes[i].Kind = Removed
		} else if change.Before != nil && absent(change.Before) {
			changes[i].Kind = Added
		}
	}
}
