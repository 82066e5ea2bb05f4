// Package tool drives bootc and rpm-ostree, and reads what they report into one
// form. It decides nothing about an update.
package tool

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
)

// Tool changes a host's deployments.
type Tool interface {
	Name() string
	// CheckVersion returns an error for a release that is too old to stage an image.
	CheckVersion() error
	State(context.Context) (*State, error)
	// Stage pulls ref and makes it the next deployment, in place of any pending one.
	Stage(ctx context.Context, s *State, ref Reference) error
	// SetArguments makes the staged deployment's kernel arguments follow its image.
	SetArguments(ctx context.Context, booted, staged []string) error
	// Unstage drops the staged deployment.
	Unstage(context.Context) error
	// Swap is the tool's rollback, which toggles. Stay takes a queued one back.
	Swap(context.Context) error
	// Clean removes what no deployment needs, and drop if it is not nil.
	Clean(ctx context.Context, drop *Deployment) error
}

// State is a host's deployments.
type State struct {
	Booted, Staged, Rollback *Deployment
	// Others holds the further deployments, such as pinned ones, where the tool lists them.
	Others []*Deployment
	// RollbackQueued is true if Rollback precedes Booted in the boot order.
	RollbackQueued bool
	// Driver names another program that rpm-ostree expects updates from.
	Driver string
}

// Deployment is a checkout of an image or of a plain ostree commit.
type Deployment struct {
	// index is its place in the boot order, which only rpm-ostree tells.
	index int
	// Ref has no Transport, and Digest is empty, for a plain commit.
	Ref    Reference
	Digest string

	Stateroot, Checksum string
	Serial              int
	// Locked marks a staged deployment that a reboot discards.
	Locked, Pinned bool
	// incompatible marks one that rpm-ostree has changed in a way that bootc cannot keep.
	incompatible bool
}

const deployDir = "/sysroot/ostree/deploy"

// Dir returns the checkout's path on a running host.
func (d *Deployment) Dir() string {
	return path.Join(deployDir, d.Stateroot, "deploy", d.Checksum+"."+strconv.Itoa(d.Serial))
}

// Pending returns the deployment that the next boot starts in place of the booted one, or nil.
func (s *State) Pending() *Deployment {
	switch {
	case s.Staged != nil && !s.Staged.Locked:
		return s.Staged
	case s.RollbackQueued:
		return s.Rollback
	}
	return nil
}

// All returns every deployment.
func (s *State) All() []*Deployment {
	return slices.DeleteFunc(append([]*Deployment{s.Staged, s.Booted, s.Rollback}, s.Others...), func(d *Deployment) bool { return d == nil })
}

// Pin goes to ostree, since neither tool has such a command.
func Pin(ctx context.Context, run Runner, d *Deployment, pinned bool) error {
	index, err := indexOf(ctx, run, d)
	if err != nil {
		return err
	}
	if pinned {
		return run.do(ctx, "ostree", "admin", "pin", index)
	}
	return run.do(ctx, "ostree", "admin", "pin", "--unpin", index)
}

// indexOf returns d's place in the boot order, by which ostree's commands know it.
func indexOf(ctx context.Context, run Runner, d *Deployment) (string, error) {
	list, err := run.ask(ctx, "ostree", "admin", "status")
	index := indexIn(string(list), d)
	if err == nil && index < 0 {
		err = fmt.Errorf("`ostree admin status` does not list the deployment %s.%d", d.Checksum, d.Serial)
	}
	return strconv.Itoa(index), err
}

// Find returns the tool that can update the host, and what it reports. That is bootc,
// unless it is absent, too old, or cannot keep what the booted or staged deployment has.
func Find(ctx context.Context, run Runner) (Tool, *State, error) {
	var found Tool
	var s *State
	var err error
	hasOther, fits := run.Has("rpm-ostree"), false
	if run.Has("bootc") {
		if b := (bootc{run, run.version(ctx, "bootc")}); b.CheckVersion() == nil || !hasOther {
			if s, err = b.State(ctx); err != nil {
				return nil, nil, err
			}
			found, fits = b, s.Booted != nil && s.Booted.Digest != "" && b.keeps(s.Booted) && b.keeps(s.Staged)
		}
	}
	switch {
	case fits:
	case hasOther:
		found = rpmOstree{run, run.version(ctx, "rpm-ostree")}
		if s, err = found.State(ctx); err != nil {
			return nil, nil, err
		}
	case s == nil:
		return nil, nil, errors.New("ostree booted this host, but it has neither /usr/bin/bootc nor /usr/bin/rpm-ostree: use a base that has one of them")
	case s.Booted != nil && s.Booted.incompatible || s.Staged != nil && s.Staged.incompatible:
		return nil, nil, errors.New("bootc calls a deployment of this host incompatible, and there is no /usr/bin/rpm-ostree to update it with: see `bootc status`")
	}
	if s.Booted == nil {
		return nil, nil, fmt.Errorf("%s reports no booted deployment: run the command on the host, outside any container", found.Name())
	}
	return found, s, nil
}

// maxSwaps is more deployments than a boot partition holds.
const maxSwaps = 16

// Stay takes back all that would start in place of the booted deployment.
func Stay(ctx context.Context, t Tool, s *State) error {
	if s.Staged != nil {
		if err := t.Unstage(ctx); err != nil {
			return err
		}
	}
	// rpm-ostree puts each deployment behind the booted one first, such as a pinned one, before it returns to that.
	for swaps := 0; s.RollbackQueued; swaps++ {
		if swaps == maxSwaps {
			return fmt.Errorf("%s does not put the booted deployment first again: see `%[1]s status` before any reboot", t.Name())
		}
		err := t.Swap(ctx)
		if err == nil {
			s, err = t.State(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
