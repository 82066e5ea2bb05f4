package units

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

const (
	// Dir is where units are enabled and masked.
	Dir = "/etc/systemd/system"
	// MaskTarget is the text of a mask's link.
	MaskTarget = "/dev/null"

	localDir  = "/usr/local/lib/systemd/system"
	vendorDir = "/usr/lib/systemd/system"
	splitDir  = "/lib/systemd/system"
)

// searchPath is systemd's, first match first, without what lasts one boot only.
var searchPath = []string{
	"/etc/systemd/system.control", Dir, "/etc/systemd/system.attached",
	localDir, splitDir, vendorDir,
}

// Dirs returns the directories in which packages and people put units.
func Dirs() []string { return []string{Dir, localDir, vendorDir, splitDir} }

// Tree answers many questions about one tree. Find, Masked and Enable follow
// changes to it, as long as the unit directories are not turned into symlinks.
// Disable lists the links once, at its first call. It is not safe for concurrent use.
// Once a read has failed, every method returns that error.
type Tree struct {
	fsys  tree.FS
	dirs  []searchDir
	links map[string][]string
	err   error
}

// check keeps an error that says more than "missing", and reports success.
func (t *Tree) check(err error) bool {
	if err != nil && t.err == nil {
		t.err = tree.IgnoreMissing(err)
	}
	return err == nil
}

// answer withholds a result that may rest on a failed read.
func answer[T any](t *Tree, result T) (T, error) {
	if t.err != nil {
		var none T
		return none, t.err
	}
	return result, nil
}

// searchDir has the name that links use, and the place where that leads.
type searchDir struct{ name, real string }

// New returns a Tree that reads fsys.
func New(fsys tree.FS) *Tree {
	t := &Tree{fsys: fsys}
	vendor, err := tree.Resolve(fsys, vendorDir)
	t.check(err)
	for _, dir := range searchPath {
		// With a merged /usr, links name /usr/lib.
		if resolved, err := tree.Resolve(fsys, dir); t.check(err) && (dir != splitDir || resolved != vendor) {
			t.dirs = append(t.dirs, searchDir{dir, resolved})
		}
	}
	return t
}

// Find returns the file that defines a unit, as a link would name it: the
// template's for an instance, the real unit's for an alias. It is empty for
// a unit that is missing or masked.
func (t *Tree) Find(unit string) (string, error) {
	return answer(t, t.lookupText(unit, stopAtMasks).path)
}

// Masked reports whether the unit's file is a link to /dev/null, or empty.
func (t *Tree) Masked(unit string) (bool, error) {
	return answer(t, t.lookupText(unit, stopAtMasks).state == masked)
}

type state int

const (
	missing state = iota
	present
	masked
)

type maskRule bool

const (
	stopAtMasks maskRule = false
	passMasks   maskRule = true
)

// located is where a search ended.
type located struct {
	state state
	// name is the unit's own, which differs from an alias's.
	name name
	path string
	// linked is set where path lies outside the search path.
	linked bool
}

func (t *Tree) lookupText(unit string, rule maskRule) located {
	n, err := parseName(unit)
	if err != nil {
		return located{}
	}
	return t.lookup(n, rule)
}

func (t *Tree) lookup(n name, rule maskRule) located {
	return (&search{t, rule, map[name]bool{}}).unit(n)
}

// search is one lookup. Each name is tried once, which ends loops of aliases.
type search struct {
	*Tree
	rule  maskRule
	tried map[name]bool
}

// unit passes over dangling links, since Dangling repairs them.
func (s *search) unit(n name) located {
	if s.tried[n] || len(s.tried) > tree.MaxHops {
		return located{name: n}
	}
	s.tried[n] = true
	for _, file := range fileNames(n) {
		for _, dir := range s.dirs {
			found := s.follow(n, dir.name+"/"+file, dir.real+"/"+file)
			if found.state == present || found.state == masked && s.rule == stopAtMasks {
				return found
			}
		}
	}
	return located{name: n}
}

// fileNames lists the names under which a unit's file and drop-ins may stand.
func fileNames(n name) []string {
	if n.isInstance() {
		return []string{n.String(), n.template().String()}
	}
	return []string{n.String()}
}

// follow reads the entry at resolved, which links would call shown.
func (s *search) follow(n name, shown, resolved string) located {
	linked := false
	for range tree.MaxHops {
		if resolved == MaskTarget {
			return located{state: masked, name: n}
		}
		node, err := s.fsys.Lstat(resolved)
		ok := s.check(err)
		switch {
		case ok && node.Type == layers.TypeFile && node.Size == 0:
			return located{state: masked, name: n}
		case ok && node.Type == layers.TypeFile:
			return located{present, n, shown, linked}
		case !ok || node.Type != layers.TypeSymlink:
			return located{}
		}
		target := node.Target
		if !path.IsAbs(target) {
			target = path.Dir(resolved) + "/" + target
		}
		if resolved, err = tree.ResolveParent(s.fsys, target); !s.check(err) {
			return located{}
		}
		if shown, linked = s.shownName(resolved); linked {
			// A file that is linked in from outside may have any name.
			continue
		}
		other, err := parseName(path.Base(resolved))
		if err != nil {
			return located{}
		}
		if other.isTemplate() {
			other = other.with(n.instance)
		}
		if other != n {
			if !n.mayAlias(other) {
				return located{}
			}
			return s.unit(other)
		}
	}
	return located{}
}

// shownName turns a resolved path into the one that a link should name.
func (t *Tree) shownName(resolved string) (shown string, outside bool) {
	for _, dir := range t.dirs {
		if tree.Within(resolved, dir.real) {
			return dir.name + resolved[len(dir.real):], false
		}
	}
	return resolved, true
}

// Files returns what the manager reads for a unit: its file as Find has it, and
// its drop-ins in their order. Unlike systemctl, it counts foo-.service.d and service.d.
func (t *Tree) Files(unit string) (file string, dropIns []string, err error) {
	n, invalid := parseName(unit)
	if invalid != nil {
		return "", nil, t.err
	}
	found := t.lookup(n, stopAtMasks)
	names := slices.Compact(append(fileNames(n), fileNames(found.name)...))
	for i := len(n.prefix) - 1; i > 0; i-- {
		if n.prefix[i] == '-' {
			names = append(names, n.prefix[:i+1]+"."+n.suffix)
		}
	}
	dropIns, err = answer(t, t.dropIns(append(names, n.suffix)))
	return found.path, dropIns, err
}

// dropIns lists the files of the directories NAME.d, in the order they are read.
func (t *Tree) dropIns(names []string) []string {
	byName := map[string]string{}
	for _, file := range names {
		for _, dir := range t.dirs {
			if _, err := t.fsys.Lstat(dir.real + "/" + file + ".d"); !t.check(err) {
				continue
			}
			resolved, err := tree.Resolve(t.fsys, dir.real+"/"+file+".d")
			if !t.check(err) {
				continue
			}
			entries, err := t.fsys.List(resolved)
			t.check(err)
			for _, entry := range entries {
				if byName[entry] == "" && strings.HasSuffix(entry, ".conf") && entry[0] != '.' {
					byName[entry] = path.Join(resolved, entry)
				}
			}
		}
	}
	var paths []string
	for _, entry := range slices.Sorted(maps.Keys(byName)) {
		paths = append(paths, byName[entry])
	}
	return paths
}
