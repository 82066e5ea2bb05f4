package etcmerge

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
)

// copyRenumbered copies into the new upper each managed path whose owner has
// other IDs in the merged accounts. A layer serves any host, and cannot change.
func (m *merge) copyRenumbered() (err error) {
	view := layerfs.Image(m.root, m.d).Cover("/etc", m.upper)
	m.next.renumbered, err = passwd.Renumber(m.next.entries, view)
	if err = errors.Join(err, view.Err()); err != nil {
		return fmt.Errorf("look up the owners of managed paths: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(m.next.renumbered)) {
		from, shipped := m.next.Locate(name)
		switch {
		case !shipped:
			delete(m.next.renumbered, name)
		case isDir(m.next, name):
			err = m.makeDir(name)
		default:
			if err = m.makeDir(path.Dir(name)); err == nil {
				err = m.copier.Copy(from, m.place(name))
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
		from, _ := m.next.Locate(name)
		if err := clone.MetadataAs(from, m.place(name), ids.UID, ids.GID); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
