package sysroot

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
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
	// HealthEndedFile tells hostlayer-health-lost.service that the check did not crash.
	HealthEndedFile = "hostlayer/health-ended"
	inUseDir        = "hostlayer/in-use"
)

// NextRoot is the content of NextRootFile.
type NextRoot struct {
	Format int    `json:"format"`
	Number int    `json:"number"`
	Digest string `json:"digest"`
}

// RunPath returns a path in the host's /run.
func (r *Root) RunPath(name string) string { return filepath.Join(r.Run, name) }

// WriteRun writes a file in /run, for root alone.
func (r *Root) WriteRun(name, text string) error {
	if err := os.MkdirAll(filepath.Dir(r.RunPath(name)), 0o700); err != nil {
		return err
	}
	return os.WriteFile(r.RunPath(name), []byte(text), 0o600)
}

// Expect records that d runs, whatever the kernel command line says.
func (r *Root) Expect(d *Deployment) error { return r.WriteRun(ExpectedFile, d.Digest+"\n") }

// MarkInUse keeps deployment n's files for as long as this userspace runs.
// After a live switch, mounts and open files still lead to them.
func (r *Root) MarkInUse(n int) error { return r.WriteRun(inUseDir+"/"+strconv.Itoa(n), "") }

// InUse lists the deployments that MarkInUse was called for.
func (r *Root) InUse() (numbers []int) {
	entries, _ := os.ReadDir(r.RunPath(inUseDir))
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// ForgetUserspace drops all of the above, for a /run that outlasts its userspace.
func (r *Root) ForgetUserspace() error {
	var errs []error
	for _, name := range []string{ExpectedFile, NextRootFile, SwitchingFile, HealthEndedFile, inUseDir} {
		errs = append(errs, os.RemoveAll(r.RunPath(name)))
	}
	return errors.Join(errs...)
}
