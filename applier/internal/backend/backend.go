// Package backend is the contract between the update engine and a kind of host:
// the facts that a backend reports, the primitives that it offers, and the JSON
// types in which both speak. A backend decides nothing.
package backend

import (
	"context"
	"errors"
	"fmt"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/firstboot"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// Backend is a native or an ostree host. Each method works from what is on disk,
// so one that was cut off finishes when it is repeated. The caller holds the
// lock around every method that writes.
type Backend interface {
	// Paths says where the host is.
	Paths() *host.Root
	// Lock waits for the host's lock, which ends with its process.
	Lock(context.Context) (unlock func(), err error)
	// State only reads.
	State(context.Context) (*State, error)
	// Files returns the tree that the booted system sees, which is empty before the first boot.
	Files() (tree.FS, error)

	// Open resolves a reference, and makes each check of the image that needs no layer.
	Open(context.Context, Request) (*Candidate, error)
	// Stage makes a new deployment the next to boot, or fails its space check with a
	// *SpaceError. In a dry run it only reads, and returns the plan.
	Stage(context.Context, *Candidate) (*Result, error)
	// Keep completes what a Stage of the same image, ours or another program's, may have left undone.
	Keep(context.Context, *Candidate) error
	// Rename records the name under which deployment d's image was asked for last.
	Rename(ctx context.Context, d *Slot, as *Candidate) error
	// Unstage makes the booted deployment the next to boot, and clears State.Failed.
	// It keeps the layers of spare, which may be nil.
	Unstage(ctx context.Context, spare *Candidate) error
	// QueueRollback makes a Reachable deployment the next to boot, in place of
	// any update. It returns the local changes in /etc that this leaves behind.
	QueueRollback(ctx context.Context, to *Slot) (leftBehind []string, err error)
	// Pin keeps a deployment from every collection, or ends that.
	Pin(ctx context.Context, d *Slot, pinned bool) error
	// GC removes what no deployment needs, and on request the rollback deployment.
	GC(ctx context.Context, dropRollback bool) (*Collected, error)

	// Boot describes the running system for its health check. It needs neither the
	// boot partition nor the bus. An error is the cause of a failed check.
	Boot(context.Context) (Boot, error)
	// MarkGood records that the booted deployment works, and ends its trial.
	MarkGood(context.Context) error
	// MarkBad records why it does not. With fallBack it also makes the rollback
	// deployment the next to boot; a reboot is safe only if that returns nil.
	MarkBad(ctx context.Context, cause string, fallBack bool) error

	// Drift returns how the host differs from its booted image. It needs no boot partition.
	Drift() ([]drift.Finding, error)
	// LocalChanges returns all in which /etc differs from the booted image, sorted by path.
	LocalChanges() ([]LocalChange, error)
	// Restore puts the image's version back, and saves the local one.
	Restore(context.Context, []drift.Finding) error
	// Places tells a first boot where to read and write.
	Places(context.Context) (firstboot.Places, error)
}

// Boot is what a backend knows of the running system without its State.
type Boot struct {
	// Check has the digests and the changed units.
	Check health.Check
	// Deployment is nil where only State tells.
	Deployment *Deployment
	// OnTrial is the update that awaits its verdict, or nil.
	OnTrial *Deployment
	// ResetFallsBack is true if resets lead to another deployment in the end.
	ResetFallsBack bool
	// CountsTries is true if the loader falls back by itself after enough reboots.
	CountsTries bool
	// SaveCause, if set, records a failure without the lock.
	SaveCause func(cause string) error
}

// Downloader is a Backend that can pull an image now and stage it later.
type Downloader interface {
	// Download makes the checks of Stage, and keeps the layers in place of an earlier download's.
	Download(context.Context, *Candidate) (*Result, error)
	// OpenDownloaded returns that image with no registry, or nil where the signature policy has changed since.
	OpenDownloaded(context.Context, Request) (*Candidate, error)
}

// ArgumentStager is a Backend that keeps kernel arguments of the host's own.
type ArgumentStager interface {
	// Arguments returns the host's own kernel arguments at its next boot.
	Arguments() ([]string, error)
	// StageArguments stages d's image again, from the layers on the host, with other arguments.
	StageArguments(ctx context.Context, d *Slot, arguments []string) (*Result, error)
}

// Switcher is a Backend that can move to the staged deployment without a boot.
type Switcher interface {
	// Compare returns what the images and the mounts allow.
	Compare(context.Context) (*Difference, error)
	// CompareImage is Compare for an image that is not staged. It returns nil unless the host has all its layers.
	CompareImage(context.Context, *Candidate) (*Difference, error)
	// BeginSwitch mounts the staged deployment where no other process sees it.
	BeginSwitch(context.Context, *Difference) (Switch, error)
	// PrepareSoftReboot has the next soft reboot start deployment d.
	PrepareSoftReboot(d *Deployment) (undo func(), err error)
}

// Repairer is a Backend that keeps the host's layers, kernels and entries itself.
type Repairer interface {
	// Survey is State for a host that may be damaged. It adds the damage that shows
	// without reading layers, and what is left of the last CheckDeeply's.
	Survey(context.Context) (*State, error)
	// CheckDeeply reads every stored byte. It takes the lock only to confirm damage.
	CheckDeeply(context.Context) ([]Damage, error)
	// Repair makes again what it can. A Ref in the request is one more image to take layers from.
	// The result says what was done, also with an error.
	Repair(context.Context, Request) (*Repaired, error)
}

// ErrDamaged marks an error that a repair may fix.
var ErrDamaged = errors.New("the host is damaged")

// Difference is how the staged deployment differs from the booted one.
type Difference struct {
	*disruption.Changes
	// NoSoftReboot and NoSwitch say why this host cannot go that way, or are "".
	NoSoftReboot, NoSwitch string
	// Unmounted is true for an offline host that has no running system to switch.
	Unmounted bool
}

// Switch is a live switch in progress. It writes only what a boot of either
// deployment would, so after a crash either of them boots whole.
type Switch interface {
	// Forward shows the new deployment's files and makes it the booted one. Back undoes that.
	Forward() error
	Back() error
	// End follows the last change, once the running system is wholly one deployment.
	End() error
	Close()
}

// ErrNotBooted is returned by what needs a booted deployment.
var ErrNotBooted = errors.New("the host has not booted yet: boot it, or run `hostlayer-applier mount`")

// ManagedError refuses a command on a node that the Machine Config Operator is in charge of.
type ManagedError struct{ Command, Sign string }

func (e *ManagedError) Error() string {
	return fmt.Sprintf("%s is refused, since the Machine Config Operator is in charge of this node (%s exists)", e.Command, e.Sign)
}

// SpaceError is a failed space check, with what would help.
type SpaceError struct {
	error
	// GCFrees and RollbackFrees say what a collection would free, without and with
	// the rollback deployment. They are "" where that is not known.
	GCFrees, RollbackFrees string
	// HasRollback is true if there is a rollback deployment that may be removed.
	HasRollback bool
	// Pinned lists the deployments that only their pins keep, and PinsFree what they hold.
	Pinned   []int
	PinsFree string
	// OwnReserve describes a reserve that the backend's tools keep whatever is asked of them.
	OwnReserve string
}

// NoSpace returns the SpaceError for what a space check said.
func NoSpace(err error) *SpaceError { return &SpaceError{error: err} }

func (e *SpaceError) Unwrap() error { return e.error }
