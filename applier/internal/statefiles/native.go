package statefiles

import (
	"fmt"

	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/layers"
)

// Sync runs Job.Sync on a native host's own state directories. d's /etc must be
// merged by then, since owners are looked up there.
func Sync(root *sysroot.Root, d *sysroot.Deployment, log *notice.Log) error {
	return SyncMounted(root, d, root.StatePath("/"), log)
}

// SyncMounted is Sync for d as it is mounted at dir: "/" on a running host. It
// serves the filesystems that were mounted at or below the state directories
// after Sync, and does nothing if there are none.
func SyncMounted(root *sysroot.Root, d *sysroot.Deployment, dir string, log *notice.Log) error {
	job, err := NewJob(root, d, dir)
	if err != nil {
		return err
	}
	job.Log = log
	return job.Sync()
}

// NewJob returns the Job of a native deployment whose state directories are in dir.
func NewJob(root *sysroot.Root, d *sysroot.Deployment, dir string) (*Job, error) {
	image := layerfs.Image(root, d)
	contents, err := layers.ReadContents(image.ReadFile)
	if err != nil {
		return nil, err
	}
	return &Job{
		Image: image, Contents: contents, Deployment: fmt.Sprintf("%d %s", d.Number, d.Digest),
		Host: layerfs.Host(root, d), Dest: safefs.Dir(dir), Early: root.StatePath("/"),
	}, nil
}
