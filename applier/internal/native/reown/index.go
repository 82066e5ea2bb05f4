package reown

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/layers"
)

// IndexFile lies beside a layer's files and goes with them. It spares a boot the walk through a whole base.
const IndexFile = "owned.json"

// A layer of fewer entries is walked each time, and takes no room for an index.
const smallLayer = 64

type index struct {
	Format int         `json:"format"`
	Paths  []ownedPath `json:"paths"`
}

// ownedPath is not root's alone.
type ownedPath struct {
	// Path need not be UTF-8, which a JSON string must.
	Path []byte `json:"path"`
	UID  int    `json:"uid,omitempty"`
	GID  int    `json:"gid,omitempty"`
	ACL  bool   `json:"acl,omitempty"`
}

// ownedPaths lists those of a layer. The index is a cache: one that is missing or cut short is made again.
func ownedPaths(dir string) ([]ownedPath, error) {
	file := filepath.Join(filepath.Dir(dir), IndexFile)
	var cached index
	if host.ReadDocument(file, &cached) == nil {
		return cached.Paths, nil
	}
	found, entries := index{Format: host.FormatVersion}, 0
	err := filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		name := file[len(dir):]
		if err != nil || name == "" {
			return err
		}
		if entry.IsDir() && layers.IsState(name) {
			return fs.SkipDir
		}
		entries++
		node, err := layerfs.NodeAt(file)
		hasACL := slices.ContainsFunc(passwd.ACLs(), func(xattr string) bool { return node.Xattrs[xattr] != "" })
		if node.UID != 0 || node.GID != 0 || hasACL {
			found.Paths = append(found.Paths, ownedPath{[]byte(name), node.UID, node.GID, hasACL})
		}
		return err
	})
	if err == nil && entries >= smallLayer {
		data, _ := host.Encode(&found)
		_ = os.WriteFile(file, data, 0o600)
	}
	return found.Paths, err
}
