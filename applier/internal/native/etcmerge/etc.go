// Package etcmerge carries a host's own changes to /etc from one deployment to the next.
package etcmerge

import (
	"errors"
	"os"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/notice"
)

// abandonedSuffix marks the /etc of a failed boot that a later merge replaced.
const abandonedSuffix = ".abandoned"

// Merge gives d its writable /etc, from that of the deployment that was booted
// last, and the layer that shows its paths with the host's IDs, which it adds to
// d.Layers. It changes neither when d is that deployment, or one to roll back to.
// The rename of /etc comes last, so a crash leaves all of it or work to repeat.
func Merge(root *sysroot.Root, d *sysroot.Deployment, log *notice.Log) error {
	upper := layerfs.Upper(root, d)
	exists, err := host.Exists(upper)
	if err != nil {
		return err
	}
	healthy, err := root.Healthy(d.Number)
	if exists && err != nil {
		return err
	}
	booted, err := root.Booted()
	if err != nil && !exists {
		return err
	}
	// If an older deployment ran since d's merge, d failed or was cut off, and
	// the host's /etc has moved on without it.
	if exists && (healthy || booted == nil || booted.Number >= d.Number) {
		holdIDs(root, d, log)
		markLeft(root, booted, d, log)
		return nil
	}
	m, err := plan(root, booted, d, log)
	if err != nil {
		return err
	}
	if exists {
		log.Infof("deployment %d never became healthy, so its /etc is merged again; the earlier one is kept in %s", d.Number, upper+abandonedSuffix)
		if err = os.RemoveAll(upper + abandonedSuffix); err == nil {
			err = durable.Rename(upper, upper+abandonedSuffix)
		}
		if err != nil {
			return err
		}
	}
	if err := m.writeAll(); err != nil {
		// The fallback needs the room.
		return errors.Join(err, os.RemoveAll(m.upper), removeOwners(root, d))
	}
	return durable.Rename(m.upper, upper)
}

// writeAll leaves all on the disk, with the new /etc beside its place.
func (m *merge) writeAll() error {
	if err := errors.Join(os.RemoveAll(m.upper), removeOwners(m.root, m.d)); err != nil {
		return err
	}
	if err := m.build(); err != nil {
		return err
	}
	if !m.owners.Empty() {
		if err := addOwners(m.root, m.d, m.owners); err != nil {
			return err
		}
	}
	if err := durable.SyncFS(m.upper); err != nil {
		return err
	}
	if err := writeLedger(m.root, m.ledger); errors.Is(err, safefs.ErrBlocked) {
		m.log.Warnf("%v", err)
	} else if err != nil {
		return err
	}
	if m.owners.Empty() {
		return nil
	}
	return m.root.WriteDeployment(m.d)
}
