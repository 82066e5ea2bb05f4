package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// slot is a deployment with its newest boot entry.
type slot struct {
	*sysroot.Deployment
	entry           bootloader.Entry
	healthy, pinned bool
	// lost is true if the entry is gone, and only its note tells of it.
	lost bool
}

// state is what the disk says about a host. The roles are stored nowhere: they
// follow from the entries, the booted link and the marks of health.
type state struct {
	root      *sysroot.Root
	settings  sysroot.Settings
	loader    bootloader.Loader
	partition bootloader.Partition
	// entries are in the loader's order.
	entries []bootloader.Entry
	// slots run from the highest entry version down.
	slots []*slot
	// Each role may be nil. While a rollback waits for its boot, staged and rollback are the same.
	booted, staged, rollback *slot
	failures                 failures
	// download is nil where there is none.
	download *download
	// inUse holds the deployments whose files the running system may still read.
	inUse []int
	// soundKernels holds those on the boot partition that were read, and match their names.
	soundKernels []string
}

func (h *Host) settings() (sysroot.Settings, error) {
	settings, err := h.Root.Settings()
	if booted, _, _ := h.Root.BootedNumber(); err != nil && !errors.Is(err, host.ErrNewerFormat) && (booted > 0 || host.IsDamaged(err)) {
		return h.salvageSettings(err)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = errdefs.Errorf(errdefs.BadInput, "no host is installed in %s: run `hostlayer-applier install` first", h.Root.Dir)
	}
	return settings, host.AsRoot(err)
}

// State implements backend.Backend. It never opens the store.
func (h *Host) State(context.Context) (*backend.State, error) {
	s, err := h.load()
	if err != nil {
		return nil, err
	}
	return h.facts(s)
}

func (h *Host) facts(s *state) (*backend.State, error) {
	state := &backend.State{
		Booted: s.describe(s.booted), Staged: s.describe(s.staged), Rollback: s.describe(s.rollback),
		RollbackQueued: s.staged != nil && s.staged == s.rollback, NoBootloader: s.settings.NoBootloader,
	}
	for _, d := range s.slots {
		state.Deployments = append(state.Deployments, s.describe(d))
	}
	if d := s.download; d != nil {
		state.Downloaded = &backend.Deployment{Image: d.Image, Digest: d.Digest.String(), IndexDigest: d.IndexDigest.String()}
	}
	for _, f := range s.failures.List {
		failed := backend.Deployment{Number: f.Number, Image: f.Image, Digest: f.Digest, Cause: f.Cause}
		// An image that another deployment runs well failed for its kernel arguments.
		if !slices.ContainsFunc(s.slots, func(d *slot) bool { return d.Digest == f.Digest && d.healthy && !d.entry.Bad() }) {
			state.Banned = append(state.Banned, failed)
		}
		if !f.Settled {
			state.Failed, state.Superseded = &failed, s.nextNumber() != f.Number+1
		}
	}
	if s.booted == nil {
		return state, nil
	}
	if s.staged != nil && s.staged != s.rollback && s.staged.Digest == s.booted.Digest {
		// A record that cannot be read stops the command that needs it.
		state.TriesArguments, _ = s.otherArguments(s.staged.Number)
	}
	entry := s.booted.entry
	gaveUp, errGaveUp := host.Exists(h.Root.DeploymentPath(s.booted.Number, gaveUpFile))
	state.Trial, state.EntryLost = entry.Counted || !s.booted.healthy, s.booted.lost
	state.FixedOrder = !entry.Counted || entry.Done > bootloader.Tries || !s.loader.StartsKernel() || gaveUp
	begun, running, err := h.Root.Held(sysroot.SwitchingFile)
	state.Switching, state.Interrupted = running, begun && !running
	return state, cmp.Or(errGaveUp, err)
}

func (s *state) describe(d *slot) *backend.Slot {
	if d == nil {
		return nil
	}
	return &backend.Slot{
		Deployment: describe(d.Deployment), Healthy: d.healthy, Failure: s.root.Failure(d.Number), Applied: d != s.rollback,
		Pinned: d.pinned, Reachable: d != s.booted && d.healthy && !d.entry.Bad(),
	}
}

func describe(d *sysroot.Deployment) backend.Deployment {
	return backend.Deployment{Number: d.Number, Image: d.Image, Digest: d.Digest, IndexDigest: d.IndexDigest}
}

// NoEntriesError means that the boot partition is not where it was looked for.
type NoEntriesError struct {
	Dir         string
	NeverBooted bool
}

