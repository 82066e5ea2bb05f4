package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/remount"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/layers"
)

// The failures of a repair that the command line has advice for.
var (
	ErrBootNotMounted = errors.New("the boot partition is not mounted")
	ErrNoSource       = errors.New("no image has the layer")
)

// repair is one run of the command. Each part reads the host anew, since it rests on the parts before it.
type repair struct {
	*Host
	s       *state
	request backend.Request
	result  backend.Repaired
	// failures holds each cause of what is left, once.
	failures []error
	// opened holds the images that were asked for, by reference.
	opened map[string]func() (*backend.Candidate, error)
	close  []func()
}

// Repair implements backend.Repairer.
func (h *Host) Repair(ctx context.Context, request backend.Request) (*backend.Repaired, error) {
	r := &repair{Host: h, request: request, opened: map[string]func() (*backend.Candidate, error){}}
	r.result.Repaired, r.result.Unrepaired = []backend.Damage{}, []backend.Damage{}
	defer func() {
		for _, done := range r.close {
			done()
		}
	}()
	// A flipped byte may pass for a newer format, at which all reading stops.
	r.restoreRecords()
	for _, part := range []func(context.Context) error{r.checkBootMounted, r.records, r.layers, r.deployments, r.partition, r.finish} {
		var unusable, err error
		if r.s, unusable, err = h.readDamaged(); err == nil && unusable != nil && host.DamageAt("", unusable).Path == r.s.partition.Dir {
			err = fmt.Errorf("%s cannot be read: check it with fsck, or make it anew and mount it there", r.s.partition.Dir)
		}
		if err = cmp.Or(err, context.Cause(ctx)); err == nil {
			err = part(ctx)
		}
		if err != nil && len(r.result.Repaired)+len(r.result.Unrepaired) == 0 {
			return nil, err
		} else if err != nil {
			return &r.result, err
		}
	}
	if len(r.failures) > 0 {
		// The same command may well work later, whatever an image was refused for.
		kind := errdefs.Failure
		if slices.ContainsFunc(r.failures, func(err error) bool { return errdefs.KindOf(err) == errdefs.NoSpace }) {
			kind = errdefs.NoSpace
		}
		return &r.result, errdefs.Errorf(kind, "%s could not be repaired:\n%w", notice.Count(len(r.result.Unrepaired), "damaged path"), errors.Join(r.failures...))
	}
	return &r.result, nil
}

func (r *repair) restoreRecords() {
	names := []string{r.Root.SettingsPath(), r.Root.Path(failuresFile)}
	numbers, _ := r.Root.DeploymentNumbers()
	for _, number := range numbers {
		names = append(names, r.Root.RecordPath(number))
	}
	for _, name := range names {
		if damage := host.CheckDocument(name); damage != nil && errors.Is(host.ReadDocument(name, new(struct{})), host.ErrNewerFormat) && host.RestoreDocument(name) == nil {
			r.report(damage, "", nil)
		}
	}
}

// checkBootMounted tells a blank boot partition from one that is not mounted, where it can.
func (r *repair) checkBootMounted(context.Context) error {
	if mounted, _ := mountinfo.Mounted(r.s.partition.Dir); mounted || len(r.s.entries) > 0 || !r.s.loader.StartsKernel() {
		return nil
	}
	if _, named := kargs.Lookup(r.s.settings.KernelArguments, sysroot.BootArgument); named || r.Root.Live {
		return errdefs.Mark(ErrBootNotMounted, fmt.Errorf("the boot partition is not mounted at %s", r.s.partition.Dir))
	}
	r.Log.Warnf("%s is no mount point, and is filled as the boot partition; if the host has a real one, mount it there and repair again", r.s.partition.Dir)
	return nil
}

func (r *repair) report(damage *host.DamageError, detail string, failure error) {
	if failure == nil {
		r.result.Repaired = append(r.result.Repaired, backend.Damage{Path: damage.Path, Problem: damage.Problem, Detail: detail})
		return
	}
	if slices.ContainsFunc(r.result.Unrepaired, func(d backend.Damage) bool { return d.Path == damage.Path }) {
		return
	}
	// Its advice would be to repair.
	if host.IsDamaged(failure) {
		failure = errors.New(failure.Error())
	}
	r.result.Unrepaired = append(r.result.Unrepaired, backend.Damage{Path: damage.Path, Problem: damage.Problem, Detail: failure.Error()})
	if !slices.ContainsFunc(r.failures, func(err error) bool { return err.Error() == failure.Error() }) {
		r.failures = append(r.failures, failure)
	}
}

func (r *repair) fix(found []finding) {
	for _, f := range found {
		if f.fix == nil {
			continue
		}
		err := r.Root.EvenIfFull(f.fix)
		r.report(f.DamageError, f.detail, err)
		r.result.Reboot = r.result.Reboot || err == nil && r.isMounted(f.mountedBy)
	}
}

