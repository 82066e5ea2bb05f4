package native

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/parallel"
	"github.com/hostlayer/hostlayer/internal/textdiff"
	"github.com/hostlayer/hostlayer/layers"
)

// This file has the repairs that apply and rollback make on their way, so that
// the next boot inherits no damage to its kernel, its init or its records.

// checkedBytes is how much of the layers that it shares an update reads again, besides hostlayer's own.
const checkedBytes = 8 << 20

// ownLayers tells which of the image's layers hostlayer has made.
func (st *staging) ownLayers() map[digest.Digest]bool {
	ours := map[digest.Digest]bool{}
	for i, diffID := range st.src.Config.RootFS.DiffIDs {
		role := st.src.Manifest.Layers[i].Annotations[layers.AnnotationRole]
		ours[diffID] = role != "" && role != layers.RolePackages
	}
	return ours
}

// startReading begins the reading of checkShared while the collection, which spares these layers, waits for the disk.
func (st *staging) startReading(ctx context.Context, stored *store.Store) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	st.readAhead = map[digest.Digest]func() bool{}
	for diffID, ours := range st.ownLayers() {
		if ours && stored.Has(diffID) {
			st.readAhead[diffID] = sync.OnceValue(func() bool { return stored.SeemsSound(ctx, diffID) })
		}
	}
	var reader sync.WaitGroup
	reader.Go(func() {
		for _, read := range st.readAhead {
			read()
		}
	})
	return func() { cancel(); reader.Wait() }
}

func (st *staging) seemsSound(ctx context.Context, diffID digest.Digest) bool {
	if read := st.readAhead[diffID]; read != nil {
		return read() && st.store().Has(diffID)
	}
	return st.store().SeemsSound(ctx, diffID)
}

// checkShared repairs, from the incoming image, layers of it that the host has already.
func (st *staging) checkShared(ctx context.Context, wanted []backend.Layer) error {
	ours, noted, budget := st.ownLayers(), st.s.lastFound(), int64(checkedBytes)
	isNoted := func(layer backend.Layer) bool {
		return slices.ContainsFunc(noted, func(f finding) bool { return strings.Contains(f.Path, layer.DiffID.Encoded()) })
	}
	var toRead []backend.Layer
	for _, layer := range slices.Backward(wanted) {
		present, inImage := st.store().Has(layer.DiffID), indexOfLayer(st.src.Layers, layer.DiffID) >= 0
		switch {
		// A pull would first remove the files of a layer that has only lost its marker, and they may be mounted.
		case !present && len(st.s.users(layer.DiffID)) == 0:
			continue
		case !present, !inImage, ours[layer.DiffID], isNoted(layer):
		case layer.Needs.Tar <= budget:
			budget -= layer.Needs.Tar
		default:
			st.unchecked = append(st.unchecked, layer)
			continue
		}
		toRead = append(toRead, layer)
	}
	sound := make([]bool, len(toRead))
	parallel.Each(toRead, func(i int, layer backend.Layer) {
		sound[i] = !isNoted(layer) && st.seemsSound(ctx, layer.DiffID)
	})
	for i, layer := range toRead {
		if sound[i] {
			// It may yet have a large kernel.
			if !ours[layer.DiffID] {
				st.unchecked = append(st.unchecked, layer)
			}
		} else if err := st.repairLayer(ctx, layer); err != nil {
			return err
		}
	}
	return nil
}

// checkKernelLayers reads the other shared layers too, unless the boot partition has a sound copy of their kernel.
func (st *staging) checkKernelLayers(ctx context.Context) error {
	image := layerfs.Image(st.Root, st.d)
	files, _ := findKernel(image)
	trial := *st.d
	trial.Kernel = st.s.sharedKernel(files)
	unbootable, _ := checkBootable(image)
	hasKernel := !st.s.loader.StartsKernel() || files.Image != "" && trial.Kernel != "" && len(st.s.checkKernel(&trial, true)) == 0
	for _, layer := range st.unchecked {
		_, err := st.store().Implied(layer.DiffID)
		if !hasKernel || unbootable != nil || err != nil {
			if err := st.repairLayer(ctx, layer); err != nil {
				return err
			}
		}
	}
	return nil
}

