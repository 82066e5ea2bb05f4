// Package etc carries a host's own changes to /etc from one deployment to the next.
package etc

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/overlay"
	"github.com/hostlayer/hostlayer/applier/internal/saved"
	"github.com/hostlayer/hostlayer/applier/internal/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/layers"
)

// abandonedSuffix marks the /etc of a failed boot that a later merge replaced.
const abandonedSuffix = ".abandoned"

// Merge gives d its writable /etc, from that of the deployment that was booted
// last. It writes nothing when d is that deployment, or one to roll back to.
// The result is built beside its place, so a cut leaves all of it or none.
func Merge(root *sysroot.Root, d *sysroot.Deployment, log *notice.Log) error {
	upper := overlay.Upper(root, d)
	_, err := os.Lstat(upper)
	exists := err == nil
	if exists && root.Healthy(d.Number) {
		return nil
	}
	booted, err := root.Booted()
	if err != nil && !exists {
		return err
	}
	// If an older deployment ran since d's merge, d failed or was cut off, and
	// the host's /etc has moved on without it.
	if exists && (booted == nil || booted.Number >= d.Number) {
		return nil
	}

	temp := upper + durable.TempSuffix
	err = os.RemoveAll(temp)
	if err == nil {
		err = build(root, booted, d, temp, log)
	}
	if err == nil {
		err = durable.SyncFS(temp)
	}
	if err == nil && exists {
		log.Infof("deployment %d never became healthy, so its /etc is merged again; the earlier one is kept in %s", d.Number, upper+abandonedSuffix)
		if err = os.RemoveAll(upper + abandonedSuffix); err == nil {
			err = os.Rename(upper, upper+abandonedSuffix)
		}
	}
	if err == nil {
		err = durable.Rename(temp, upper)
	}
	if err != nil {
		// The fallback needs the room.
		return errors.Join(err, os.RemoveAll(temp))
	}
	return nil
}

const (
	block = 4096
	// A shorter symlink has its text in its inode.
	inlineSymlink = 60
)

func fileOf(size int64) layers.Usage {
	return layers.Usage{Bytes: (size + block - 1) / block * block, Inodes: 1}
}

// Needs estimates what the next Merge and the mount of its result take: a copy
// of the local changes, in /etc or among the saved files.
func Needs(root *sysroot.Root) (layers.Usage, error) {
	// The overlay's work directory and the mark of health. Two more blocks are for
	// parents of saved files, or on a new host for /etc and its machine ID.
	need := layers.Usage{Bytes: 3 * block, Inodes: 4}
	booted, err := root.Booted()
	if booted == nil {
		return need, err
	}
	upper, depth := overlay.Upper(root, booted), 0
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
			need = need.Plus(fileOf(max(1, info.Size())))
		default:
			need = need.Plus(fileOf(info.Size()))
		}
		return nil
	})
	if depth == 0 {
		return need, err
	}
	// Any local file may have to be saved, below directories that are not there yet.
	parents := int64(max(0, depth-2))
	for dir := saved.Dir; dir != "/var"; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(root.StatePath(dir)); err != nil {
			parents++
		}
	}
	return need.Plus(layers.Usage{Bytes: parents * block, Inodes: parents}), err
}

// AccountNeeds is what Merge takes besides, where the next image has other accounts than d.
func AccountNeeds(root *sysroot.Root, d *sysroot.Deployment) (need layers.Usage) {
	host := overlay.Host(root, d)
	for _, name := range accountFiles {
		node, _ := host.Lstat(name)
		need = need.Plus(fileOf(node.Size + block))
	}
	return need
}
