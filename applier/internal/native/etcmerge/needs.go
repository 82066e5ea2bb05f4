package etcmerge

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hostlayer/hostlayer/applier/internal/backup"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/longpath"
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
	err = longpath.Walk(upper, func(name string, info fs.FileInfo) {
		if info.Mode().IsRegular() && name != inUpper(upper, machineID) {
			depth = max(depth, strings.Count(name[len(upper):], "/"))
		}
		switch stat, _ := info.Sys().(*syscall.Stat_t); {
		case info.Mode().Type() == fs.ModeSymlink && info.Size() < inlineSymlink:
			need.Inodes++
		case info.IsDir():
			need = need.Plus(host.FileNeeds(max(1, info.Size())))
		case info.Mode().IsRegular() && info.Size() > host.Block:
			// A copy keeps the holes.
			need = need.Plus(host.FileNeeds(min(info.Size(), stat.Blocks*512)))
		default:
			need = need.Plus(host.FileNeeds(info.Size()))
		}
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
	return need.Plus(host.BlockNeeds(parents)), err
}

// Preview is what Merge would do about accounts, were the next deployment activated now.
type Preview struct {
	// Needs is what it takes besides the figure of the function Needs: the layer
	// of re-owned paths, and the ledger of IDs.
	Needs    layers.Usage
	Clashes  []passwd.Clash
	Warnings []string
}

// PreviewAccounts takes a deployment whose layers are in the store. It may write their indexes, and nothing else.
func PreviewAccounts(root *sysroot.Root, booted, d *sysroot.Deployment) (Preview, error) {
	m, err := plan(root, booted, d, nil)
	if err != nil {
		return Preview{}, err
	}
	return Preview{Needs: m.owners.Needs().Plus(ledgerNeeds(root, m.ledger)), Clashes: m.accounts.Clashes, Warnings: m.accounts.Warnings}, nil
}

func ledgerNeeds(root *sysroot.Root, ledger *passwd.Ledger) (need layers.Usage) {
	if !isRecorded(root, ledger) {
		need = host.FileNeeds(int64(len(ledger.Bytes())))
		for dir := filepath.Dir(passwd.LedgerPath); dir != "/var"; dir = filepath.Dir(dir) {
			if _, err := os.Lstat(root.StatePath(dir)); err != nil {
				need = need.Plus(host.FileNeeds(host.Block))
			}
		}
	}
	return need
}

// LikelyNeeds stands in for Preview.Needs before the pull. The host's IDs need
// recording, and an image on the same base needs the re-owned paths that d has.
func LikelyNeeds(root *sysroot.Root, d *sysroot.Deployment, sameBase bool) (need layers.Usage) {
	if ledger := readLedger(root, nil); ledger.Enter(layerfs.Host(root, d), nil) == nil {
		need = ledgerNeeds(root, ledger)
	}
	if sameBase {
		_ = filepath.Walk(root.Path(d.OwnLayer(OwnersLayer).Dir), func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				need = need.Plus(host.FileNeeds(max(1, info.Size())))
			}
			return err
		})
	}
	return need
}

// AccountNeeds is what Merge takes besides, where the next image has other accounts than d.
func AccountNeeds(root *sysroot.Root, d *sysroot.Deployment) (need layers.Usage) {
	view := layerfs.Host(root, d)
	for _, name := range slices.Concat(accounts.Paths(), accounts.RangePaths()) {
		if node, err := view.Lstat(name); err == nil || slices.Contains(accounts.Paths(), name) {
			need = need.Plus(host.FileNeeds(node.Size + host.Block))
		}
	}
	return need
}