func (st *staging) repairLayer(ctx context.Context, layer backend.Layer) error {
	report, err := st.store().Check(ctx, layer.DiffID)
	if err != nil || len(report.Damage()) == 0 {
		return err
	}
	repaired, err := st.store().Repair(ctx, report, st.s.sources(st.src.Request.MinFree, func() (backend.Layer, error) { return layer, nil }))
	if err != nil {
		return fmt.Errorf("repair layer %s: %w", layer.DiffID, err)
	}
	st.logRepair(repaired...)
	if st.s.booted != nil {
		st.forgetDamage(st.s.booted.Deployment)
	}
	return nil
}

func (h *Host) logRepair(repaired ...*host.DamageError) {
	for _, damage := range repaired {
		h.Log.Warnf("repaired %s: %s", textdiff.Line(damage.Path), damage.Problem)
	}
}

// repairAll returns the first damage that it cannot repair.
func (h *Host) repairAll(found []finding) error {
	for _, f := range found {
		if f.fix == nil {
			return f.DamageError
		}
		if err := h.Root.EvenIfFull(f.fix); err != nil {
			return fmt.Errorf("%s cannot be made again: %w", textdiff.Line(f.Path), err)
		}
		h.logRepair(f.DamageError)
	}
	if len(found) == 0 {
		return nil
	}
	return durable.SyncFS(h.Root.Path())
}

// repairBoot makes d fit to boot, as far as its layers allow. A record that had to be salvaged is written too, since init reads nothing else.
func (h *Host) repairBoot(s *state, d *slot) error {
	found := slices.DeleteFunc(s.checkDeployment(d, false), func(f finding) bool { return f.Path == layerfs.Upper(s.root, d.Deployment) })
	return h.repairAll(slices.Concat(found, s.checkKernel(d.Deployment, true), s.checkEntry(d, false)))
}

// repairFallbacks returns what is left of the damage to the booted deployment, and warns of the rollback's.
func (h *Host) repairFallbacks(s *state) error {
	if s.booted == nil {
		return nil
	}
	if s.rollback != nil {
		if err := h.repairBoot(s, s.rollback); err != nil {
			h.Log.Warnf("deployment %d is no sound fallback: %v", s.rollback.Number, err)
		}
	}
	return h.repairBoot(s, s.booted)
}

// repairBootFiles may fail only for the new deployment's own kernel.
func (st *staging) repairBootFiles() error {
	if err := st.repairFallbacks(st.s); err != nil {
		st.Log.Warnf("deployment %d is no sound fallback: %v", st.s.booted.Number, err)
	}
	if !st.s.partition.HasKernel(st.d.Kernel) {
		return nil
	}
	return st.repairAll(st.s.checkKernel(st.d, true))
}

// repairStaged is for an apply of the image that is staged already.
func (h *Host) repairStaged(ctx context.Context, s *state, src *backend.Candidate) error {
	st := &staging{Host: h, s: s, src: src, d: s.staged.Deployment}
	if err := st.checkShared(ctx, src.Layers); err != nil {
		return err
	}
	if err := st.checkKernelLayers(ctx); err != nil {
		return err
	}
	return h.repairBoot(s, s.staged)
}

// repairTarget refuses a rollback to a deployment that could not start. Its entry
// has no tries to count down, so the host would never come back.
func (h *Host) repairTarget(ctx context.Context, s *state, d *slot) error {
	program, err := s.initProgram(d.Deployment)
	if err != nil {
		return fmt.Errorf("deployment %d could not start: %w", d.Number, host.DamageAt(layers.InitPath, err))
	}
	for _, layer := range d.AsStaged().Layers {
		if !strings.HasPrefix(program, s.root.Path(layer.Dir)) {
			continue
		}
		report, err := store.New(s.root).Check(ctx, digest.Digest(layer.DiffID))
		if err != nil {
			return err
		}
		for _, damage := range report.Damage() {
			if damage.Path == program {
				return fmt.Errorf("deployment %d could not start: %w", d.Number, damage)
			}
		}
	}
	if err := h.repairBoot(s, d); err != nil {
		return fmt.Errorf("deployment %d could not start: %w", d.Number, err)
	}
	return nil
}
