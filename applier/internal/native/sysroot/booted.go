package sysroot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/durable"
)

const healthyFile = "healthy"

// Booted returns the deployment that was activated last, or nil before the first boot.
func (r *Root) Booted() (*Deployment, error) {
	target, err := os.Readlink(r.Path("booted"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	n, err := strconv.Atoi(target)
	if err != nil {
		return nil, fmt.Errorf("%s names no deployment: remove it and boot again", r.Path("booted"))
	}
	return r.Deployment(n)
}

// SetBooted records an activation, atomically. A short symlink takes no data
// block, so this works on a full disk.
func (r *Root) SetBooted(n int) error {
	link, target := r.Path("booted"), strconv.Itoa(n)
	if current, _ := os.Readlink(link); current == target {
		return nil
	}
	_ = os.Remove(link + durable.TempSuffix)
	if err := os.Symlink(target, link+durable.TempSuffix); err != nil {
		return err
	}
	return durable.Rename(link+durable.TempSuffix, link)
}

// Healthy reports whether deployment n ever passed its health check.
func (r *Root) Healthy(n int) (bool, error) { return host.Exists(r.DeploymentPath(n, healthyFile)) }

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
	return durable.WriteFile(r.DeploymentPath(n, healthyFile), nil, 0o600)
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
