package ostree

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/adopt"
	"github.com/hostlayer/hostlayer/applier/internal/ostree/tool"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Rollback queues the rollback deployment in place of any update. Unlike the tools' own, it never toggles.
func (h *Host) Rollback(ctx context.Context) (*backend.RollbackResult, error) {
	if err := h.refuseUnderMCO("rollback"); err != nil {
		return nil, err
	}
	var result *backend.RollbackResult
	err := h.change(ctx, func(s *state) error {
		if s.Rollback == nil {
			return errors.New("the host has no other deployment, so there is none to roll back to: apply the image that you want, or the booted one to drop a staged update")
		}
		target := s.imageOf(s.Rollback)
		if target.Refused {
			return fmt.Errorf("the only other deployment, %s, failed to boot: %s\napply the image that you want", target.Digest, target.Cause)
		}
		result = &backend.RollbackResult{Outcome: backend.Staged, Deployment: *target.describe(), LeftBehind: h.leftBehind(s.Rollback)}
		if s.Pending() == s.Rollback && s.Staged == nil {
			result.Outcome = backend.Unchanged
			return nil
		}
		if err := s.queueRollback(ctx); err != nil {
			return err
		}
		// By its higher number, `upgrade` knows an image that the host has turned away from.
		if left := s.remember(s.imageOf(s.Booted)); left.Number == 0 {
			left.Number = s.nextNumber()
		}
		// The way back is no trial.
		s.Update = nil
		h.saveIfPossible(s.history)
		return nil
	})
	return result, err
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

// leftBehind lists the local changes in /etc that the older deployment does not have.
func (h *Host) leftBehind(older *tool.Deployment) []string {
	image, now, then := adopt.Image(h.Top), safefs.Dir(h.Top), safefs.Dir(h.path(older.Dir()))
	left := []string{}
	// A file that cannot be read is listed, and no damage stops a rollback.
	alike := func(other tree.FS, name string) bool {
		same, _ := adopt.Alike(now, other, name)
		return same
	}
	visit := func(name string, _ tree.Node) error {
		if name != adopt.MarkPath && !alike(image, name) && !alike(then, name) {
			left = append(left, name)
		}
		return nil
	}
	if err := errors.Join(tree.Walk(now, "/etc", visit), tree.Walk(image, "/etc", visit)); err != nil {
		h.Log.Warnf("not all local changes in /etc can be listed: %v", err)
	}
	slices.Sort(left)
	return slices.Compact(left)
}

// GC has the tool remove what no deployment needs, and on request the rollback deployment.
func (h *Host) GC(ctx context.Context, dropRollback bool) (*backend.Collected, error) {
	if err := h.refuseUnderMCO("gc"); err != nil {
		return nil, err
	}
	result := &backend.Collected{Deployments: []int{}}
	err := h.change(ctx, func(s *state) error {
		var drop *tool.Deployment
		if dropRollback && s.Rollback != nil {
			drop = s.Rollback
			switch booted := s.imageOf(s.Booted); {
			case s.RollbackQueued:
				return errors.New("the next boot starts the rollback deployment, so it stays: apply the booted image first")
			case drop.Pinned:
				return errors.New("the rollback deployment is pinned: run `ostree admin pin --unpin` with its place in `ostree admin status`, from 0")
			case h.onTrial(s) || booted.Cause != "" && s.fallback() != nil:
				return errors.New("the booted deployment has not passed its health check, so the rollback deployment stays: run `hostlayer-applier health` first")
			}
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
	top := safefs.Dir(h.Top)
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
