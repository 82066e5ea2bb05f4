package ostree

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/layers"
)

// Unstage implements backend.Backend.
func (h *Host) Unstage(ctx context.Context, _ *backend.Candidate) error {
	return h.change(ctx, func(s *state) error {
		// An update that has booted and awaits its verdict is not called off.
		calledOff := s.Update != nil && s.Update.Boot == s.bootID
		if err := tool.Stay(ctx, s.tool, s.State); err != nil || !calledOff && s.Failed == "" {
			return err
		}
		if s.Failed = ""; calledOff {
			s.Update = nil
		}
		h.saveIfPossible(s.history)
		return nil
	})
}

// QueueRollback implements backend.Backend. Unlike the tools' own rollback, it never toggles.
func (h *Host) QueueRollback(ctx context.Context, _ *backend.Slot) (left []string, err error) {
	err = h.change(ctx, func(s *state) error {
		left = h.leftBehind(s.Rollback)
		if err := s.queueRollback(ctx); err != nil {
			return err
		}
		// By its higher number, `upgrade` knows an image that the host has turned away from.
		if booted := s.remember(s.imageOf(s.Booted)); booted.Number == 0 {
			booted.Number = s.nextNumber()
		}
		// The way back is no trial.
		s.Update = nil
		h.saveIfPossible(s.history)
		return nil
	})
	return left, err
}

// Pin implements backend.Backend.
func (h *Host) Pin(ctx context.Context, slot *backend.Slot, pinned bool) error {
	return h.change(ctx, func(s *state) error {
		for _, d := range s.All() {
			if d != s.Staged && s.describe(d).Deployment == slot.Deployment {
				return tool.Pin(ctx, tool.Runner{Top: h.Root.Top, Log: h.Log}, d, pinned)
			}
		}
		return fmt.Errorf("%s no longer has deployment %d", s.tool.Name(), slot.Number)
	})
}

// onTrial reports whether the booted deployment is an update of ours that has had no verdict.
func (h *Host) onTrial(s *state) bool {
	u := s.Update
	return u != nil && !u.Renew && s.holds(s.Booted, u.To) && !adopt.UnderMCO(h.Root.Top)
}

// MarkGood implements backend.Backend.
func (h *Host) MarkGood(ctx context.Context) error {
	return h.change(ctx, func(s *state) error {
		booted := s.remember(s.imageOf(s.Booted))
		booted.Healthy, booted.Cause, booted.Refused = true, "", false
		if h.onTrial(s) {
			s.Update, s.Failed = nil, ""
		}
		if err := h.save(s.history); err != nil {
			return err
		}
		// After a choice in the loader's menu, the image that did not boot is still the default.
		if s.Pending() == s.Rollback && s.Rollback != nil && s.fallback() == nil && !adopt.UnderMCO(h.Root.Top) {
			return tool.Stay(ctx, s.tool, s.State)
		}
		return nil
	})
}

// MarkBad implements backend.Backend. A trial ends with its first verdict, so a loader that ignores the new order causes no loop.
func (h *Host) MarkBad(ctx context.Context, cause string, fallBack bool) error {
	return h.change(ctx, func(s *state) (err error) {
		booted := s.remember(s.imageOf(s.Booted))
		booted.Cause = cause
		// This comes first: were it cut off, the next boot would be a trial again.
		if fallBack {
			err = s.queueRollback(ctx)
		}
		if err == nil && h.onTrial(s) {
			booted.Refused, s.Update, s.Failed = !s.Update.Begun, nil, booted.Digest
		}
		h.saveIfPossible(s.history)
		return err
	})
}

func (s *state) queueRollback(ctx context.Context) error {
	if s.Staged != nil {
		if err := s.tool.Unstage(ctx); err != nil {
			return err
		}
	}
	if !s.RollbackQueued {
		if err := s.tool.Swap(ctx); err != nil {
			return err
		}
	}
	if err := s.refresh(ctx); err != nil || s.RollbackQueued {
		return err
	}
	return fmt.Errorf("%s reported success, and has queued no rollback: see `%[1]s status`", s.tool.Name())
}

// leftBehind lists the local changes in /etc that the older deployment does not have. No damage stops a rollback.
func (h *Host) leftBehind(older *tool.Deployment) (left []string) {
	changes, err := h.LocalChanges()
	if err != nil {
		h.Log.Warnf("not all local changes in /etc can be listed: %v", err)
	}
	for _, change := range changes {
		if same, _ := adopt.Alike(safefs.Dir(h.Root.Top), safefs.Dir(h.path(older.Dir())), change.Path); !same {
			left = append(left, change.Path)
		}
	}
	return left
}

// GC implements backend.Backend.
func (h *Host) GC(ctx context.Context, dropRollback bool) (*backend.Collected, error) {
	result := &backend.Collected{Deployments: []int{}}
	err := h.change(ctx, func(s *state) error {
		var drop *tool.Deployment
		if dropRollback && s.Rollback != nil {
			drop = s.Rollback
			result.Deployments = append(result.Deployments, s.imageOf(drop).Number)
		}
		before := h.takeStock()
		if err := s.tool.Clean(ctx, drop); err != nil {
			return err
		}
		after := h.takeStock()
		result.Layers, result.Kernels = max(0, before.layers-after.layers), max(0, before.kernels-after.kernels)
		result.Freed = layers.Usage{Bytes: max(0, after.free.Bytes-before.free.Bytes), Inodes: max(0, after.free.Inodes-before.free.Inodes)}
		return nil
	})
	return result, err
}

// stock is counted before and after a collection, since the tools do not say what they removed.
type stock struct {
	layers, kernels int
	free            layers.Usage
}

func (h *Host) takeStock() stock {
	top := safefs.Dir(h.Root.Top)
	refs, _ := top.List(layerRefs)
	kernels, _ := top.List("/boot/ostree")
	found := stock{layers: len(refs), kernels: len(kernels)}
	seen := map[unix.Fsid]bool{}
	for _, dir := range []string{h.Root.Dir, h.Root.Boot} {
		if stat := new(unix.Statfs_t); unix.Statfs(dir, stat) == nil && !seen[stat.Fsid] {
			seen[stat.Fsid] = true
			found.free = found.free.Plus(layers.Usage{Bytes: int64(stat.Bfree) * stat.Bsize, Inodes: int64(stat.Ffree)})
		}
	}
	return found
}
