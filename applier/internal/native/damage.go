package native

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
)

// finding is damage with the step that repairs it, so that a check and a repair cannot disagree.
type finding struct {
	*host.DamageError
	// fix is safe to repeat. Where it is nil, only a layer's repair can help.
	fix func() error
	// onBoot is the room that it takes on the boot partition.
	onBoot int64
	// detail says what the fix cannot bring back.
	detail string
	// mountedBy is the deployment that shows the file in its root, if any.
	mountedBy int
}

func damageOf(found []finding) (all []backend.Damage) {
	seen := map[string]bool{}
	for _, f := range found {
		if !seen[f.Path] {
			all, seen[f.Path] = append(all, backend.Damage{Path: f.Path, Problem: f.Problem}), true
		}
	}
	return all
}

// readDamaged is load for a host whose settings or boot partition may be lost.
// With the state, it returns the error that load would give for those.
func (h *Host) readDamaged() (s *state, unusable, err error) {
	settings, unusable := h.settings()
	if unusable != nil && !host.IsDamaged(unusable) {
		return nil, nil, unusable
	}
	s = &state{root: h.Root, settings: settings, loader: bootloader.Of(h.Root, settings)}
	s.partition = s.loader.Partition()
	if s.entries, err = s.partition.Entries(); errors.Is(err, fs.ErrPermission) {
		return nil, nil, host.AsRoot(err)
	} else if err != nil {
		unusable = host.DamageAt(s.partition.Dir, err)
	}
	if _, err = h.readRoles(s); host.IsDamaged(err) {
		return s, err, nil
	}
	if err == nil && len(s.slots) == 0 && s.booted == nil {
		err = &NoEntriesError{Dir: s.partition.Dir, NeverBooted: true}
	}
	return s, unusable, err
}

// Survey implements backend.Repairer.
func (h *Host) Survey(context.Context) (*backend.State, error) {
	var first []backend.Damage
	// A command that holds the lock may be between two steps, so damage has to show twice.
	for second := false; ; second = true {
		s, unusable, err := h.readDamaged()
		if err != nil {
			return nil, err
		}
		state, err := h.facts(s)
		if err != nil {
			return nil, err
		}
		if state.Damage = damageOf(slices.Concat(s.check(unusable, false), s.lastFound())); second {
			state.Damage = slices.DeleteFunc(state.Damage, func(d backend.Damage) bool { return !slices.Contains(first, d) })
		}
		if first = state.Damage; second || len(first) == 0 {
			return state, nil
		}
	}
}

// CheckDeeply implements backend.Repairer.
func (h *Host) CheckDeeply(ctx context.Context) ([]backend.Damage, error) {
	if os.Geteuid() != 0 {
		return nil, host.AsRoot(fmt.Errorf("read every stored file: %w", fs.ErrPermission))
	}
	sound := map[digest.Digest]bool{}
	look := func() ([]finding, error) {
		s, unusable, err := h.readDamaged()
		if err != nil {
			return nil, err
		}
		reports, err := s.checkLayers(ctx, sound)
		var found []finding
		for _, report := range reports {
			for _, damage := range s.withInits(report.Damage()) {
				found = append(found, finding{DamageError: damage})
			}
		}
		return append(found, s.check(unusable, true)...), err
	}
	// At idle priority, the lock could keep an update waiting for hours.
	found, err := look()
	if noted, _ := host.Exists(h.Root.Path(foundFile)); err != nil || len(found) == 0 && !noted {
		return nil, err
	}
	unlock, err := host.Lock(ctx, h.Root.Path(), h.Log)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if found, err = look(); err != nil {
		return nil, err
	}
	damage := damageOf(found)
	if err := h.noteFound(damage); err != nil {
		h.Log.Warnf("`status` will not show this damage: %v", err)
	}
	return damage, nil
}

// deployments returns those that may boot again, the booted one first.
func (s *state) deployments() (all []*slot) {
	for _, d := range append([]*slot{s.booted, s.rollback}, s.slots...) {
		if d != nil && !slices.Contains(all, d) && (d == s.booted || !d.entry.Bad()) {
			all = append(all, d)
		}
	}
	return all
}

// users returns the deployments that have a layer, the failed ones too.
func (s *state) users(diffID digest.Digest) (all []*slot) {
	for _, d := range append([]*slot{s.booted}, s.slots...) {
		if d != nil && !slices.Contains(all, d) && slices.Contains(d.Layers, store.Locate(diffID)) {
			all = append(all, d)
		}
	}
	return all
}

// downloadRecord is empty where there is none. Unlike s.download, it may name layers that are not whole.
func (s *state) downloadRecord() (d download) {
	_ = host.ReadDocument(s.root.Path(downloadFile), &d)
	return d
}

// checkLayers returns the damaged ones among the layers that are needed or count as present. It skips those in sound, and adds to that.
func (s *state) checkLayers(ctx context.Context, sound map[digest.Digest]bool) ([]*store.Report, error) {
	stored := store.New(s.root)
	all, _ := stored.List()
	downloaded := s.downloadRecord().Config.RootFS.DiffIDs
	all = slices.DeleteFunc(all, func(diffID digest.Digest) bool { return !stored.Has(diffID) && !slices.Contains(downloaded, diffID) })
	for _, d := range s.deployments() {
		for _, layer := range d.AsStaged().Layers {
			all = append(all, digest.Digest(layer.DiffID))
		}
	}
	slices.Sort(all)
	all = slices.DeleteFunc(slices.Compact(all), func(diffID digest.Digest) bool { return sound[diffID] || diffID.Validate() != nil })
	const maxReaders = 4
	reports := make([]*store.Report, len(all))
	var group errgroup.Group
	group.SetLimit(min(maxReaders, runtime.GOMAXPROCS(0)))
	for i, diffID := range all {
		group.Go(func() (err error) {
			reports[i], err = stored.Check(ctx, diffID)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(reports, func(r *store.Report) bool {
		sound[r.DiffID] = len(r.Damage()) == 0
		return sound[r.DiffID]
	}), nil
}