// isMounted reports whether a running system uses a deployment's files.
func (r *repair) isMounted(number int) bool {
	if r.s.booted == nil || number != r.s.booted.Number {
		return slices.Contains(r.s.inUse, number)
	}
	top, _ := mountedAt(r.Root, r.s.booted.Deployment)
	return top != ""
}

func (r *repair) records(ctx context.Context) error {
	r.fix(r.s.checkRecords(true))
	for _, d := range r.s.deployments() {
		if d.Digest == unknown || len(d.DiffIDs) == 0 && host.CheckDocument(r.Root.RecordPath(d.Number)) != nil {
			r.identify(ctx, d.Deployment)
		}
		r.fix(r.s.checkDeploymentRecords(d, true))
	}
	return nil
}

// identify completes a salvaged record, if its name still leads to an image with its layers.
func (r *repair) identify(ctx context.Context, d *sysroot.Deployment) {
	src, err := r.open(ctx, d.Image)
	if err != nil || len(src.Layers) > len(d.Layers) {
		return
	}
	for i, layer := range src.Layers {
		if d.Layers[i] != store.Locate(layer.DiffID) {
			return
		}
	}
	d.Digest, d.IndexDigest, d.DiffIDs = src.Digest.String(), src.IndexDigest.String(), src.DiffIDs()
}

// open asks once for each image.
func (r *repair) open(ctx context.Context, name string) (*backend.Candidate, error) {
	if r.opened[name] == nil {
		var src *backend.Candidate
		request := r.request
		var err error
		if request.Ref, err = registry.Parse(name); name == unknown {
			err = errors.New("the name of its image is lost")
		} else if err == nil {
			src, err = r.Host.open(ctx, r.s, request)
		}
		if r.opened[name] = func() (*backend.Candidate, error) { return src, err }; err == nil {
			r.close = append(r.close, src.Close)
		}
	}
	return r.opened[name]()
}

// source finds a layer: among those that a host makes itself, then in each image
// that had it, and last under those images' tags, which may have moved.
func (r *repair) source(ctx context.Context, diffID digest.Digest) (backend.Layer, error) {
	var names, tags []string
	if r.request.Ref.Name != "" {
		names = append(names, r.request.Ref.String())
	}
	for _, d := range r.s.users(diffID) {
		if !slices.Contains(d.DiffIDs, diffID.String()) {
			below := &sysroot.Deployment{Layers: d.Layers[:slices.Index(d.Layers, store.Locate(diffID))]}
			parents, _ := r.parentsLayer(below)
			applier, _ := r.localLayer(layerfs.Image(r.Root, below))
			if made := []backend.Layer{parents, applier}; indexOfLayer(made, diffID) >= 0 {
				return made[indexOfLayer(made, diffID)], nil
			}
		}
		if ref, err := registry.Parse(d.Image); err == nil && d.Digest != unknown {
			names = append(names, ref.Pinned(digest.Digest(cmp.Or(d.IndexDigest, d.Digest))))
		}
		tags = append(tags, d.Image)
	}
	if d := r.s.downloadRecord(); slices.Contains(d.Config.RootFS.DiffIDs, diffID) {
		if ref, err := registry.Parse(d.Image); err == nil {
			names = append(names, ref.Pinned(cmp.Or(d.IndexDigest, d.Digest)))
		}
	}
	var cause error
	for _, name := range append(names, tags...) {
		src, err := r.open(ctx, name)
		if err == nil && indexOfLayer(src.Layers, diffID) >= 0 {
			return src.Layers[indexOfLayer(src.Layers, diffID)], nil
		}
		// Each further try would wait as long.
		if cause = cmp.Or(cause, err); registry.IsUnreachable(err) {
			break
		}
	}
	return backend.Layer{}, errdefs.Mark(ErrNoSource, fmt.Errorf("cannot fetch layer %s: %w", registry.Short(diffID), cmp.Or(cause, errors.New("no image of this host has it"))))
}

func indexOfLayer(all []backend.Layer, diffID digest.Digest) int {
	return slices.IndexFunc(all, func(layer backend.Layer) bool { return layer.DiffID == diffID })
}

// sources returns where the repair of a layer turns.
func (s *state) sources(minFree *int64, layer func() (backend.Layer, error)) store.Sources {
	from := store.Sources{Layer: layer, CheckRoom: func(need layers.Usage) error {
		if err := space.Measure([]space.Need{{Dir: s.root.Dir, Usage: need}}, minFree).Err(); err != nil {
			return backend.NoSpace(err)
		}
		return nil
	}}
	for _, d := range s.deployments() {
		kernel := s.partition.Stored(d.Kernel)
		from.Copies = append(from.Copies, kernel.Image, kernel.Initramfs, s.root.DeploymentPath(d.Number, sysroot.InitFile))
	}
	return from
}

