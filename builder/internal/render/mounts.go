package render

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

const fstab = "/etc/fstab"

// fstabEscapes are the ones that getmntent(3) knows.
var fstabEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`)

// makeMountPoints adds to the last layer the mount points that systemd could not
// make on a read-only root. It returns all that the configs mount on.
func (r *renderer) makeMountPoints(declared []*entry) []string {
	mounts := r.findMounts(declared)
	points := slices.Sorted(maps.Keys(mounts))
	if !r.hasBase || r.ostree && !hasOverlayRoot(r.view.below) {
		return points
	}
	for _, point := range points {
		if mountOf(point) != "/" || exists(r.view, point) || checkPath(point, "") != nil || isBelowAny(point, mounts) {
			continue
		}
		file := tarball.Dir(point, 0o755)
		if _, source, _ := tree.Find(r.view, mounts[point]); source.Type == layers.TypeFile {
			file = tarball.Regular(point, 0o644, nil)
		}
		e := entryOf(file, r.lastLayer())
		// An ostree host looks for drift through its mounts, and would see the mounted filesystem.
		e.unrecorded = r.ostree
		if err := r.view.put(e); err != nil {
			r.problems.Warnf(r.blame(point), "the mount point %v", err)
		}
	}
	return points
}

func isBelowAny(name string, mounts map[string]string) bool {
	for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
		if _, ok := mounts[dir]; ok {
			return true
		}
	}
	return false
}

// findMounts maps each resolved mount point to the source of its bind mount, or to "".
func (r *renderer) findMounts(declared []*entry) map[string]string {
	mounts := map[string]string{}
	add := func(what, where, options string) {
		if !slices.ContainsFunc(strings.Split(options, ","), func(option string) bool { return option == "bind" || option == "rbind" }) {
			what = ""
		}
		if point, err := tree.Resolve(r.view, where); err == nil && path.IsAbs(where) && point != "/" && mounts[point] == "" {
			mounts[point] = what
		}
	}
	for _, e := range declared {
		switch name := path.Base(e.Path); {
		case e.Type != layers.TypeFile:
		case e.Path == fstab:
			for line := range strings.Lines(string(e.data)) {
				if fields := append(strings.Fields(line), "", "", "", ""); !strings.HasPrefix(fields[0], "#") && fields[2] != "swap" {
					add(fstabEscapes.Replace(fields[0]), fstabEscapes.Replace(fields[1]), fields[3])
				}
			}
		case path.Ext(name) == ".mount" && slices.Contains(units.Dirs(), path.Dir(e.node.Path)):
			// Systemd loads the unit only if its Where= is what its name says.
			where := units.PathOf(name)
			text, _ := units.Parse(string(e.data))
			if given := text.Last("Mount", "Where"); given == "" || path.Clean(given) == where {
				add(text.Last("Mount", "What"), where, text.Last("Mount", "Options"))
			}
		}
	}
	return mounts
}
