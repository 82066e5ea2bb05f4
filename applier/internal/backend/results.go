package backend

import (
	"fmt"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/layers"
)

// Outcome says what a command did, or in a dry run would do.
type Outcome string

// The outcomes.
const (
	// Staged means that a deployment starts at the next boot.
	Staged Outcome = "staged"
	// Unstaged means that the booted deployment starts again, in place of a staged one.
	Unstaged Outcome = "unstaged"
	// Downloaded means that the layers are on the host, and the next boot is as it was.
	Downloaded Outcome = "downloaded"
	// Unchanged means that there was nothing to do.
	Unchanged Outcome = "unchanged"
)

// Result is the outcome of an install or an update.
type Result struct {
	Outcome Outcome `json:"outcome"`
	DryRun  bool    `json:"dryRun"`
	// Deployment is the one that starts at the next boot.
	Deployment
	// Plan is nil where no deployment is made.
	Plan *Plan `json:"plan"`
}

// Plan is what staging an image takes.
type Plan struct {
	Layers int `json:"layers"`
	// Missing counts the layers that are not on the host, and Download the stored bytes of them or of their deltas.
	Missing  int   `json:"missing"`
	Download int64 `json:"download"`
	// Saved is by how much deltas have lessened Download.
	Saved int64 `json:"saved"`
	// Estimated is true for an image that does not declare its sizes.
	Estimated bool       `json:"estimated"`
	Space     space.Plan `json:"space"`
	// OnBoot is the boot partition's share of Space.
	OnBoot layers.Usage `json:"-"`
}

// Saving is what a message says of deltas, after other text. plan may be nil.
func (plan *Plan) Saving() string {
	if plan == nil || plan.Saved == 0 {
		return ""
	}
	return fmt.Sprintf("; deltas save %s of %s", space.Format(plan.Saved), space.Format(plan.Saved+plan.Download))
}

// RollbackResult is what a rollback staged.
type RollbackResult struct {
	// Outcome is "staged", or "unchanged" where the rollback was staged already.
	Outcome Outcome `json:"outcome"`
	Deployment
	// LeftBehind lists the paths in /etc whose local changes the older deployment does not have.
	LeftBehind []string `json:"leftBehind"`
}

// Collected is what a garbage collection removed.
type Collected struct {
	// Deployments has their numbers.
	Deployments []int `json:"deployments"`
	Layers      int   `json:"layers"`
	Kernels     int   `json:"kernels"`
	// Freed counts the root filesystem and the boot partition together.
	Freed layers.Usage `json:"freed"`
}

// Verification is how a host differs from its booted image.
type Verification struct {
	// Findings is the drift that remains.
	Findings []drift.Finding `json:"findings"`
	// Restored is the drift that was repaired.
	Restored []drift.Finding `json:"restored"`
	// Damage is set by `verify --deep`.
	Damage []Damage `json:"damage,omitzero"`
	// Local is set by `verify --local`. It is what updates carry along, and no drift.
	Local []LocalChange `json:"local,omitzero"`
}

// LocalChange is a path in /etc that no config manages, and that is not as the image has it.
type LocalChange struct {
	Path   string          `json:"path"`
	Change disruption.Kind `json:"change"`
}

// Status is what `status` shows.
type Status struct {
	State Phase `json:"state"`
	// Reason is the gravest finding, and empty for a host that is Done.
	Reason Reason `json:"reason"`
	// Message has the other findings too.
	Message string      `json:"message"`
	Booted  *Deployment `json:"booted"`
	Staged  *Deployment `json:"staged"`
	// Rollback is the newest other deployment that was healthy.
	Rollback *Deployment `json:"rollback"`
	// Failed is the update that the host fell back from.
	Failed      *Deployment  `json:"failed"`
	Downloaded  *Download    `json:"downloaded"`
	Deployments []Listed     `json:"deployments"`
	LastUpgrade *LastUpgrade `json:"lastUpgrade"`
	// Timer is true where the settings that turn the upgrade timer on exist.
	Timer bool `json:"timer"`
	// CanDownload is true for a host that can pull an image now and stage it later.
	CanDownload bool `json:"canDownload"`
}

// Download is an image that waits for an apply.
type Download struct {
	Image  string `json:"image"`
	Digest string `json:"digest"`
}

// Listed is one of a host's deployments.
type Listed struct {
	Deployment
	Pinned bool `json:"pinned"`
}

// LastUpgrade is how the last upgrade that was no dry run ended.
type LastUpgrade struct {
	Time time.Time `json:"time"`
	// Outcome is that of the upgrade command, or "failed".
	Outcome string `json:"outcome"`
	Message string `json:"message"`
	// FailingSince is the time of the first of the failures in a row that end with this one.
	FailingSince time.Time `json:"failingSince,omitzero"`
}

// Phase sums up a host.
type Phase string

// The phases of a host.
const (
	Done     Phase = "Done"
	Working  Phase = "Working"
	Degraded Phase = "Degraded"
)

// Reason is a fixed word that says why a host is not Done.
type Reason string

// The reasons for a Phase.
const (
	// ReasonStaged means that a deployment waits for the next boot.
	ReasonStaged Reason = "Staged"
	// ReasonDrift means that a managed path or unit state differs from the booted image.
	ReasonDrift Reason = "Drift"
	// ReasonRolledBack means that an update failed to boot or failed its health check, and the host fell
	// back.
	ReasonRolledBack Reason = "RolledBack"
	// ReasonUnhealthy means that the booted deployment failed its last health check.
	ReasonUnhealthy Reason = "Unhealthy"
	// ReasonUnreadable means that the check for drift itself failed.
	ReasonUnreadable Reason = "Unreadable"
	// ReasonChecking means that the health check has no verdict yet.
	ReasonChecking Reason = "Checking"
	// ReasonCannotUpdate means that the applier cannot use its settings.
	ReasonCannotUpdate Reason = "CannotUpdate"
	// ReasonDamaged means that a file which the applier keeps is lost or has changed.
	ReasonDamaged Reason = "Damaged"
	// ReasonSwitching means that a live switch is under way.
	ReasonSwitching Reason = "Switching"
	// ReasonInterrupted means that a live switch was cut off, so the running system may be a mixture.
	ReasonInterrupted Reason = "Interrupted"
)

// Damage is a file that the applier keeps and that is not as it was written.
type Damage struct {
	Path    string `json:"path"`
	Problem string `json:"problem"`
	// Detail says why a repair failed, or what it leaves to be done.
	Detail string `json:"detail,omitempty"`
}

// Repaired is what a repair did and could not do. It is printed after a failure too.
type Repaired struct {
	Repaired   []Damage `json:"repaired"`
	Unrepaired []Damage `json:"unrepaired"`
	// Reboot is true if the running system may go on using something that was damaged.
	Reboot bool `json:"reboot"`
}
