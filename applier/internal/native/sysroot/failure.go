package sysroot

import (
	"os"
	"strings"

	"github.com/hostlayer/hostlayer/internal/durable"
)

const failureFile = "failure"

// Failure returns why deployment n failed to boot, or "" if nothing was recorded.
func (r *Root) Failure(n int) string {
	cause, _ := os.ReadFile(r.DeploymentPath(n, failureFile))
	return strings.TrimSpace(string(cause))
}

// SetFailure records why deployment n failed to boot, for `status` to show.
func (r *Root) SetFailure(n int, cause string) error {
	return durable.WriteFile(r.DeploymentPath(n, failureFile), []byte(cause+"\n"), 0o600)
}

// ClearFailure forgets the cause, once deployment n works after all.
func (r *Root) ClearFailure(n int) error { return durable.Remove(r.DeploymentPath(n, failureFile)) }
