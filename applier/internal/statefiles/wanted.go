package statefiles

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Wanted returns an image's state files with the IDs that their owners have on
// host, and every directory above them. Directories precede what they hold, and
// hard links come last.
func Wanted(image tree.FS, contents *layers.Contents, host tree.FS) ([]layers.Managed, error) {
	byPath := map[string]layers.Managed{}
	for _, m := range contents.Managed() {
		if layers.IsState(m.Path) && m.Type != layers.TypeAbsent {
			byPath[m.Path] = m
		}
	}
	if len(byPath) == 0 {
		return nil, nil
	}
	ids, err := passwd.MapIDs(image, host)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Collect(maps.Keys(byPath)) {
		for dir := path.Dir(name); dir != "/" && byPath[dir].Path == ""; dir = path.Dir(dir) {
			if byPath[dir], err = implied(image, dir); err != nil {
				return nil, err
			}
		}
	}
	var nodes, links []layers.Managed
	for _, m := range byPath {
		owner := m.Entry
		if target := byPath[m.Target]; m.Type == layers.TypeHardlink && target.Type == layers.TypeFile {
			// One file has one owner, whichever of its names the config gave it to.
			m.Mode, m.User, m.Group, owner = target.Mode, target.User, target.Group, target.Entry
		}
		if m.UID, m.GID, err = ids.OwnerOf(owner, image); err != nil {
			return nil, err
		}
		if m.Type == layers.TypeHardlink {
			links = append(links, m)
		} else {
			nodes = append(nodes, m)
		}
	}
	byName := func(a, b layers.Managed) int { return strings.Compare(a.Path, b.Path) }
	slices.SortFunc(nodes, byName)
	slices.SortFunc(links, byName)
	return append(nodes, links...), nil
}

// implied describes a parent that no record lists, as the base has it if it does.
func implied(image tree.FS, dir string) (layers.Managed, error) {
	entry := layers.Entry{Path: dir, Type: layers.TypeDir, Mode: 0o755, Implied: true}
	node, err := tree.Lookup(image, dir)
	if node.Type == layers.TypeDir {
		entry.Mode, entry.UID, entry.GID = node.Mode, node.UID, node.GID
	}
	return layers.Managed{Entry: entry}, err
}

// Node returns what stands at an entry's path once it is in place.
func Node(e layers.Entry) tree.Node {
	node := tree.Node{Type: e.Type, Mode: e.Mode, UID: e.UID, GID: e.GID}
	switch e.Type {
	case layers.TypeSymlink:
		node.Target = e.Target
	case layers.TypeFile, layers.TypeHardlink:
		node.Type, node.Size = layers.TypeFile, e.Size
	}
	return node
}
