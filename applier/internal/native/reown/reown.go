// Package reown shows an image's paths with the IDs that their owners have on a
// host. A layer of the store serves any host and cannot change, so the paths that
// differ are copied to a local layer above them. Init uses this package.
package reown

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Owners translates the owners of one image's paths.
type Owners struct {
	dirs  []string
	image *layerfs.Stack
	ids   passwd.IDMap
	// managed has the paths for which a config decides otherwise than ids.
	managed map[string]owner
}

type owner struct{ uid, gid int }

// New takes an image, the directories of its layers, and its managed paths.
func New(image *layerfs.Stack, dirs []string, managed []layers.Managed, ids passwd.IDMap) (*Owners, error) {
	o := &Owners{dirs: dirs, image: image, ids: ids, managed: map[string]owner{}}
	var base *layerfs.Stack
	files := map[string]layers.Entry{}
	for _, m := range managed {
		if m.UID != 0 || m.GID != 0 || m.User != "" || m.Group != "" {
			files[m.Path] = m.Entry
		}
	}
	for _, m := range managed {
		e, owned := files[m.Path]
		// One file has one owner, whichever of its names the config gave it to.
		if target, ok := files[m.Target]; ok && m.Type == layers.TypeHardlink {
			e, owned = target, true
		}
		if !owned {
			continue
		}
		if base == nil {
			base = baseOf(dirs)
		}
		uid, gid, err := ids.OwnerOf(e, base)
		if err != nil {
			return nil, err
		}
		if usualUID, usualGID := ids.Owner(e.UID, e.GID); uid != usualUID || gid != usualGID {
			o.managed[m.ShipPath()] = owner{uid, gid}
		}
	}
	return o, nil
}

// baseOf returns the layers below the first of hostlayer's.
func baseOf(dirs []string) *layerfs.Stack {
	first := slices.IndexFunc(dirs, func(dir string) bool {
		ours, _ := host.Exists(dir + layers.Dir)
		return ours
	})
	if first < 0 {
		first = len(dirs)
	}
	return layerfs.View(dirs[:first]...)
}

// Apply returns the image's node at name as the host should have it.
func (o *Owners) Apply(name string, node tree.Node) tree.Node {
	node = o.ids.Node(node)
	if to, ok := o.managed[name]; ok {
		node.UID, node.GID = to.uid, to.gid
	}
	return node
}

// Layer holds the paths that need a copy and the directories above them, as the host should have them.
type Layer struct {
	image *layerfs.Stack
	nodes map[string]tree.Node
}

// Layer finds those paths. The state directories are left out, since a host mounts its own there.
func (o *Owners) Layer() (*Layer, error) {
	names := slices.Collect(maps.Keys(o.managed))
	for i := 0; i < len(o.dirs) && !o.ids.Empty(); i++ {
		owned, err := ownedPaths(o.dirs[i])
		if err != nil {
			return nil, fmt.Errorf("look for the owners of the image's files: %w", err)
		}
		for _, p := range owned {
			if uid, gid := o.ids.Owner(p.UID, p.GID); uid != p.UID || gid != p.GID || p.ACL {
				names = append(names, string(p.Path))
			}
		}
	}
	l := &Layer{o.image, map[string]tree.Node{}}
	for _, name := range names {
		// A higher layer may have something else there.
		built, err := tree.Lookup(o.image, name)
		if err != nil {
			return nil, err
		}
		if want := o.Apply(name, built); !built.Exists() || want.UID == built.UID && want.GID == built.GID && maps.Equal(want.Xattrs, built.Xattrs) {
			continue
		}
		for ; name != "/" && !l.nodes[name].Exists(); name = path.Dir(name) {
			if built, err = o.image.Lstat(name); err != nil {
				return nil, err
			}
			l.nodes[name] = o.Apply(name, built)
		}
	}
	return l, nil
}

// Empty reports whether the host needs no such layer.
func (l *Layer) Empty() bool { return len(l.nodes) == 0 }

// Needs returns the most that Write takes, with the layer's link and its line in the deployment's record.
func (l *Layer) Needs() (need layers.Usage) {
	if l.Empty() {
		return need
	}
	need = layers.Usage{Bytes: 2 * host.Block, Inodes: 3}
	counted := map[uint64]bool{}
	for name, node := range l.nodes {
		// A name takes room in its directory.
		need.Bytes += 2 * int64(len(path.Base(name))+8)
		var stat unix.Stat_t
		if file, err := l.image.Locate(name); err == nil && unix.Lstat(file, &stat) == nil && counted[stat.Ino] {
			continue
		}
		counted[stat.Ino] = stat.Nlink > 1
		need = need.Plus(host.FileNeeds(max(1, node.Size)))
		if len(node.Xattrs) > 0 {
			need.Bytes += host.Block
		}
	}
	return need
}

// Write makes the layer at dir, which must not exist. It syncs nothing.
func (l *Layer) Write(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	var copier clone.Copier
	for _, name := range slices.Sorted(maps.Keys(l.nodes)) {
		from, err := l.image.Locate(name)
		if err == nil {
			err = copier.CopyAs(from, dir+name, l.nodes[name])
		}
		if err != nil {
			return fmt.Errorf("give %s its owner: %w", name, err)
		}
	}
	return copier.Finish()
}
