package sysroot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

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
func (r *Root) Healthy(n int) bool {
	_, err := os.Lstat(r.DeploymentPath(n, healthyFile))
	return err == nil
}

// SetHealthy records that deployment n passed. It is safe to repeat.
func (r *Root) SetHealthy(n int) error {
	if r.Healthy(n) {
		return nil
	}
	return durable.WriteFile(r.DeploymentPath(n, healthyFile), nil, 0o600)
}
