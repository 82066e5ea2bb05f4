package passwd

import (
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// OwnerOf returns the host's IDs for a managed path. An owner that the config
// names, or takes over from the base's file, goes by name. A number stays.
func (m IDMap) OwnerOf(e layers.Entry, base tree.FS) (uid, gid int, err error) {
	uid, gid = m.Owner(e.UID, e.GID)
	if e.User == "" && uid != e.UID || e.Group == "" && gid != e.GID {
		var inBase tree.Node
		inBase, err = tree.Lookup(base, e.Path)
		if e.User == "" && inBase.UID != e.UID {
			uid = e.UID
		}
		if e.Group == "" && inBase.GID != e.GID {
			gid = e.GID
		}
	}
	if m.host != nil {
		uid, gid = byName(m.host, e, uid, gid)
	}
	return uid, gid, err
}

// byName replaces uid and gid with the IDs of the names that an entry gives, where db has those.
func byName(db *accounts.DB, e layers.Entry, uid, gid int) (int, int) {
	if id, ok := db.UID(e.User); ok {
		uid = id
	}
	if id, ok := db.GID(e.Group); ok {
		gid = id
	}
	return uid, gid
}

// Renumbered gives the managed paths in /etc the IDs that their named owners have
// on a host at this moment. The zero value changes nothing.
type Renumbered struct {
	host  *accounts.DB
	named map[string]layers.Entry
}

// Renumber reads host's account files, if a managed path needs them.
func Renumber(managed []layers.Managed, host tree.FS) (r Renumbered, err error) {
	r.named = map[string]layers.Entry{}
	for _, m := range managed {
		if (m.User != "" || m.Group != "") && tree.Within(m.Path, "/etc") {
			r.named[m.Path] = m.Entry
		}
	}
	if len(r.named) > 0 {
		r.host, err = accounts.Load(host)
	}
	return r, err
}

// Apply returns the image's node at name as the host should have it.
func (r Renumbered) Apply(name string, node tree.Node) tree.Node {
	if e, ok := r.named[name]; ok {
		node.UID, node.GID = byName(r.host, e, node.UID, node.GID)
	}
	return node
}
