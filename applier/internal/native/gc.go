package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/clone"
	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// GC implements backend.Backend. It works on a full disk.
func (h *Host) GC(_ context.Context, dropRollback bool) (result *backend.Collected, err error) {
	err = h.change(func(s *state) error {
		plan := sweep{dropRollback: dropRollback}
		g, err := s.garbage(plan)
		if err != nil {
			return err
		}
		onRoot, onBoot := s.diskUsage(g)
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

// tidy collects garbage where the command's own outcome is settled already.
func (h *Host) tidy(s *state, plan sweep) {
	if err := h.collect(s.settings, plan); err != nil {
		h.Log.Warnf("some garbage remains: %v; `hostlayer-applier gc` tries again", err)
	}
}

// collect brings the disk into line with the roles that it shows now.
func (h *Host) collect(settings sysroot.Settings, plan sweep) error {
	return h.Root.EvenIfFull(func() error {
		s, err := h.read(settings)
		if err != nil {
			return err
		}
		// A bad entry may be the only trace of a failure.
		if err := s.failures.save(h.Root); errdefs.KindOf(err) == errdefs.NoSpace && !h.Root.HasReserve() {
			// Only this collection can make the room.
			defer func() { _ = s.failures.save(h.Root) }()
		} else if err != nil {
			return err
		}
		g, err := s.garbage(plan)
		if err == nil {
			err = h.saveLeftBehind(s, g)
		}
		if err == nil {
			err = s.remove(g)
		}
		if err == nil {
			s.refreshCopies(g.unbootable)
		}
		// After a rollback that was called off, the booted deployment must outrank the others again.
		for _, d := range s.slots {
			kept, below := d.pinned || d == s.rollback && !plan.dropRollback, s.booted
			if d == s.rollback {
				below = cmp.Or(s.displaced(), below)
			}
			if err == nil && kept && s.booted != nil && !d.entry.Bad() && !d.lost && d.entry.Version > s.booted.entry.Version && (d != s.staged || plan.dropStaged) {
				err = s.reissue(d, max(0, min(s.booted.entry.Version, below.entry.Version)-1))
			}
		}
		return err
	})
}

// saveLeftBehind precedes the collection of a deployment that the host went back from, whose /etc may have the only copy of a file.
func (h *Host) saveLeftBehind(s *state, g garbage) error {
	for _, d := range s.slots {
		if s.booted == nil || d == s.booted {
			continue
		}
		err := etcmerge.SaveLeftBehind(h.Root, d.Deployment, s.booted.Deployment, h.Log)
		if err != nil && slices.Contains(g.deployments, d.Number) {
			// A rename works where a copy has no room.
			h.Log.Warnf("the local changes of deployment %d cannot be saved, so all of its /etc is set aside in %s: %v", d.Number, h.Root.Path(sysroot.AsideDir), err)
			if err := tree.IgnoreMissing(h.Root.SetAside(layerfs.Upper(h.Root, d.Deployment))); err != nil {
				return err
			}
		}
	}
	return nil
}

// sweep says how far a collection goes. The booted deployment always stays.
type sweep struct {
	dropRollback, dropStaged bool
	// dropPinned only serves to tell what the pins hold.
	dropPinned bool
	// spare holds layers of an image that is on its way in.
	spare []backend.Layer
}

// garbage is what no kept deployment needs.
type garbage struct {
	entries     []bootloader.Entry
	kernels     []string
	deployments []int
	layers      []digest.Digest
	// unbootable holds the deployments that keep no entry: those above, and those kept only for their files.
	unbootable []int
}

func (s *state) garbage(plan sweep) (garbage, error) {
	kept := []*slot{s.booted}
	if !plan.dropStaged {
		kept = append(kept, s.staged)
	}
	if !plan.dropRollback {
		kept = append(kept, s.rollback, s.displaced())
	}
	for _, slot := range s.slots {
		if slot.pinned && !plan.dropPinned {
			kept = append(kept, slot)
		}
	}
	kept = slices.DeleteFunc(kept, func(slot *slot) bool { return slot == nil })
	bootable := kept
	// These have no entry or kernel to keep, only files.
	for _, number := range s.inUse {
		if d, err := s.readSlot(bootloader.Entry{Deployment: number}); err == nil {
			d.Kernel = ""
			kept = append(kept, &slot{Deployment: d.Deployment})
		} else if !errors.Is(err, fs.ErrNotExist) {
			return garbage{}, err
		}
	}
	needed := map[digest.Digest]bool{}
	for _, slot := range kept {
		for _, layer := range slot.Layers {
			needed[digest.Digest(layer.DiffID)] = true
		}
	}
	if s.download != nil {
		for _, diffID := range s.download.Config.RootFS.DiffIDs {
			needed[diffID] = true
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
		unbootable:  unused(numbers, bootable, func(k *slot) int { return k.Number }),
		layers:      slices.DeleteFunc(stored, func(diffID digest.Digest) bool { return needed[diffID] }),
	}, errors.Join(kernelsErr, numbersErr, storedErr)
}

// displaced returns the rollback deployment that a queued rollback to an older one
// has passed over. It has its role back if that is called off.
func (s *state) displaced() *slot {
	for _, d := range s.slots {
		if s.rollback != nil && s.rollback == s.staged && d != s.booted && d.healthy && !d.entry.Bad() && d.Number > s.rollback.Number {
			return d
		}
	}
	return nil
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
	for _, number := range g.unbootable {
		if err := s.root.RemoveEntryNote(number); err != nil {
			return err
		}
	}
	// The highest goes last, so that a crash never brings a lower one to the fore.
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
	if mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(resolved)); tree.IgnoreMissing(err) != nil {
		return err
	} else if len(mounts) > 0 {
		return fmt.Errorf("%s is garbage, but %s is mounted: unmount it", dir, mounts[0].Mountpoint)
	}
	return clone.RemoveAll(dir)
}

// diskUsage returns what removing g would free.
func (s *state) diskUsage(g garbage) (onRoot, onBoot layers.Usage) {
	var rootDirs, bootDirs []string
	for _, number := range g.deployments {
		rootDirs = append(rootDirs, s.root.DeploymentPath(number))
	}
	for _, diffID := range g.layers {
		rootDirs = append(rootDirs, store.New(s.root).Dir(diffID))
	}
	for _, name := range g.kernels {
		bootDirs = append(bootDirs, s.partition.KernelDir(name))
	}
	return usageOf(rootDirs), usageOf(bootDirs)
}

// usageOf counts a file only if all its hard links are in dirs, which are on one filesystem.
func usageOf(dirs []string) layers.Usage {
	var total layers.Usage
	links := map[uint64]int{}
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, _ error) error {
			var stat unix.Stat_t
			if entry == nil || unix.Lstat(name, &stat) != nil {
				return fs.SkipDir
			}
			if !entry.IsDir() && stat.Nlink > 1 {
				if links[stat.Ino]++; links[stat.Ino] < int(stat.Nlink) {
					return nil
				}
			}
			total = total.Plus(layers.Usage{Bytes: stat.Blocks * 512, Inodes: 1})
			return nil
		})
	}
	return total
}
