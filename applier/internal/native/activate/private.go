package activate

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/notice"
)

// mergeTries bounds the merges of an /etc that is being written to.
const mergeTries = 5

// MountPrivately gives d its /etc from the running deployment's, and mounts d at its
// Stage in a private copy of this mount namespace. use runs on a thread in that
// namespace, which lasts for as long as use keeps it open. No other process sees a change.
// stale reports whether the running /etc has been written to since.
func MountPrivately(root *sysroot.Root, running, d *sysroot.Deployment, log *notice.Log, use func() error) (stale func() bool, err error) {
	for range mergeTries {
		before := fingerprint(layerfs.Upper(root, running))
		stale = func() bool { return fingerprint(layerfs.Upper(root, running)) != before }
		if err := etcmerge.Merge(root, d, log); err != nil {
			return nil, fmt.Errorf("carry /etc over to deployment %d: %w", d.Number, err)
		}
		// One to roll back to keeps the /etc that it has.
		if healthy, err := root.Healthy(d.Number); err != nil {
			return nil, err
		} else if healthy || !stale() {
			if err := cmp.Or(derive(root, d), touchUsr(root, d)); err != nil {
				return nil, fmt.Errorf("prepare deployment %d: %w", d.Number, err)
			}
			saveBundles(root, d, log)
			return stale, inDirectory(root.DeploymentPath(d.Number), func() error {
				return inOwnNamespace(func() error {
					m := &mounts{root: root, d: d, target: Stage(root, d)}
					if err := m.mountHost(); err != nil {
						return err
					}
					return use()
				})
			})
		}
		if err := os.RemoveAll(layerfs.Upper(root, d)); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("/etc keeps changing while it is carried over: stop what writes to it")
}

// OnOwnThread runs do on a thread that may change its root and its mount namespace, and is then discarded.
func OnOwnThread(do func() error) error { return inDirectory("/", do) }

// fingerprint changes with any write below dir.
func fingerprint(dir string) uint32 {
	sum := crc32.NewIEEE()
	_ = filepath.WalkDir(dir, func(name string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(name); err == nil {
			_, _ = fmt.Fprintln(sum, name, info.Size(), info.Sys().(*syscall.Stat_t).Ctim)
		}
		return nil
	})
	return sum.Sum32()
}
