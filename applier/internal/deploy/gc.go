package deploy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/boot"
	"github.com/hostlayer/hostlayer/applier/internal/store"
	"github.com/hostlayer/hostlayer/applier/internal/sysroot"
	"github.com/hostlayer/hostlayer/layers"
)

// Collected is what a garbage collection removed.
type Collected struct {
	Deployments []int `json:"deployments"`
	Layers      int   `json:"layers"`
	Kernels     int   `json:"kernels"`
	// Freed counts the root filesystem and the boot partition together.
	Freed layers.Usage `json:"freed"`
}

// sweep says how far a collection goes. The booted deployment always stays.
type sweep struct {
	dropRollback, dropStaged bool
	// spare holds layers of an image that is on its way in.
	spare []store.Layer
}

// garbage is what no kept deployment needs.
type garbage struct {
	entries     []boot.Entry
	kernels     []string
	deployments []int
	layers      []digest.Digest
}

// GC removes all but the booted, the staged and the rollback deployment, and on
// request the last of these too. It works on a full disk.
func (h *Host) GC(ctx context.Context, dropRollback bool) (*Collected, error) {
	var result *Collected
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
		result = &Collected{append([]int{}, g.deployments...), len(g.layers), len(g.kernels), onRoot.Plus(onBoot)}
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

func (s *state) garbage(plan sweep) (garbage, error) {
	kept := []*slot{s.booted}
	if !plan.dropStaged {
		kept = append(kept, s.staged)
	}
	if !plan.dropRollback {
		kept = append(kept, s.rollback)
	}
	kept = slices.DeleteFunc(kept, func(slot *slot) bool { return slot == nil })
	needed := map[digest.Digest]bool{}
	for _, slot := range kept {
		for _, layer := range slot.Layers {
			needed[digest.Digest(layer.DiffID)] = true
		}
	}
	for _, layer := range plan.spare {
		needed[layer.DiffID] = true
	}

	kernels, kernelsErr := s.partition.Kernels()
	numbers, numbersErr := s.root.DeploymentNumbers()
	stored, storedErr := store.New(s.root).List()
	return garbage{
		entries:     unused(s.entries, kept, func(k *slot) boot.Entry { return k.entry }),
		kernels:     unused(kernels, kept, func(k *slot) string { return k.Kernel }),
		deployments: unused(numbers, kept, func(k *slot) int { return k.Number }),
		layers:      slices.DeleteFunc(stored, func(diffID digest.Digest) bool { return needed[diffID] }),
	}, errors.Join(kernelsErr, numbersErr, storedErr)
}

func unused[T comparable](all []T, kept []*slot, used func(*slot) T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool {
		return slices.ContainsFunc(kept, func(k *slot) bool { return used(k) == item })
	})
}

// remove deletes entries before the data that they name, so at every moment each entry can boot.
func (s *state) remove(g garbage) error {
	if err := s.partition.RemoveUnfinished(); err != nil {
		return err
	}
	// The highest goes last, so that a cut never brings a lower one to the fore.
	for _, entry := range slices.Backward(g.entries) {
		if err := s.partition.Remove(entry); err != nil {
			return err
		}
	}
	for _, name := range g.kernels {
		if err := s.partition.RemoveKernel(name); err != nil {
			return err
		}
	}
	for _, number := range g.deployments {
		if err := removeTree(s.root.DeploymentPath(number)); err != nil {
			return err
		}
	}
	stored := store.New(s.root)
	if err := stored.Remove(g.layers); err != nil {
		return err
	}
	return stored.Sweep()
}

// removeTree refuses to walk into a mount, which could lead to the host's /var.
func removeTree(dir string) error {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	if mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(resolved)); len(mounts) > 0 {
		return fmt.Errorf("%s is garbage, but %s is mounted: unmount it", dir, mounts[0].Mountpoint)
	}
	return os.RemoveAll(dir)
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
