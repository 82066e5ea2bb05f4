package native

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
)

// sweep says how far a collection goes. The booted deployment always stays.
type sweep struct {
	dropRollback, dropStaged bool
	// spare holds layers of an image that is on its way in.
	spare []store.Layer
}

// garbage is what no kept deployment needs.
type garbage struct {
	entries     []bootloader.Entry
	kernels     []string
	deployments []int
	layers      []digest.Digest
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
	// These have no entry or kernel to keep, only files.
	for _, used := range s.inUse() {
		used.Kernel = ""
		kept = append(kept, used)
	}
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
		entries:     unused(s.entries, kept, func(k *slot) bootloader.Entry { return k.entry }),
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
