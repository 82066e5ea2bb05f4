package sysroot

import (
	"errors"
	"os"
	"strconv"

	"github.com/hostlayer/hostlayer/applier/internal/host"
)

// Names in /run, which end with the kernel that they describe.
const (
	// ExpectedFile holds the digest that a switch without a reboot led to. It
	// outranks the kernel command line, which then names an older deployment.
	ExpectedFile = "hostlayer/expected-digest"
	// NextRootFile names the deployment that the coming soft reboot starts.
	NextRootFile = "hostlayer/next-root.json"
	// SwitchingFile exists from the first change of a live switch to its last.
	SwitchingFile = "hostlayer/switching"
	inUseDir      = "hostlayer/in-use"
)

// NextRoot is the content of NextRootFile.
type NextRoot struct {
	Format int    `json:"format"`
	Number int    `json:"number"`
	Digest string `json:"digest"`
}

// Expect records that d runs, whatever the kernel command line says.
func (r *Root) Expect(d *Deployment) error { return r.WriteRun(ExpectedFile, d.Digest+"\n") }

// MarkInUse keeps deployment n's files for as long as this userspace runs.
// After a live switch, mounts and open files still lead to them.
func (r *Root) MarkInUse(n int) error { return r.WriteRun(inUseDir+"/"+strconv.Itoa(n), "") }

// InUse lists the deployments that MarkInUse was called for.
func (r *Root) InUse() ([]int, error) { return numbersIn(r.RunPath(inUseDir)) }

// ForgetUserspace drops all of the above, for a /run that outlasts its userspace.
func (r *Root) ForgetUserspace() error {
	var errs []error
	for _, name := range []string{ExpectedFile, NextRootFile, SwitchingFile, host.HealthEndedFile, inUseDir} {
		errs = append(errs, os.RemoveAll(r.RunPath(name)))
	}
	return errors.Join(errs...)
}
