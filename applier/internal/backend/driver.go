// Package backend is what the drivers of all kinds of host have in common: their
// requests and results, which are the applier's JSON, and the checks that come first.
package backend

import (
	"context"

	"github.com/hostlayer/hostlayer/layers"
)

// Driver is what every kind of host can do, with the same results and exit codes.
type Driver interface {
	Apply(context.Context, ApplyOptions) (*Result, error)
	Status() (*Status, error)
	Verify() (*Verification, error)
	Restore(context.Context) (*Verification, error)
	Rollback(context.Context) (*RollbackResult, error)
	GC(ctx context.Context, dropRollback bool) (*Collected, error)
}

// RollbackResult is what a rollback staged.
type RollbackResult struct {
	// Outcome is Staged, or Unchanged where the rollback was staged already.
	Outcome Outcome `json:"outcome"`
	Deployment
	// LeftBehind lists the paths in /etc whose local changes the older deployment does not have.
	LeftBehind []string `json:"leftBehind"`
}

// Collected is what a garbage collection removed.
type Collected struct {
	Deployments []int `json:"deployments"`
	Layers      int   `json:"layers"`
	Kernels     int   `json:"kernels"`
	// Freed counts the root filesystem and the boot partition together.
	Freed layers.Usage `json:"freed"`
}
