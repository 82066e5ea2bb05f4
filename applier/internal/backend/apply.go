package backend

import (
	"errors"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
)

// ErrFailedBefore is why an image is refused that the host has fallen back from.
var ErrFailedBefore = errors.New("failed to boot on this host before")

// Request names an image and how to get it.
type Request struct {
	Ref      registry.Ref
	Registry registry.Options
	// ExpectDigest, if set, must be the digest of the image or of its index.
	ExpectDigest digest.Digest
	// MinFree replaces the default reserve of the space check.
	MinFree *int64
	// DryRun checks all that needs no layer, and writes nothing.
	DryRun bool
}

// ApplyOptions are the choices of an update.
type ApplyOptions struct {
	Request
	// Force passes over drift and an earlier failure, and stages even the booted digest.
	Force bool
	// NoBootloader insists on a host that was installed so.
	NoBootloader bool
}

// Outcome says what a command did, or in a dry run would do.
type Outcome string

// The outcomes.
const (
	// Staged means that a deployment starts at the next boot.
	Staged Outcome = "staged"
	// Unstaged means that the booted deployment starts again, in place of a staged one.
	Unstaged Outcome = "unstaged"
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
	// Missing counts the layers that are not on the host, and Download their stored bytes.
	Missing  int   `json:"missing"`
	Download int64 `json:"download"`
	// Estimated is true for an image that does not declare its sizes.
	Estimated bool       `json:"estimated"`
	Space     space.Plan `json:"space"`
}
