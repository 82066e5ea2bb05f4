// Package ostree is the backend of a bootc or rpm-ostree host. Those tools pull the
// image and write the boot entry. This package adds what they do not check or remember.
package ostree

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// runDir is in /run, and holds the lock and what lasts for one boot.
const runDir = "hostlayer"

// Host is a running host that ostree has booted. There is no offline form, since the tools have none.
type Host struct {
	Root host.Root
	Log  *notice.Log
}

// Running returns the host whose root is top, or nil unless ostree has booted it. It runs no program.
func Running(top string, log *notice.Log) *Host {
	root := host.Running(top)
	root.Records = filepath.Join(top, filepath.Dir(historyPath))
	if booted, err := host.Exists(root.RunPath("ostree-booted")); !booted && err == nil {
		return nil
	}
	return &Host{Root: root, Log: log}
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

func (h *Host) path(name string) string { return filepath.Join(h.Root.Top, name) }

// Paths implements backend.Backend.
func (h *Host) Paths() *host.Root { return &h.Root }

// Lock implements backend.Backend.
func (h *Host) Lock(ctx context.Context) (unlock func(), err error) {
	dir := h.Root.RunPath(runDir)
	if err = os.MkdirAll(dir, 0o700); err == nil {
		unlock, err = host.Lock(ctx, dir, h.Log)
	}
	return unlock, host.AsRoot(err)
}

// Files implements backend.Backend.
func (h *Host) Files() (tree.FS, error) { return safefs.Dir(h.Root.Top), nil }

// state is what the tool reports, joined with what only we remember.
type state struct {
	*tool.State
	tool tool.Tool
	*history
	// bootID is the running kernel's.
	bootID string
}

func (h *Host) load(ctx context.Context) (*state, error) {
	past, err := h.readHistory()
	if err != nil {
		return nil, err
	}
	s := &state{history: past}
	if s.bootID, err = h.bootID(); err != nil {
		return nil, err
	}
	if s.tool, s.State, err = tool.Find(ctx, tool.Runner{Top: h.Root.Top, Log: h.Log}); err != nil {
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

// change runs do on the state as it is now.
func (h *Host) change(ctx context.Context, do func(*state) error) error {
	s, err := h.load(ctx)
	if err != nil {
		return err
	}
	return do(s)
}

// State implements backend.Backend.
func (h *Host) State(ctx context.Context) (*backend.State, error) {
	s, err := h.load(ctx)
	if err != nil {
		return nil, err
	}
	pending, u := s.Pending(), s.Update
	state := &backend.State{
		Booted: s.describe(s.Booted), Staged: s.describe(pending), Rollback: s.describe(s.Rollback),
		RollbackQueued: pending != nil && pending == s.Rollback, Superseded: u != nil && !u.Begun, Trial: h.onTrial(s),
		Outdated: s.tool.CheckVersion(),
		// What such a host was told at its installation is out of date.
		Updated: adopts(adopt.Image(h.Root.Top)) && (s.imageOf(s.Booted).Number > 0 || cmp.Or(s.Arrival, h.arrival()) == updated),
	}
	for _, d := range s.All() {
		slot := s.describe(d)
		slot.Reachable = d == s.fallback()
		state.Deployments = append(state.Deployments, slot)
	}
	if adopt.UnderMCO(h.Root.Top) {
		state.MCO = adopt.CurrentConfig
	}
	switch {
	case pending == nil && s.renewing():
		state.Staged = s.describe(s.Booted)
	case pending != nil && pending == s.Staged:
		state.Staged.CutOff = u != nil && u.Begun
		// Someone else's staging may have dropped the enforcement of signatures.
		state.Staged.Unfit = pending.Ref.Signature != s.signature() || s.holds(s.Booted, state.Staged.Digest)
	}
	if s.Rollback != nil && s.fallback() == nil {
		state.Rollback.Cause = cmp.Or(state.Rollback.Failure, "the cause is not known")
	}
	for _, known := range s.Images {
		if known.Refused {
			state.Banned = append(state.Banned, *known.failure())
		}
	}
	if failed := s.find(s.Failed); failed != nil && !s.holds(s.Booted, s.Failed) {
		state.Failed = failed.failure()
	}
	if state.Trial && u.Begun {
		if missing, _ := h.missingArguments(); missing != "" {
			state.Defect = "its staging was cut off before it had the kernel arguments " + missing
		}
	}
	return state, nil
}
