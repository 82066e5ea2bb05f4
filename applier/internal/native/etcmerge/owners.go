package etcmerge

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// copyRenumbered copies into the new upper each managed path whose owner has
// other IDs in the merged accounts. A layer serves any host, and cannot change.
func (m *merge) copyRenumbered() (err error) {
	view := layerfs.Image(m.root, m.d).Cover("/etc", m.upper)
	if m.next.renumbered, err = passwd.Renumber(m.next.entries, view); err != nil {
		return fmt.Errorf("look up the owners of managed paths: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(m.next.renumbered)) {
		node, err := tree.Lookup(m.next, name)
		switch {
		case !node.Exists():
			delete(m.next.renumbered, name)
		case node.Type == layers.TypeDir:
			err = m.makeDir(name)
		default:
			if err = m.makeDir(path.Dir(name)); err == nil {
				err = m.copyFrom(m.next.Stack, name)
			}
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// setOwners follows the copier's Finish, which gives directories the image's IDs.
func (m *merge) setOwners() error {
	for name, ids := range m.next.renumbered {
		from, err := m.next.Locate(name)
		if err == nil {
			err = clone.MetadataAs(from, m.place(name), ids.UID, ids.GID)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
