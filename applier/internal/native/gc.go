package native

import (
	"context"
	"fmt"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
)

// GC removes all but the booted, the staged and the rollback deployment, and on
// request the last of these too. It works on a full disk.
func (h *Host) GC(ctx context.Context, dropRollback bool) (*backend.Collected, error) {
	var result *backend.Collected
	err := h.change(ctx, func(s *state) error {
		if dropRollback {
			if err := s.checkDropRollback(); err != nil {
				return err
			}
		}
		plan := sweep{dropRollback: dropRollback}
		g, err := s.garbage(plan)
		if err != nil {
			return err
		}
		onRoot, onBoot := s.weigh(g)
		result = &backend.Collected{Deployments: append([]int{}, g.deployments...), Layers: len(g.layers), Kernels: len(g.kernels), Freed: onRoot.Plus(onBoot)}
		if err := h.collect(s.settings, plan); err != nil {
			return err
		}
		// Where the disk is still full, the next apply makes the reserve.
		_ = h.Root.KeepReserve()
		return nil
	})
	return result, err
}

func (s *state) checkDropRollback() error {
	switch {
	case s.rollback == nil:
		return nil
	case s.rollback == s.staged:
		return fmt.Errorf("deployment %d is staged by a rollback: boot it, or apply the booted image to call the rollback off", s.rollback.Number)
	case s.booted != nil && (!s.root.Healthy(s.booted.Number) || s.booted.entry.Bad()):
		return fmt.Errorf("deployment %d has not passed its health check, and deployment %d is its only fallback: wait for the check, or roll back", s.booted.Number, s.rollback.Number)
	}
	return nil
}

// collect brings the disk into line with the roles that it shows now.
func (h *Host) collect(settings sysroot.Settings, plan sweep) error {
	return h.evenIfFull(func() error {
		s, err := h.read(settings)
		if err != nil {
			return err
		}
		// A bad entry may be the only trace of a failure.
		if err := s.failures.save(h.Root); err != nil {
			return err
		}
		g, err := s.garbage(plan)
		if err == nil {
			err = s.remove(g)
		}
		if err != nil || plan.dropRollback || s.rollback == nil || s.booted == nil {
			return err
		}
		// After a rollback that was called off, the booted deployment must outrank its fallback again.
		if s.rollback.entry.Version > s.booted.entry.Version && (s.rollback != s.staged || plan.dropStaged) {
			return s.reissue(s.rollback, max(0, s.booted.entry.Version-1))
		}
		return nil
	})
}
