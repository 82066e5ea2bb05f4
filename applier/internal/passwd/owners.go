package passwd

import (
	"slices"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Owner returns the IDs that an entry's owner has among a host's accounts. The
// image's stand where the config gave a number, or the host lacks the name.
func Owner(host *accounts.DB, e layers.Entry) (uid, gid int) {
	uid, gid = e.UID, e.GID
	if id, ok := host.UID(e.User); ok {
		uid = id
	}
	if id, ok := host.GID(e.Group); ok {
		gid = id
	}
	return uid, gid
}

// Named returns the entries in /etc whose owner a config gave by name.
func Named(managed []layers.Managed) []layers.Managed {
	return slices.DeleteFunc(slices.Clone(managed), func(m layers.Managed) bool {
		return m.User == "" && m.Group == "" || !tree.Within(m.Path, "/etc")
	})
}

// Renumbered holds the managed paths in /etc whose owner has other IDs on a
// host than in the image, each with the host's.
type Renumbered map[string]struct{ UID, GID int }

// Renumber looks the owners of an image's managed paths up in host's account files.
func Renumber(managed []layers.Managed, host tree.FS) (Renumbered, error) {
	named := Named(managed)
	if len(named) == 0 {
		return nil, nil
	}
	db, err := accounts.Load(host)
	if err != nil {
		return nil, err
	}
	found := Renumbered{}
	for _, m := range named {
		if uid, gid := Owner(db, m.Entry); uid != m.UID || gid != m.GID {
			found[m.Path] = struct{ UID, GID int }{uid, gid}
		}
	}
	return found, nil
}

// Apply returns the image's node at name as the host should have it.
func (r Renumbered) Apply(name string, node tree.Node) tree.Node {
	if ids, ok := r[name]; ok {
		node.UID, node.GID = ids.UID, ids.GID
	}
	return node
}
