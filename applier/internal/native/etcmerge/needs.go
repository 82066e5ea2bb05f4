package etcmerge

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/layers"
)

// A shorter symlink has its text in its inode.
const inlineSymlink = 60

// Needs estimates what the next Merge and the mount of its result take: a copy
// of the local changes, in /etc or among the saved files.
func Needs(root *sysroot.Root) (layers.Usage, error) {
	// The overlay's work directory, the mark of health, and what the trial mount takes beyond those.
	need := layers.Usage{Bytes: 2 * host.Block, Inodes: 4}
	booted, err := root.Booted()
	if booted == nil {
		// A new host gets /etc and its machine ID.
		return need.Plus(host.FileNeeds(host.Block)), err
	}
	upper, depth := layerfs.Upper(root, booted), 0
	err = filepath.WalkDir(upper, func(name string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil && info.Mode().IsRegular() && name != inUpper(upper, machineID) {
			depth = max(depth, strings.Count(name[len(upper):], "/"))
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case info.Mode().Type() == fs.ModeSymlink && info.Size() < inlineSymlink:
			need.Inodes++
		case info.IsDir():
			need = need.Plus(host.FileNeeds(max(1, info.Size())))
		default:
			need = need.Plus(host.FileNeeds(info.Size()))
		}
		return nil
	})
	if depth == 0 {
		return need, err
	}
	// Any local file may have to be saved, below directories that are not there yet.
	parents := int64(max(1, depth-1))
	for dir := backup.Dir; dir != "/var"; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(root.StatePath(dir)); err != nil {
			parents++
		}
	}
	return need.Plus(layers.Usage{Bytes: parents * host.Block, Inodes: parents}), err
}

// AccountNeeds is what Merge takes besides, where the next image has other accounts than d.
func AccountNeeds(root *sysroot.Root, d *sysroot.Deployment) (need layers.Usage) {
	view := layerfs.Host(root, d)
	for _, name := range accountFiles {
		node, _ := view.Lstat(name)
		need = need.Plus(host.FileNeeds(node.Size + host.Block))
	}
	return need
}

// OwnerNeeds is the most that Merge takes for copies of the next image's managed
// paths, whose owners have other IDs on the host that runs d, or may get them.
func OwnerNeeds(root *sysroot.Root, d *sysroot.Deployment, next *layers.Contents) (need layers.Usage, err error) {
	named := passwd.Named(next.Managed())
	if len(named) == 0 {
		return need, nil
	}
	view, err := accounts.Load(layerfs.Host(root, d))
	if err != nil {
		return need, err
	}
	for _, m := range named {
		uid, hasUser := view.UID(m.User)
		gid, hasGroup := view.GID(m.Group)
		if m.User != "" && (!hasUser || uid != m.UID) || m.Group != "" && (!hasGroup || gid != m.GID) {
			// The block is for the directory above it.
			need = need.Plus(host.FileNeeds(max(1, m.Size))).Plus(host.FileNeeds(host.Block))
		}
	}
	return need, nil
}