func (e *NoEntriesError) Error() string { return e.Dir + " has no boot entry of this host" }

// ErrForeignEntries marks a boot partition whose entries name no deployment of this host.
var ErrForeignEntries = errors.New("the boot entries belong to another host")

// load reads an installed host.
func (h *Host) load() (*state, error) {
	settings, err := h.settings()
	if err != nil {
		return nil, err
	}
	s, err := h.read(settings)
	// With the boot partition missing, every deployment would look like garbage.
	if err == nil && len(s.entries) == 0 {
		err = &NoEntriesError{Dir: s.partition.Dir, NeverBooted: s.booted == nil}
	}
	return s, err
}

// read is load for a host that need not have an entry yet.
func (h *Host) read(settings sysroot.Settings) (*state, error) {
	s := &state{root: h.Root, settings: settings, loader: bootloader.Of(h.Root, settings)}
	s.partition = s.loader.Partition()
	var err error
	if s.entries, err = s.partition.Entries(); err != nil {
		return nil, fmt.Errorf("read the boot entries: %w", host.DamageAt(s.partition.Dir, err))
	}
	return h.readRoles(s)
}

// readRoles fills in a state that has its entries.
func (h *Host) readRoles(s *state) (*state, error) {
	if err := s.readSlots(); err != nil {
		return nil, err
	}
	number, _, err := h.Root.BootedNumber()
	if s.booted = s.slot(number); s.booted == nil && number > 0 && err == nil {
		s.booted, err = s.readSlot(bootloader.Entry{Deployment: number})
		if err != nil {
			return nil, fmt.Errorf("read the booted deployment: %w", host.DamageAt(h.Root.RecordPath(number), err))
		}
		s.booted.lost = true
	}
	if err == nil {
		s.inUse, err = h.Root.InUse()
	}
	if err == nil {
		s.download, err = h.readDownload()
	}
	if err != nil {
		return nil, err
	}
	for _, slot := range s.slots {
		if slot == s.booted || slot.entry.Bad() {
			continue
		}
		if s.staged == nil && !slot.lost && (s.booted == nil || slot.entry.Version > s.booted.entry.Version) {
			s.staged = slot
		}
		if s.rollback == nil && slot.healthy {
			s.rollback = slot
		}
	}
	return s, s.readFailures()
}

func (s *state) readSlots() error {
	for _, entry := range slices.SortedStableFunc(slices.Values(s.entries), func(a, b bootloader.Entry) int { return b.Version - a.Version }) {
		if s.slot(entry.Deployment) != nil {
			continue
		}
		found, err := s.readSlot(entry)
		// A reader without the lock may see an entry whose deployment is just being collected.
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		s.slots = append(s.slots, found)
	}
	if len(s.slots) == 0 && len(s.entries) > 0 {
		return errdefs.Mark(ErrForeignEntries, errdefs.Errorf(errdefs.BadInput, "the boot entries in %s belong to another host than the one in %s", s.partition.Dir, s.root.Dir))
	}
	return s.readLostSlots()
}

func (s *state) readSlot(entry bootloader.Entry) (*slot, error) {
	d, err := s.root.Deployment(entry.Deployment)
	if err != nil && !errors.Is(err, host.ErrNewerFormat) && !errors.Is(err, fs.ErrPermission) {
		d, err = s.salvageDeployment(entry)
	}
	if err != nil {
		return nil, err
	}
	healthy, errHealthy := s.root.Healthy(d.Number)
	pinned, errPinned := host.Exists(s.root.DeploymentPath(d.Number, pinnedFile))
	copied, _ := host.Exists(s.root.DeploymentPath(d.Number, pinnedFile+host.CopySuffix))
	note, _ := s.root.EntryNote(d.Number)
	return &slot{Deployment: d, entry: entry, healthy: healthy || note.Healthy && !entry.Counted, pinned: pinned || copied}, cmp.Or(errHealthy, errPinned)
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
			return slot{Deployment: found.Deployment, entry: entry, healthy: found.healthy, pinned: found.pinned}
		}
	}
	return slot{}
}

func (s *state) nextVersion() int {
	version := 0
	for _, entry := range s.entries {
		version = max(version, entry.Version)
	}
	for _, slot := range s.slots {
		version = max(version, slot.entry.Version)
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
	for _, slot := range s.slots {
		number = max(number, slot.Number)
	}
	for _, failure := range s.failures.List {
		number = max(number, failure.Number)
	}
	return slices.Max(append([]int{number}, s.inUse...)) + 1
}
