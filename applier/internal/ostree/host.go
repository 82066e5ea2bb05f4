// Package ostree moves a bootc or rpm-ostree host from one image to the next.
// Those tools pull the image and write the boot entry. This package adds the
// checks before that, and the verdict after the reboot.
package ostree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
)

// runDir is in /run, and holds the lock and what lasts for one boot.
const runDir = "hostlayer"

// Host is a running host that ostree has booted. There is no offline form, since the tools have none.
type Host struct {
	// Top is its root directory.
	Top  string
	Root *sysroot.Root
	Log  *notice.Log
}

// Running returns the host whose root is top, or nil unless ostree has booted it. It runs no program.
func Running(top string, log *notice.Log) *Host {
	root := &sysroot.Root{Dir: filepath.Join(top, "sysroot"), Boot: filepath.Join(top, "boot"), Run: filepath.Join(top, "run"), Live: true}
	if _, err := os.Lstat(filepath.Join(root.Run, "ostree-booted")); err != nil {
		return nil
	}
	return &Host{Top: top, Root: root, Log: log}
}

// IsSysroot reports whether dir is the physical root or a checkout of an ostree host.
func IsSysroot(dir string) bool {
	for _, sign := range []string{"ostree/repo", "sysroot/ostree/repo"} {
		if _, err := os.Lstat(filepath.Join(dir, sign)); err == nil {
			return true
		}
	}
	return false
}

func (h *Host) path(name string) string { return filepath.Join(h.Top, name) }

func (h *Host) lock(ctx context.Context) (unlock func(), err error) {
	dir := filepath.Join(h.Root.Run, runDir)
	if err = os.MkdirAll(dir, 0o700); err == nil {
		unlock, err = backend.Lock(ctx, dir, h.Log)
	}
	return unlock, asRoot(err)
}

func asRoot(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: run the command as root", err)
	}
	return err
}

// state is what the tool reports, joined with what only we remember.
type state struct {
	*tool.State
	tool tool.Tool
	*history
}

func (h *Host) load(ctx context.Context) (*state, error) {
	past, err := h.readHistory()
	if err != nil {
		return nil, err
	}
	s := &state{history: past}
	if s.tool, s.State, err = tool.Find(ctx, tool.Runner{Top: h.Top, Log: h.Log}); err != nil {
		return nil, err
	}
	h.observe(s)
	return s, nil
}

// refresh asks the tool again, after it has changed something.
func (s *state) refresh(ctx context.Context) error {
	now, err := s.tool.State(ctx)
	if err == nil && now.Booted == nil {
		err = fmt.Errorf("%s no longer reports a booted deployment", s.tool.Name())
	}
	if err == nil {
		s.State = now
	}
	return err
}

// change runs do under the lock, on the state as it is once the lock is held.
func (h *Host) change(ctx context.Context, do func(*state) error) error {
	unlock, err := h.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := h.load(ctx)
	if err != nil {
		return err
	}
	return do(s)
}

func (h *Host) refuseUnderMCO(command string) error {
	if !adopt.UnderMCO(h.Top) {
		return nil
	}
	return errdefs.Errorf(errdefs.BadInput, "%s is refused, since the Machine Config Operator is in charge of this node (%s exists): apply the MachineConfig from `hostlayer build --machineconfig-out` to the cluster", command, adopt.CurrentConfig)
}

func (h *Host) findDrift() ([]drift.Finding, error) {
	system, err := adopt.Open(h.Top, h.Log)
	if err != nil {
		return nil, err
	}
	return system.Check()
}

// Verify checks the host for drift. It writes nothing and runs no program.
func (h *Host) Verify() (*backend.Verification, error) {
	findings, err := h.findDrift()
	return &backend.Verification{Findings: append([]drift.Finding{}, findings...), Restored: []drift.Finding{}}, err
}

// Restore puts the image's version back wherever the host has drifted, and checks again.
func (h *Host) Restore(ctx context.Context) (*backend.Verification, error) {
	unlock, err := h.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	system, err := adopt.Open(h.Top, h.Log)
	if err != nil {
		return nil, err
	}
	return backend.Repair(h.Verify, func(findings []drift.Finding) error { return system.Restore(ctx, findings) })
}
