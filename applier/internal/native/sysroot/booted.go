package sysroot

import (
	"cmp"

	"golang.org/x/sys/unix"

	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/tree"
)

const healthyFile = "healthy"

// Booted returns the deployment that was activated last, or nil before the first boot.
func (r *Root) Booted() (*Deployment, error) {
	n, _, err := r.BootedNumber()
	if n == 0 || err != nil {
		return nil, err
	}
	d, err := r.Deployment(n)
	if errors.Is(err, fs.ErrNotExist) {
		err = host.DamageAt(r.RecordPath(n), err)
	}
	return d, err
}

// BootedPath returns the link that names the booted deployment.
func (r *Root) BootedPath() string { return r.Path("booted") }

// BootedNumber returns 0 before the first boot. Where the link is lost or names
// no deployment, it goes by the link's copy, or else takes the newest healthy
// deployment: to take the host for a new one would drop all of its /etc.
func (r *Root) BootedNumber() (n int, lost bool, err error) {
	target, errLink := os.Readlink(r.BootedPath())
	if errors.Is(errLink, fs.ErrPermission) {
		return 0, false, errLink
	}
	n, _ = strconv.Atoi(target)
	if there, err := host.Exists(r.DeploymentPath(n)); there || err != nil {
		return n, false, err
	}
	healthy, err := r.LastHealthy(math.MaxInt)
	var newest int
	copied, _ := os.Readlink(r.BootedPath() + host.CopySuffix)
	_, errCopy := fmt.Sscanf(copied, bootedCopy, &n, &newest)
	if there, _ := host.Exists(r.DeploymentPath(n)); errCopy != nil || !there || healthy > newest {
		n = healthy
	}
	return n, n > 0 || !errors.Is(errLink, fs.ErrNotExist), err
}

// bootedCopy also has the newest deployment that may be healthy. An init that
// keeps no copy has run since, if a newer one is.
const bootedCopy = "%d-of-%d"

// keptLink, in the directory of a deployment that has run, is a booted link for a rollback on a full disk.
const keptLink = "booted"

// swapBooted exchanges the booted link for a kept one. A full XFS makes neither a new file nor a new name.
func (r *Root) swapBooted(target string) bool {
	numbers, _ := r.DeploymentNumbers()
	return slices.ContainsFunc(numbers, func(n int) bool {
		kept, _ := os.Readlink(r.DeploymentPath(n, keptLink))
		return kept == target && unix.Renameat2(unix.AT_FDCWD, r.DeploymentPath(n, keptLink), unix.AT_FDCWD, r.BootedPath(), unix.RENAME_EXCHANGE) == nil
	})
}

// SetBooted records an activation, atomically.
func (r *Root) SetBooted(n int) error {
	link, target := r.BootedPath(), strconv.Itoa(n)
	err := setLink(link, target)
	if errors.Is(err, syscall.ENOSPC) && r.swapBooted(target) {
		err = durable.SyncDir(r.Path())
	} else if kept, _ := os.Readlink(r.DeploymentPath(n, keptLink)); err == nil && kept != target {
		_ = os.Remove(r.DeploymentPath(n, keptLink))
		_ = os.Link(link, r.DeploymentPath(n, keptLink))
	}
	if err != nil {
		return err
	}
	// A boot does without the copy, but may not leave a wrong one.
	healthy, _ := r.LastHealthy(math.MaxInt)
	if copied := r.BootedPath() + host.CopySuffix; setLink(copied, fmt.Sprintf(bootedCopy, n, max(n, healthy))) != nil {
		_ = durable.Remove(copied)
	}
	return nil
}

// setLink is atomic. A short symlink takes no data block, so this works on a full disk.
func setLink(link, target string) error {
	// A write that was cut off may have been for another target.
	_ = os.Remove(link + durable.TempSuffix)
	if current, _ := os.Readlink(link); current == target {
		return nil
	}
	if err := os.Symlink(target, link+durable.TempSuffix); err != nil {
		return err
	}
	return durable.Rename(link+durable.TempSuffix, link)
}

// EntryNote is what the root remembers of a deployment's boot entry. It tells an
// entry that was lost from one that was never written, or that was removed on purpose.
type EntryNote struct {
	Version int
	Healthy bool
}

const (
	entryNoteLink   = "entry"
	entryNoteFormat = "%d-%t"
)

// EntryNote returns the note of deployment n, if it has one.
func (r *Root) EntryNote(n int) (note EntryNote, found bool) {
	target, _ := os.Readlink(r.DeploymentPath(n, entryNoteLink))
	_, err := fmt.Sscanf(target, entryNoteFormat, &note.Version, &note.Healthy)
	return note, err == nil
}

// SetEntryNote follows the entry that it describes.
func (r *Root) SetEntryNote(n int, note EntryNote) error {
	return setLink(r.DeploymentPath(n, entryNoteLink), fmt.Sprintf(entryNoteFormat, note.Version, note.Healthy))
}

// RemoveEntryNote precedes the removal of a deployment's last entry.
func (r *Root) RemoveEntryNote(n int) error {
	return durable.Remove(r.DeploymentPath(n, entryNoteLink))
}

// HealthyPath returns the mark of a deployment that has passed its health check.
func (r *Root) HealthyPath(n int) string { return r.DeploymentPath(n, healthyFile) }

// Healthy reports whether deployment n ever passed its health check.
func (r *Root) Healthy(n int) (bool, error) { return host.Exists(r.HealthyPath(n)) }

// LastHealthy returns the highest number below limit of a deployment that did, or 0.
func (r *Root) LastHealthy(limit int) (int, error) {
	numbers, err := r.DeploymentNumbers()
	for _, n := range slices.Backward(numbers) {
		if healthy, err := r.Healthy(n); n < limit && (healthy || err != nil) {
			return n, err
		}
	}
	return 0, err
}

// SetHealthy records that deployment n passed. It is safe to repeat.
func (r *Root) SetHealthy(n int) error {
	if healthy, err := r.Healthy(n); healthy || err != nil {
		return err
	}
	return durable.WriteFile(r.HealthyPath(n), nil, 0o600)
}

// Left reports whether the host went back from deployment n, so that its /etc was carried to no other.
func (r *Root) Left(n int) bool {
	info, err := os.Lstat(r.HealthyPath(n))
	return err == nil && info.Size() > 0
}

// SetLeft does nothing to a deployment that was never healthy. The record is
// the length of its mark of health, which can change on any full disk.
func (r *Root) SetLeft(n int, left bool) error {
	if r.Left(n) == left {
		return nil
	}
	err := os.Truncate(r.HealthyPath(n), map[bool]int64{true: 1}[left])
	return tree.IgnoreMissing(cmp.Or(err, durable.SyncDir(r.HealthyPath(n))))
}

const failureFile = "failure"

// Failure returns why deployment n failed to boot, or "" if nothing was recorded.
func (r *Root) Failure(n int) string {
	cause, err := os.ReadFile(r.DeploymentPath(n, failureFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "the record of its last failure cannot be read: " + err.Error()
	}
	return strings.TrimSpace(string(cause))
}

// SetFailure records why deployment n failed to boot, for `status` to show.
func (r *Root) SetFailure(n int, cause string) error {
	return durable.WriteFile(r.DeploymentPath(n, failureFile), []byte(cause+"\n"), 0o600)
}

// ClearFailure forgets the cause, once deployment n works after all.
func (r *Root) ClearFailure(n int) error { return durable.Remove(r.DeploymentPath(n, failureFile)) }
