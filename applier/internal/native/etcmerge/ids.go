package etcmerge

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// HostIDs maps the IDs of d's image to the host's, once Merge has run for d. It
// is for the image's state directories, which layerfs.Image shows as they were
// built. Give it to a clone.Copier.
func HostIDs(root *sysroot.Root, d *sysroot.Deployment) (passwd.IDMap, error) {
	return passwd.MapIDs(layerfs.Image(root, d), layerfs.Host(root, d))
}

// readLedger starts a new one in place of a damaged one.
func readLedger(root *sysroot.Root, log *notice.Log) *passwd.Ledger {
	ledger, err := passwd.ReadLedger(layerfs.View(root.StatePath("/")))
	if err != nil {
		log.Warnf("%v; starting a new one, so the IDs of accounts that are gone may be given out again", err)
	}
	return ledger
}

// isRecorded reports whether the disk has all that ledger does.
func isRecorded(root *sysroot.Root, ledger *passwd.Ledger) bool {
	old, err := safefs.Dir(root.StatePath("/")).ReadFile(passwd.LedgerPath)
	return err == nil && bytes.Equal(old, ledger.Bytes()) || len(ledger.Given) == 0
}

// writeLedger writes only after a change, so that a full disk seldom matters.
func writeLedger(root *sysroot.Root, ledger *passwd.Ledger) error {
	state := safefs.Dir(root.StatePath("/"))
	if isRecorded(root, ledger) {
		state.Tidy(passwd.LedgerPath)
		return nil
	}
	err := backup.MakeHome(root.StatePath("/var"))
	if _, damage := passwd.ReadLedger(layerfs.View(string(state))); damage != nil {
		_, _ = backup.Keep(root.StatePath("/var"), passwd.LedgerPath, state)
	}
	if err == nil {
		err = state.Put(passwd.LedgerPath, safefs.Own(layers.TypeFile, 0o600), bytes.NewReader(ledger.Bytes()))
	}
	if err != nil {
		return fmt.Errorf("record the IDs that the host has given out: %w", err)
	}
	return nil
}

// enterLater enters the IDs of the deployments that the host has gone back from. Release 0.1 recorded none.
func enterLater(root *sysroot.Root, booted *sysroot.Deployment, system tree.FS, ledger *passwd.Ledger, log *notice.Log) {
	numbers, failure := root.DeploymentNumbers()
	for _, n := range numbers {
		if n <= booted.Number {
			continue
		}
		d, err := root.Deployment(n)
		if err != nil {
			continue
		}
		if ran, _ := host.Exists(layerfs.Upper(root, d)); ran {
			failure = cmp.Or(failure, ledger.Enter(system, layerfs.Host(root, d)))
		}
	}
	if failure != nil {
		log.Warnf("the IDs of an earlier deployment may be given out again: %v", failure)
	}
}

// holdIDs keeps the IDs of the accounts that a rollback or a fallback to d leaves behind. It may not stop either.
func holdIDs(root *sysroot.Root, d *sysroot.Deployment, log *notice.Log) {
	booted, _ := root.Booted()
	if booted == nil || booted.Number == d.Number {
		// Another deployment may have been cut off in its write.
		safefs.Dir(root.StatePath("/")).Tidy(passwd.LedgerPath)
		return
	}
	ledger := readLedger(root, log)
	err := ledger.Enter(layerfs.Host(root, d), layerfs.Host(root, booted))
	if err == nil {
		if held := ledger.Held(); len(held) > 0 {
			log.Infof("deployment %d lacks accounts that may have left files, so keep useradd and groupadd off the IDs %s", d.Number, strings.Join(held, ", "))
		}
		err = writeLedger(root, ledger)
	}
	if err != nil {
		log.Warnf("the IDs of deployment %d may be given out again: %v", booted.Number, err)
	}
}

// KeepSeededIDs is for a host whose first deployment is replaced before it ever
// boots. The state directories came from that image, so its IDs are given out.
func KeepSeededIDs(root *sysroot.Root, first *sysroot.Deployment) error {
	ledger := readLedger(root, nil)
	if len(ledger.Given) > 0 {
		return nil
	}
	if err := ledger.Enter(layerfs.Image(root, first), nil); err != nil {
		return err
	}
	return writeLedger(root, ledger)
}
