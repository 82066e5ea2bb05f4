package health

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/kargs"
)

const (
	deadlineArgument = "hostlayer.health-deadline"
	// countPath is the EFI variable in which the loader names a counted entry.
	countPath = "sys/firmware/efi/efivars/LoaderBootCountPath-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
	// lockTime is how long a failed boot waits for a running apply.
	lockTime = time.Minute
)

// Boot is the health check of a running native host, with its consequences.
type Boot struct {
	Host *native.Host
	// Top is the running root directory.
	Top string
	// Check gives Systemd, and may give times. Run fills in the rest.
	Check  Check
	Record func(systemd.Event)
	Reboot func(context.Context) error
}

// Run checks the booted deployment, and blesses it or records the cause. It
// reboots only where the loader will then start another deployment.
func (b Boot) Run(ctx context.Context) (*backend.Deployment, error) {
	ended := b.Host.Root.RunPath(sysroot.HealthEndedFile)
	_ = os.Remove(ended)
	booted, err := b.Host.Root.Booted()
	if err != nil {
		return nil, err
	}
	if booted == nil {
		return nil, errors.New("the host records no booted deployment")
	}
	err = b.judge(ctx, booted)
	// Not deferred, since a panic must leave no mark.
	if err := errors.Join(os.MkdirAll(filepath.Dir(ended), 0o700), os.WriteFile(ended, nil, 0o600)); err != nil {
		b.Host.Log.Warnf("%v", err)
	}
	return &backend.Deployment{Number: booted.Number, Image: booted.Image, Digest: booted.Digest}, err
}

func (b Boot) judge(ctx context.Context, booted *sysroot.Deployment) error {
	record := func(kind systemd.Kind, message string) {
		b.Record(systemd.Event{Kind: kind, Message: message, Deployment: booted.Number, Image: booted.Image, Digest: booted.Digest})
	}
	check, cause := b.prepare(booted)
	if cause == nil {
		cause = check.Run(ctx)
	}
	if errors.Is(cause, ErrInterrupted) {
		return cause
	}
	if cause == nil {
		err := b.Host.Pass(ctx)
		if err == nil {
			record(systemd.Healthy, fmt.Sprintf("deployment %d is healthy", booted.Number))
			b.recordRollback()
			return nil
		}
		if ctx.Err() != nil || !b.spendsTry(booted) {
			return fmt.Errorf("deployment %d is healthy, but that cannot be recorded: %w", booted.Number, err)
		}
		// An update that has lost the boot partition could never be replaced.
		cause = fmt.Errorf("its boot entry cannot be kept: %w", err)
	}

	failure := fmt.Errorf("deployment %d failed its health check: %w", booted.Number, cause)
	record(systemd.Failed, failure.Error())
	limited, cancel := context.WithTimeout(ctx, lockTime)
	defer cancel()
	fallsBack, err := b.Host.Fail(limited, cause.Error())
	if err != nil {
		b.Host.Log.Warnf("cannot mark the boot entry bad: %v", err)
		fallsBack = b.spendsTry(booted)
	}
	if !fallsBack {
		b.recordRollback()
		return fmt.Errorf("%w\nthe host stays up, since this is no trial boot with a deployment to fall back to", failure)
	}
	b.Host.Log.Infof("%v; rebooting to fall back", failure)
	return errors.Join(failure, b.Reboot(ctx))
}

func (b Boot) recordRollback() {
	if status, err := b.Host.Status(); err == nil && status.Failed != nil {
		failed := status.Failed
		message := fmt.Sprintf("deployment %d was rolled back: %s", failed.Number, failed.Cause)
		b.Record(systemd.Event{Kind: systemd.RolledBack, Message: message, Deployment: failed.Number, Image: failed.Image, Digest: failed.Digest})
	}
}

// prepare reads the root filesystem alone, since the boot partition may not be mounted yet.
func (b Boot) prepare(booted *sysroot.Deployment) (Check, error) {
	root, check := b.Host.Root, b.Check
	check.Running, check.Programs, check.Log = booted.Digest, filepath.Join(b.Top, ProgramDir), b.Host.Log
	args, err := sysroot.CommandLine(b.Top)
	if err != nil {
		return check, err
	}
	check.ReadDeadline(args)
	if check.Wanted, err = wanted(root, args); err != nil {
		return check, err
	}
	image := layerfs.Image(root, booted)
	if previous := predecessor(root, booted); previous != nil {
		check.Changes, err = Changed(layerfs.Image(root, previous), image)
	} else if !root.Healthy(booted.Number) {
		check.Changes, err = Configured(image)
	}
	return check, err
}

func wanted(root *sysroot.Root, args []string) (string, error) {
	if digest, err := os.ReadFile(root.RunPath(sysroot.ExpectedFile)); err == nil {
		return strings.TrimSpace(string(digest)), nil
	}
	first, _ := kargs.Lookup(args, "init")
	number, _ := strconv.Atoi(path.Base(path.Dir(first)))
	d, err := root.Deployment(number)
	if err != nil {
		return "", fmt.Errorf("read the deployment of init=%s: %w", first, err)
	}
	return d.Digest, nil
}

// ReadDeadline takes the deadline from the kernel's arguments, if they set one.
func (c *Check) ReadDeadline(args []string) {
	if text, given := kargs.Lookup(args, deadlineArgument); given {
		if seconds, err := strconv.ParseUint(text, 10, 31); err == nil && seconds > 0 {
			c.Deadline = time.Duration(seconds) * time.Second
		} else {
			c.Log.Warnf("%s=%s is ignored: give a number of seconds above 0", deadlineArgument, text)
		}
	}
}

// predecessor returns the newest healthy deployment that is older than d, or nil.
func predecessor(root *sysroot.Root, d *sysroot.Deployment) (previous *sysroot.Deployment) {
	numbers, _ := root.DeploymentNumbers()
	for _, n := range numbers {
		if older, err := root.Deployment(n); err == nil && n < d.Number && root.Healthy(n) {
			previous = older
		}
	}
	return previous
}

var triesDone = regexp.MustCompile(`\+\d+-(\d+)\.conf$`)

// spendsTry reports, without the boot partition, whether reboots lead to a
// fallback: the loader is counting this deployment's tries, and has not overrun them.
func (b Boot) spendsTry(booted *sysroot.Deployment) bool {
	variable, _ := os.ReadFile(filepath.Join(b.Top, countPath))
	// The name is ASCII in UTF-16.
	match := triesDone.FindStringSubmatch(strings.ReplaceAll(string(variable), "\x00", ""))
	if match == nil || b.Host.Root.Healthy(booted.Number) || predecessor(b.Host.Root, booted) == nil {
		return false
	}
	done, err := strconv.Atoi(match[1])
	return err == nil && done <= bootloader.Tries
}
