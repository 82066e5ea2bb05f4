package review

import (
	"fmt"
	"slices"

	"github.com/hostlayer/hostlayer/builder/internal/pkgdb"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/layers"
)

// mayInstall reports whether a layer of this role may hold a package database.
func mayInstall(role string) bool {
	return role == roleBase || role == layers.RolePackages || role == roleForeign
}

// addPackages reads no database unless a layer differs that may hold one. One that
// cannot be read draws a note, since the rest of the diff stands without it.
func (d *Diff) addPackages(from, to *Image) {
	d.Packages = []pkgdb.Change{}
	if !slices.ContainsFunc(d.Parts, mayInstall) {
		return
	}
	var lists [2][]pkgdb.Package
	for i, img := range []*Image{from, to} {
		var err error
		if lists[i], err = img.installed(); err != nil {
			d.Notes = append(d.Notes, fmt.Sprintf("the packages of the %s image are not known: %v", []string{"first", "second"}[i], err))
			return
		}
	}
	d.Packages = pkgdb.Compare(lists[0], lists[1])
}

func (d *Diff) packageLines() (lines []string) {
	for _, p := range d.Packages {
		switch {
		case p.From == nil:
			lines = append(lines, changeLine(disruption.Added, p.Name, *p.To))
		case p.To == nil:
			lines = append(lines, changeLine(disruption.Removed, p.Name, *p.From))
		default:
			lines = append(lines, changeLine(disruption.Changed, p.Name, *p.From+" => "+*p.To))
		}
	}
	return lines
}
