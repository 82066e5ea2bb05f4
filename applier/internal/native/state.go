package native

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// slot is a deployment with its newest boot entry.
type slot struct {
	*sysroot.Deployment
	entry bootloader.Entry
}

// state is what the disk says about a host. The roles are stored nowhere: they
// follow from the entries, the booted link and the marks of health.
type state struct {
	root      *sysroot.Root
	settings  sysroot.Settings
	partition bootloader.Partition
	// entries are in the loader's order.
	entries []bootloader.Entry
	// slots run from the highest entry version down.
	slots []*slot
	// Each role may be nil. While a rollback waits for its boot, staged and rollback are the same.
	booted, staged, rollback *slot
	failures                 failures
}

func (h *Host) settings() (sysroot.Settings, error) {
	settings, err := h.Root.Settings()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = errdefs.Errorf(errdefs.BadInput, "no host is installed in %s: run `hostlayer-applier install` first", h.Root.Dir)
	case errors.Is(err, fs.ErrPermission):
		err = fmt.Errorf("%w: run the command as root", err)
	}
	return settings, err
}

// load reads an installed host.
func (h *Host) load() (*state, error) {
	settings, err := h.settings()
	if err != nil {
		return nil, err
	}
	s, err := h.read(settings)
	// With the boot partition missing, every deployment would look like garbage.
	if err == nil && len(s.entries) == 0 {
		cure := "mount the boot partition there, or name it with --boot"
		if s.booted == nil {
			cure += "; if an install was cut off, run it again"
		}
		err = fmt.Errorf("%s has no boot entry of this host: %s", s.partition.Dir, cure)
	}
	return s, err
}

// read is load for a host that need not have an entry yet.
func (h *Host) read(settings sysroot.Settings) (*state, error) {
	s := &state{root: h.Root, settings: settings, partition: bootloader.Of(h.Root, settings)}
	if err := s.readSlots(); err != nil {
		return nil, err
	}
	booted, err := h.Root.Booted()
	if err != nil {
		return nil, fmt.Errorf("read the booted deployment: %w", err)
	}
	if booted != nil {
		s.booted = cmp.Or(s.slot(booted.Number), &slot{Deployment: booted})
	}
	for _, slot := range s.slots {
		if slot == s.booted || slot.entry.Bad() {
			continue
		}
		if s.staged == nil && (s.booted == nil || slot.entry.Version > s.booted.entry.Version) {
			s.staged = slot
		}
		if s.rollback == nil && h.Root.Healthy(slot.Number) {
			s.rollback = slot
		}
	}
	return s, s.readFailures()
}

func (s *state) readSlots() (err error) {
	if s.entries, err = s.partition.Entries(); err != nil {
		return err
	}
	for _, entry := range slices.SortedStableFunc(slices.Values(s.entries), func(a, b bootloader.Entry) int { return b.Version - a.Version }) {
		if s.slot(entry.Deployment) != nil {
			continue
		}
		d, err := s.root.Deployment(entry.Deployment)
		// A reader without the lock may see an entry whose deployment is just being collected.
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		s.slots = append(s.slots, &slot{d, entry})
	}
	if len(s.slots) == 0 && len(s.entries) > 0 {
		return errdefs.Errorf(errdefs.BadInput, "the boot entries in %s belong to another host than the one in %s: name this host's boot partition with --boot, or remove them", s.partition.Dir, s.root.Dir)
	}
	return nil
}

func (s *state) slot(number int) *slot {
	for _, slot := range s.slots {
		if slot.Number == number {
			return slot
		}
	}
	return nil
}

// next returns the deployment that the loader would start, and the entry it would use.
func (s *state) next() slot {
	for _, entry := range s.entries {
		if found := s.slot(entry.Deployment); found != nil {
			return slot{found.Deployment, entry}
		}
	}
	return slot{}
}

func (s *state) nextVersion() int {
	version := 0
	for _, entry := range s.entries {
		version = max(version, entry.Version)
	}
	return version + 1
}

// nextNumber is above every deployment that is known, the failed ones too.
func (s *state) nextNumber() int {
	number := 0
	if s.booted != nil {
		number = s.booted.Number
	}
	for _, entry := range s.entries {
		number = max(number, entry.Deployment)
	}
	for _, failure := range s.failures.List {
		number = max(number, failure.Number)
	}
	return slices.Max(append(s.root.InUse(), number)) + 1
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
		if err := s.partition.Write(entry, s.settings, target.Deployment); err != nil {
			return err
		}
	}
	for _, old := range entries {
		if old.Deployment == target.Number && old != entry {
			if err := s.partition.Remove(old); err != nil {
				return err
			}
		}
	}
	return nil
}