func (r *repair) layers(ctx context.Context) error {
	reports, err := r.s.checkLayers(ctx, map[digest.Digest]bool{})
	// A layer that the host has made rests on the image's.
	isLocal := func(report *store.Report) int {
		if slices.ContainsFunc(r.s.users(report.DiffID), func(d *slot) bool { return slices.Contains(d.DiffIDs, report.DiffID.String()) }) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(reports, func(a, b *store.Report) int { return isLocal(a) - isLocal(b) })
	for _, report := range reports {
		users, detail := r.s.users(report.DiffID), ""
		repaired, err := r.store().Repair(ctx, report, r.s.sources(r.request.MinFree, func() (backend.Layer, error) { return r.source(ctx, report.DiffID) }))
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			repaired = report.Damage()
		}
		if err != nil && len(users) == 0 && len(r.s.inUse) == 0 {
			detail, err = "no deployment has the layer, so it is removed", r.store().Remove([]digest.Digest{report.DiffID})
		}
		for _, damage := range r.s.withInits(repaired) {
			r.report(damage, detail, err)
		}
		r.result.Reboot = r.result.Reboot || err == nil && slices.ContainsFunc(users, func(d *slot) bool { return r.isMounted(d.Number) })
	}
	return err
}

func (r *repair) deployments(context.Context) error {
	for _, d := range r.s.deployments() {
		found := r.s.checkDeployment(d, true)
		// A damaged init in the layer may have left the deployment with the only sound one.
		if program, _ := r.s.initProgram(d.Deployment); slices.ContainsFunc(r.result.Unrepaired, func(left backend.Damage) bool { return left.Path == program }) {
			found = slices.DeleteFunc(found, func(f finding) bool { return f.Path == r.Root.DeploymentPath(d.Number, sysroot.InitFile) })
		}
		r.fix(found)
	}
	return nil
}

func (r *repair) partition(context.Context) error {
	found := r.s.checkPartition(true)
	var need layers.Usage
	for _, f := range found {
		need = need.Plus(host.FileNeeds(f.onBoot))
	}
	var refusal error
	if err := space.Measure([]space.Need{{Dir: r.s.partition.Dir, Usage: need}}, r.request.MinFree).Err(); err != nil && len(found) > 0 {
		refusal = backend.NoSpace(err)
	} else if _, err := r.settings(); err != nil {
		refusal = err
	}
	for i, f := range found {
		if refusal != nil {
			found[i].fix = nil
			r.report(f.DamageError, "", refusal)
		} else if strings.HasSuffix(f.Path, ".efi") || strings.HasSuffix(f.Path, ".EFI") {
			found[i].fix = r.unlessLayersAreDamaged(f.fix)
		}
	}
	r.fix(found)
	return nil
}

// unlessLayersAreDamaged keeps a loader that nothing vouches for off the partition.
func (r *repair) unlessLayersAreDamaged(fix func() error) func() error {
	if slices.ContainsFunc(r.result.Unrepaired, func(left backend.Damage) bool { return strings.Contains(left.Path, "/systemd/boot/efi/") }) {
		return func() error { return errors.New("the image's loader is damaged too") }
	}
	return fix
}

// finish checks the outcome, and makes again what a host may lack without being damaged.
func (r *repair) finish(context.Context) error {
	s, unusable, err := r.readDamaged()
	if err != nil {
		return err
	}
	for _, f := range s.check(unusable, false) {
		r.report(f.DamageError, "", errors.New("it cannot be made again from what is left: apply an image"))
	}
	r.result.Repaired = slices.DeleteFunc(r.result.Repaired, func(done backend.Damage) bool {
		return slices.ContainsFunc(r.result.Unrepaired, func(left backend.Damage) bool { return left.Path == done.Path })
	})
	s.refreshCopies(nil)
	_, _, _ = r.Root.KeepReserve(), r.store().Sweep(), s.partition.RemoveUnfinished()
	if s.loader.StartsKernel() && len(s.entries) > 0 {
		_ = s.partition.Prepare()
	}
	if s.booted != nil {
		r.forgetDamage(s.booted.Deployment)
	}
	// On a full disk this error would hide why the damage is left.
	if err = r.noteFound(r.result.Unrepaired); err != nil && len(r.result.Unrepaired) > 0 {
		r.Log.Warnf("`status` may not show the damage that is left: %v", err)
		err = nil
	}
	// A repair that was killed may have left its writes to this one to sync.
	return cmp.Or(err, durable.SyncFS(r.Root.Path()), durable.SyncFS(s.partition.Dir))
}

// forgetDamage has d's mounts look at their layers again. They remember a file that was missing.
func (h *Host) forgetDamage(d *sysroot.Deployment) {
	top, err := mountedAt(h.Root, d)
	if err == nil && top != "" {
		err = remount.DropCaches(top)
	}
	if err != nil {
		h.Log.Warnf("the running system may show repaired files only after a reboot: %v", err)
	}
}
