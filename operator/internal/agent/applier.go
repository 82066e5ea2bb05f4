package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
)

// Host runs a host's own hostlayer-applier.
type Host interface {
	// Applier passes each argument as it is. An error means that there is no exit code.
	Applier(ctx context.Context, args ...string) (Output, error)
	// Checking and HasTimer tell what the status of the first release does not.
	Checking(context.Context) (bool, error)
	HasTimer(context.Context) (bool, error)
	// Reboots is false where a move that needs a boot waits for someone else to make it.
	Reboots() bool
}

// Output is how a program ended.
type Output struct {
	Code           int
	Stdout, Stderr []byte
}

const program = "hostlayer-applier"

// failure is a step that the host has refused or failed.
type failure struct{ reason, message string }

func (f *failure) Error() string { return f.message }

var errNoApplier = &failure{"NoApplier", "the host has no " + program + ": install it with a hostlayer image, or take the node out of the pool"}

const reasonRefused = "SignatureRefused"

// exitReasons names the applier's exit codes.
var exitReasons = map[int]string{2: "BadImage", 3: "Drift", 4: "NoSpace", 5: reasonRefused}

// run returns the JSON result of a command.
func run[T any](ctx context.Context, host Host, args ...string) (*T, error) {
	out, err := host.Applier(ctx, append([]string{"--json"}, args...)...)
	if err != nil {
		return nil, err
	}
	if out.Code != 0 {
		f := &failure{"ApplierFailed", fmt.Sprintf("%s %s exited with %d: %s", program, args[0], out.Code, out.Stderr)}
		if reason, ok := exitReasons[out.Code]; ok && args[0] != "status" {
			f.reason = reason
		}
		// Progress and warnings come before the error.
		if _, cause, found := strings.Cut(string(out.Stderr), program+": error: "); found {
			f.message = cause
		}
		return nil, f
	}
	result := new(T)
	if err := json.Unmarshal(out.Stdout, result); err != nil {
		return nil, fmt.Errorf("read the result of %s %s: %w", program, args[0], err)
	}
	return result, nil
}

// status is the part of `status --json` that the agent reads.
type status struct {
	State, Reason, Message           string
	Booted, Staged, Rollback, Failed *deployment
	Timer, CanDownload               bool
	// Deployments is nil for the first release.
	Deployments []deployment
}

func (s *status) firstRelease() bool { return s.Deployments == nil }

type deployment struct {
	Number                     int
	Digest, IndexDigest, Cause string
}

// applied is the result of `apply` and of `rollback`.
type applied struct {
	Digest string
	Way    *struct {
		Action          string
		Drain, Switched bool
	}
}

func (a *applied) live() bool {
	return a.Way != nil && !a.Way.Drain && (a.Way.Action == "live" || a.Way.Action == "none")
}

func readStatus(ctx context.Context, host Host) (*status, error) {
	s, err := run[status](ctx, host, "status")
	if err != nil || !s.firstRelease() {
		return s, err
	}
	// That release says Done before the verdict. So the status counts only if the check had ended before it.
	checking, err := host.Checking(ctx)
	if err == nil {
		s, err = run[status](ctx, host, "status")
	}
	if err != nil {
		return nil, err
	}
	if checking {
		s.State, s.Reason, s.Message = "Working", "Checking", "the health check of the booted deployment has no verdict yet"
	}
	s.Timer, err = host.HasTimer(ctx)
	return s, err
}

// Offline is the host in a directory. Its applier is the one on the PATH.
type Offline string

// Applier implements Host.
func (dir Offline) Applier(ctx context.Context, args ...string) (Output, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(program, append([]string{"--sysroot=" + string(dir)}, args...)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Start(); errors.Is(err, exec.ErrNotFound) {
		return Output{}, errNoApplier
	} else if err != nil {
		return Output{}, err
	}
	// As on a running host, the applier outlives an agent that is told to stop.
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-ctx.Done():
		return Output{}, ctx.Err()
	case err := <-ended:
		if !cmd.ProcessState.Exited() {
			return Output{}, fmt.Errorf("%s: %w", program, err)
		}
	}
	return Output{cmd.ProcessState.ExitCode(), stdout.Bytes(), stderr.Bytes()}, nil
}

// Checking implements Host. An offline host runs no unit.
func (Offline) Checking(context.Context) (bool, error) { return false, nil }

// HasTimer implements Host.
func (Offline) HasTimer(context.Context) (bool, error) { return false, nil }

// Reboots implements Host.
func (Offline) Reboots() bool { return false }
