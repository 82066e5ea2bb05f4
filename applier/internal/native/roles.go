package native

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/etcmerge"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
)

// gaveUpFile marks a deployment that was rebooted away from once. If it runs
// again, the loader does not heed the mark on its entry.
const gaveUpFile = "gave-up"

// pinnedFile marks a deployment that no collection removes.
const pinnedFile = "pinned"

// change runs do on the state as it is now.
func (h *Host) change(do func(*state) error) error {
	s, err := h.load()
	if err != nil {
		return err
	}
	return do(s)
}

// Keep implements backend.Backend. A staging that has its entry lacks at most its collection.
func (h *Host) Keep(ctx context.Context, src *backend.Candidate) error {
	return h.change(func(s *state) error {
		if err := h.repairStaged(ctx, s, src); err != nil {
			return err
		}
		h.tidy(s, sweep{})
		return nil
	})
}

// Rename implements backend.Backend.
func (h *Host) Rename(_ context.Context, slot *backend.Slot, as *backend.Candidate) error {
	d, err := h.Root.Deployment(slot.Number)
	if err != nil {
		return host.DamageAt(h.Root.RecordPath(slot.Number), err)
	}
	d.Image, d.IndexDigest = as.Ref.String(), as.IndexDigest.String()
	return h.Root.EvenIfFull(func() error { return h.Root.WriteDeployment(d) })
}

// Unstage implements backend.Backend.
func (h *Host) Unstage(_ context.Context, spare *backend.Candidate) error {
	return h.change(func(s *state) error {
		if err := h.repairFallbacks(s); err != nil {
			return err
		}
		s.failures.settleAll()
		if err := h.Root.EvenIfFull(func() error { return s.failures.save(h.Root) }); err != nil {
			return err
		}
		return h.collect(s.settings, sweep{dropStaged: true, spare: cmp.Or(spare, &backend.Candidate{}).Layers})
	})
}

// QueueRollback implements backend.Backend. It works on a full disk.
func (h *Host) QueueRollback(ctx context.Context, to *backend.Slot) (left []string, err error) {
	err = h.change(func(s *state) (err error) {
		target := s.slot(to.Number)
		if err := h.repairTarget(ctx, s, target); err != nil {
			return err
		}
		if keeps := s.download != nil || slices.ContainsFunc(s.slots, func(d *slot) bool { return d.pinned }); keeps && !hostfiles.KnowsPins(layerfs.Image(h.Root, target.Deployment)) {
			h.Log.Warnf("the applier of deployment %d knows neither pins nor downloads, so its next apply or gc removes them", to.Number)
		}
		// A host that needs a rollback may be in any state.
		if left, err = etcmerge.LeftBehind(h.Root, s.booted.Deployment, target.Deployment); err != nil {
			h.Log.Warnf("cannot list the local changes in /etc: %v", err)
		}
		etcmerge.WarnOfAccounts(h.Root, s.booted.Deployment, target.Deployment, h.Log)
		if s.staged != target {
			if err := s.loader.FollowEntries(h.Log); err != nil {
				return err
			}
			if err := h.Root.EvenIfFull(func() error { return s.reissue(target, s.nextVersion()) }); err != nil {
				return err
			}
		}
		h.tidy(s, sweep{})
		return nil
	})
	return left, err
}

// Pin implements backend.Backend.
func (h *Host) Pin(_ context.Context, d *backend.Slot, pinned bool) error {
	mark := h.Root.DeploymentPath(d.Number, pinnedFile)
	if !pinned {
		return cmp.Or(durable.Remove(mark+host.CopySuffix), durable.Remove(mark))
	}
	return cmp.Or(durable.WriteFile(mark, nil, 0o600), durable.WriteFile(mark+host.CopySuffix, nil, 0o600))
}

// MarkGood implements backend.Backend.
func (h *Host) MarkGood(context.Context) error {
	return h.change(func(s *state) error { return h.bless(s, *s.booted) })
}

// bless records that d works, and ends the counting of its boots.
func (h *Host) bless(s *state, d slot) error {
	if err := h.Root.ClearFailure(d.Number); err != nil {
		return err
	}
	if err := h.Root.EvenIfFull(func() error { return h.Root.SetHealthy(d.Number) }); err != nil {
		return err
	}
	if err := s.adoptArguments(d.Number); err != nil {
		h.Log.Warnf("the kernel arguments of deployment %d are not yet the host's: %v", d.Number, err)
	}
	if d.entry.Counted && !d.lost {
		if err := s.partition.Bless(d.entry); err != nil {
			return err
		}
	}
	h.prepareForRepair(s, d)
	return nil
}

// MarkBad implements backend.Backend.
func (h *Host) MarkBad(_ context.Context, cause string, fallBack bool) error {
	return h.change(func(s *state) error {
		// The fallback does not need this.
		if err := h.saveCause(s.booted.Number, cause); err != nil {
			h.Log.Warnf("the cause cannot be recorded: %v", err)
		}
		if !fallBack {
			return nil
		}
		if err := s.partition.MarkBad(s.booted.entry); err != nil {
			return err
		}
		err := h.Root.EvenIfFull(func() error { return durable.WriteFile(h.Root.DeploymentPath(s.booted.Number, gaveUpFile), nil, 0o600) })
		if s.booted.entry.Done > 0 {
			// A loader that counts puts an end to the reboots without the mark.
			return nil
		}
		return err
	})
}

func (h *Host) saveCause(number int, cause string) error {
	return h.Root.EvenIfFull(func() error { return h.Root.SetFailure(number, cause) })
}

// Mount does for an offline host what a boot would: it activates at target the
// deployment that the loader would start, which then counts as healthy.
func (h *Host) Mount(target string) (mounted backend.Deployment, err error) {
	err = h.change(func(s *state) error {
		next := s.next()
		mounted = describe(next.Deployment)
		// Whatever is wrong with the target, Activate says it better.
		_ = os.Mkdir(target, 0o755)
		if err := h.Root.EvenIfFull(func() error { return activate.Activate(h.Root, next.Deployment, target, h.Log) }); err != nil {
			return err
		}
		// As at a boot, the host is up without them.
		if err := h.mountWritable(next.Deployment, target); err != nil {
			h.Log.Warnf("%v", err)
		}
		if err := h.Root.ForgetUserspace(); err != nil {
			return err
		}
		return h.bless(s, next)
	})
	return mounted, err
}

// reissue gives a deployment that has proved itself an entry of another
// version, and then removes the others that it has. A live entry is never edited.
func (s *state) reissue(target *slot, version int) error {
	entry := bootloader.Entry{Version: version, Deployment: target.Number}
	// A collection may have removed entries since s was read.
	entries, err := s.partition.Entries()
	if err != nil {
		return err
	}
	if !slices.Contains(entries, entry) {
		settings, _, err := s.settingsOf(target.Number)
		if err == nil {
			err = s.partition.Write(entry, settings, target.Deployment)
		}
		if err != nil {
			return err
		}
	}
	s.noteEntry(entry, target.healthy)
	for _, old := range entries {
		if old.Deployment == target.Number && old != entry {
			if err := s.partition.Remove(old); err != nil {
				return err
			}
		}
	}
	return nil
}
