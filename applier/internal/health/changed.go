package health

import (
	"errors"
	"maps"
	"path"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// Changes holds the names under which an update touched units: a unit's, a
// template's, or that of a shared drop-in directory (a-.service, service).
type Changes map[string]bool

// Has reports whether the update touched a unit.
func (c Changes) Has(unit string) bool {
	kind := path.Ext(unit)
	stem, _, instance := strings.Cut(strings.TrimSuffix(unit, kind), "@")
	if c[unit] || c[strings.TrimPrefix(kind, ".")] || instance && c[stem+"@"+kind] {
		return true
	}
	for i, char := range stem {
		if char == '-' && c[stem[:i+1]+kind] {
			return true
		}
	}
	return false
}

// With returns c and the given units.
func (c Changes) With(units []string) Changes {
	all := Changes{}
	maps.Copy(all, c)
	for _, unit := range units {
		all[unit] = true
	}
	return all
}

// Changed returns the units whose file, drop-ins or enablement differ between two images.
func Changed(previous, next tree.FS) (Changes, error) {
	// What cannot be read in the previous image counts as changed: its damage may not fail the next.
	before, _ := unitFiles(previous)
	after, err := unitFiles(next)
	all := maps.Clone(before)
	maps.Copy(all, after)
	changes := Changes{}
	for name, file := range all {
		if before[name] != after[name] {
			changes.add(file)
		}
	}
	return changes, err
}

// Configured returns the units that an image's configs touch, for a host with no earlier image.
func Configured(image tree.FS) (Changes, error) {
	contents, err := tree.ReadContents(image)
	if err != nil {
		return nil, err
	}
	files, err := unitFiles(image)
	changes := Changes{}
	for _, entry := range contents.Managed() {
		if file, ok := files[entry.Path]; ok {
			changes.add(file)
		}
	}
	return changes, err
}

// unitFile is a file or link in a unit directory.
type unitFile struct {
	// inside is its path in that directory.
	inside string
	// leadsTo is the name of the file at the end of its links, and sum that file's digest.
	leadsTo, sum string
}

func (c Changes) add(file unitFile) {
	dir, name, nested := strings.Cut(file.inside, "/")
	unit, dropIn := strings.CutSuffix(dir, ".d")
	switch {
	case !nested:
		c[dir] = true
		// Systemd lists an alias under its unit's own name.
		if !strings.Contains(dir, "@") {
			c[file.leadsTo] = true
		}
	case !dropIn:
		c[name] = true
	case strings.HasSuffix(name, ".conf"):
		c[unit] = true
	}
}

// unitFiles goes on past a file that it cannot read.
func unitFiles(image tree.FS) (map[string]unitFile, error) {
	files, seen := map[string]unitFile{}, map[string]bool{}
	var failures []error
	for _, dir := range units.Dirs() {
		top, node, err := tree.Stat(image, dir)
		if node.Exists() && !seen[top] {
			seen[top] = true
			err = tree.Walk(image, top, func(name string, node tree.Node) error {
				if node.Type == layers.TypeDir {
					return nil
				}
				resolved, end, err := tree.Stat(image, name)
				file := unitFile{inside: name[len(top)+1:], leadsTo: path.Base(resolved)}
				if end.Type == layers.TypeFile {
					file.sum, err = safefs.Sum(image, resolved)
				}
				files[name], failures = file, append(failures, err)
				return nil
			})
		}
		failures = append(failures, err)
	}
	return files, errors.Join(failures...)
}
