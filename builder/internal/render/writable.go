package render

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// writableLists holds files that name a directory on each line, which hosts then make writable.
const writableLists = "/etc/hostlayer/writable.d"

// declareWritable records those directories in the summary, and adds the missing
// ones to the last layer. mounts are the configs' mount points.
func (r *renderer) declareWritable(mounts []string, applier bool) error {
	var dirs []string
	for _, name := range r.view.Names(writableLists) {
		list := path.Join(writableLists, name)
		if _, node, _ := tree.Find(r.view, list); node.Type != layers.TypeFile || path.Ext(name) != ".conf" || name[0] == '.' {
			continue
		}
		text, err := tree.Read(r.view, list)
		if err != nil {
			return fmt.Errorf("read %s of the base: %w", list, err)
		}
		if slices.Contains(text, 0) {
			r.problems.Errorf(r.blame(list), "%s is UTF-16, or no text: save it as UTF-8", list)
			continue
		}
		for i, line := range strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n") {
			if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
				continue
			}
			switch dir, err := r.makeWritable(line, mounts); {
			case err != nil:
				r.problems.Errorf(r.blame(list), "%s, line %d: %v", list, i+1, err)
			case layers.IsState(dir), r.ostree && tree.Within(dir, "/etc"):
			case r.ostree:
				r.problems.Report(problem.Ostree, r.blame(list), list, "%s stays read-only on an ostree host: make it a link into /var", dir)
			case !applier:
				r.problems.Report(problem.StateNoApplier, r.blame(list), list, "only the applier makes %s writable: %v", dir, ErrNeedsApplier)
			default:
				dirs = append(dirs, dir)
			}
		}
	}
	slices.Sort(dirs)
	for _, dir := range dirs {
		if !r.summary.IsWritable(dir) {
			r.summary.Writable = append(r.summary.Writable, dir)
		}
	}
	return nil
}

// makeWritable returns where name leads, which is then a directory or machine state.
func (r *renderer) makeWritable(name string, mounts []string) (string, error) {
	if !path.IsAbs(name) {
		return "", errors.New("the line is no absolute path: name one directory on each line")
	}
	if strings.Contains(name, " #") || strings.Contains(name, " /") || strings.ContainsAny(name, "\t\r*") {
		return "", errors.New("the line has a pattern, a comment or a second path: name one directory on each line")
	}
	dir, err := tree.Resolve(r.view, path.Clean(name))
	if err != nil || layers.IsState(dir) {
		return dir, err
	}
	if err := checkPath(dir, dir); err != nil {
		return "", err
	}
	overlaps := func(other string) bool { return tree.Within(dir, other) || tree.Within(other, dir) }
	if essential(dir) || slices.ContainsFunc(append(units.Dirs(), "/etc/hostlayer"), overlaps) {
		return "", fmt.Errorf("a host reads %s before it mounts the writable directories: name only the directory that is written to", dir)
	}
	if i := slices.IndexFunc(mounts, func(point string) bool { return tree.Within(point, dir) }); i >= 0 {
		return "", fmt.Errorf("a writable %s would hide the mount at %s: name a directory beside it", dir, mounts[i])
	}
	if node, ok := r.view.Node(dir); ok && node.Type != layers.TypeDir {
		return "", fmt.Errorf("%s is a file: name its directory", dir)
	} else if ok || r.ostree {
		return dir, nil
	}
	e := entryOf(tarball.Dir(dir, 0o755), r.lastLayer())
	// Its mode and owner are the host's to change.
	e.unrecorded = true
	return dir, r.view.put(e)
}
