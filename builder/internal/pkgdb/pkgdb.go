// Package pkgdb lists an image's packages from the database of dpkg or rpm, and
// compares two such lists. It runs neither program, and trusts no byte.
//
// It reads SQLite's pages itself, so that no build loads a database engine.
package pkgdb

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// DpkgStatus is dpkg's database.
const DpkgStatus = "/var/lib/dpkg/status"

var errDamaged = errors.New("it is damaged")

// Package is an installed package.
type Package struct {
	Name, Version string
	// Architecture starts with the sign that joins it to Name: ":i386" or ".i686".
	Architecture string
}

type database struct {
	path  string
	parse func([]byte) ([]Package, error)
}

// databases has dpkg's first, since Debian with the rpm program may have both.
func databases() []database {
	all := []database{{DpkgStatus, parseDpkg}}
	for _, dir := range []string{"/usr/lib/sysimage/rpm", "/usr/share/rpm", "/var/lib/rpm"} {
		all = append(all, database{dir + "/rpmdb.sqlite", parseSQLite}, database{dir + "/Packages.db", parseNDB},
			database{dir + "/Packages", func([]byte) ([]Package, error) {
				return nil, errors.New("rpm's former Berkeley DB format is not read")
			}})
	}
	return all
}

// List returns nothing for an image with no database.
func List(image tree.Memory) ([]Package, error) {
	for _, db := range databases() {
		resolved, node, _ := tree.Find(image, db.path)
		if node.Type != layers.TypeFile || node.Size == 0 {
			continue
		}
		if log, _ := image.Node(resolved + "-wal"); log.Size > 0 {
			return nil, fmt.Errorf("%s-wal has changes that are not in the database yet", resolved)
		}
		data, err := image.ReadFile(resolved)
		if err != nil {
			return nil, err
		}
		packages, err := db.parse(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", resolved, err)
		}
		return packages, nil
	}
	return nil, nil
}

func parseDpkg(status []byte) (packages []Package, _ error) {
	for paragraph := range strings.SplitSeq(string(status), "\n\n") {
		var p Package
		var state string
		for line := range strings.Lines(paragraph) {
			field, value, _ := strings.Cut(line, ":")
			switch value = strings.TrimSpace(value); field {
			case "Package":
				p.Name = value
			case "Version":
				p.Version = value
			case "Architecture":
				p.Architecture = ":" + value
			case "Status":
				state = value[strings.LastIndex(value, " ")+1:]
			}
		}
		switch {
		case strings.TrimSpace(paragraph) == "", state == "not-installed", state == "config-files":
		case p.Name == "":
			return nil, errDamaged
		default:
			packages = append(packages, p)
		}
	}
	return packages, nil
}

// Change is a package that differs. A version is nil where the package is absent.
type Change struct {
	Name string  `json:"name"`
	From *string `json:"from"`
	To   *string `json:"to"`
}

// Compare returns the changes by name. A name has its architecture where either
// list has several, and may repeat where several versions are installed at once.
func Compare(from, to []Package) []Change {
	several := map[string]bool{}
	for _, list := range [][]Package{from, to} {
		seen := map[string]string{}
		for _, p := range list {
			seen[p.Name] = cmp.Or(seen[p.Name], p.Architecture)
			several[p.Name] = several[p.Name] || seen[p.Name] != p.Architecture
		}
	}
	// A version that both lists have counts 0.
	counts := map[string]map[string]int{}
	count := func(list []Package, step int) {
		for _, p := range list {
			if several[p.Name] {
				p.Name += p.Architecture
			}
			if counts[p.Name] == nil {
				counts[p.Name] = map[string]int{}
			}
			counts[p.Name][p.Version] += step
		}
	}
	count(from, -1)
	count(to, 1)

	changes := []Change{}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		var gone, come []*string
		for _, version := range slices.Sorted(maps.Keys(counts[name])) {
			if n := counts[name][version]; n < 0 {
				gone = append(gone, &version)
			} else if n > 0 {
				come = append(come, &version)
			}
		}
		for i := range max(len(gone), len(come)) {
			change := Change{Name: name}
			if i < len(gone) {
				change.From = gone[i]
			}
			if i < len(come) {
				change.To = come[i]
			}
			changes = append(changes, change)
		}
	}
	return changes
}
