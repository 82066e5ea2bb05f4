// Package etcmerge carries a host's own changes to /etc from one deployment to the next.
package etcmerge

import (
	"errors"
	"os"

	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// abandonedSuffix marks the /etc of a failed boot that a later merge replaced.
const abandonedSuffix = ".abandoned"

// Merge gives d its writable /etc, from that of the deployment that was booted
// last. It writes nothing when d is that deployment, or one to roll back to.
// The result is built beside its place, so a crash leaves all of it or none.
func Merge(root *sysroot.Root, d *sysroot.Deployment, log *notice.Log) error {
	upper := layerfs.Upper(root, d)
	_, err := os.Lstat(upper)
	if tree.IgnoreMissing(err) != nil {
		return err
	}
	exists := err == nil
	if healthy, err := root.Healthy(d.Number); exists && (healthy || err != nil) {
		return err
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
