package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs/kargsd"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// staging is one new deployment on its way to its boot entry. Until that entry
// exists, all that it has written is garbage to any other command.
type staging struct {
	*Host
	s      *state
	src    *backend.Candidate
	d      *sysroot.Deployment
	deltas *deltas
	// seed is set for the first deployment of a host.
	seed *activate.SeedOptions
	// download is set where the layers are only kept, and arguments where the host's own change.
	download  *download
	arguments *[]string
	// settings are the host's, with this deployment's kernel arguments.
	settings sysroot.Settings
	kernel   bootloader.Kernel
	// contents is set once the image has been inspected.
	contents *layers.Contents
	// unchecked holds the layers that were on the host already, and have not been read.
	unchecked []backend.Layer
	// readAhead tells whether one of hostlayer's own layers seemed sound before the pull.
	readAhead map[digest.Digest]func() bool
}

// Stage implements backend.Backend.
func (h *Host) Stage(ctx context.Context, src *backend.Candidate) (*backend.Result, error) {
	s, err := h.load()
	if err != nil {
		return nil, err
	}
	return h.stage(ctx, s, &staging{src: src})
}

func (h *Host) preview(s *state, src *backend.Candidate, found *deltas, installing bool) (*backend.Result, error) {
	if src.Needs == nil && !src.OnHost {
		h.Log.Warnf("%s does not declare its sizes as `hostlayer build` does, so the space it needs is an estimate", src.Ref)
	}
	plan, err := h.plan(s, src, installing)
	if err != nil {
		return nil, err
	}
	found.count(plan)
	for _, fs := range plan.Space.Unknown() {
		h.Log.Warnf("%s", fs)
	}
	result := &backend.Result{Outcome: backend.Staged, DryRun: src.Request.DryRun, Deployment: *src.Describe(), Plan: plan}
	result.Number = s.nextNumber()
	return result, nil
}

func (h *Host) stage(ctx context.Context, s *state, st *staging) (*backend.Result, error) {
	src, seed := st.src, st.seed
	st.deltas = h.findDeltas(ctx, s, src)
	defer st.deltas.close()
	if src.Request.DryRun {
		return h.preview(s, src, st.deltas, seed != nil)
	}
	d := &sysroot.Deployment{Number: s.nextNumber(), Image: src.Ref.String(), Digest: src.Digest.String(), IndexDigest: src.IndexDigest.String(), DiffIDs: src.DiffIDs()}
	incoming := sweep{spare: src.Layers}
	defer st.startReading(ctx, h.store())()
	err := h.collect(s.settings, incoming)
	if err == nil {
		s, err = h.read(s.settings)
	}
	if err != nil {
		return nil, fmt.Errorf("collect garbage: %w", err)
	}
	result, err := h.preview(s, src, st.deltas, seed != nil)
	if err != nil {
		return nil, err
	}
	result.Number = d.Number
	st.Host, st.s, st.d = h, s, d
	err = st.run(ctx)
	// Finished layers wait for the next try, unless they fill the disk or are of no use.
	if code := errdefs.KindOf(err); code == errdefs.NoSpace || code == errdefs.BadInput {
		incoming = sweep{}
	}
	if err == nil && st.download == nil && st.arguments == nil {
		// The deployment has the layers now, or another image has taken the download's place.
		_ = durable.Remove(h.Root.Path(downloadFile))
	}
	h.tidy(s, incoming)
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (st *staging) run(ctx context.Context) error {
	steps := []func(context.Context) error{st.begin, st.pull, st.checkKernelLayers, st.restoreParents, st.inspect, st.checkLoader, st.chooseKernel, st.checkActivation}
	if st.download != nil {
		steps = append(steps, st.keepDownload)
	} else {
		steps = append(steps, st.write, st.placeBootFiles, st.commit)
	}
	for _, step := range steps {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (st *staging) begin(context.Context) (err error) {
	if st.settings, err = st.s.bootedSettings(); err != nil {
		return err
	}
	if st.arguments != nil {
		st.settings.KernelArguments = *st.arguments
	}
	if err := st.Root.KeepReserve(); err != nil || st.seed == nil {
		return err
	}
	return st.Root.WriteSettings(st.s.settings)
}

func (st *staging) pull(ctx context.Context) error { return st.add(ctx, st.deltas.layers()...) }

func (st *staging) add(ctx context.Context, wanted ...backend.Layer) error {
	for _, layer := range wanted {
		st.d.Layers = append(st.d.Layers, store.Locate(layer.DiffID))
	}
	if err := st.checkShared(ctx, wanted); err != nil {
		return err
	}
	return st.store().Pull(ctx, wanted)
}

// inspect makes the checks that need the image's files, and adds an applier where there is none.
func (st *staging) inspect(ctx context.Context) error {
	image := layerfs.Image(st.Root, st.d)
	var errRead error
	contents, problem := layers.ReadContents(func(name string) ([]byte, error) {
		data, err := tree.Read(image, name)
		errRead = cmp.Or(errRead, tree.IgnoreMissing(err))
		return data, err
	})
	if problem == nil {
		st.contents = contents
		st.d.KernelArguments, problem = kargsd.Read(image, st.src.Config.Architecture, contents.Summary.KernelArguments)
		if errdefs.KindOf(problem) != errdefs.BadInput {
			errRead = cmp.Or(errRead, problem)
		}
	}
	if problem == nil {
		_, problem = bootloader.CommandLine(st.settings, st.d)
	}
	unbootable, errBoot := checkBootable(image)
	problem = errors.Join(problem, unbootable)
	var errKernel error
	if st.kernel, errKernel = findKernel(image); st.kernel.Image == "" && st.s.loader.StartsKernel() {
		problem = errors.Join(problem, backend.ErrNoKernel)
	}
	hasInit, errInit := hasProgram(image, layers.InitPath)
	hasApplier, errApplier := hasProgram(image, layers.ApplierPath)
	if err := cmp.Or(errRead, errBoot, errKernel, errInit, errApplier); err != nil {
		return err
	}
	if problem != nil {
		return st.src.Refuse("%w", problem)
	}
	if err := st.src.CheckSettings(image, st.Log); err != nil || hasInit && hasApplier {
		return err
	}
	st.Log.Infof("the image has no applier, so the running one is added as a local layer")
	local, err := st.localLayer(image)
	if err != nil {
		return err
	}
	return st.add(ctx, local)
}

// chooseKernel checks the boot partition again, now that the true sizes are known.
func (st *staging) chooseKernel(context.Context) (err error) {
	if !st.s.loader.StartsKernel() {
		return nil
	}
	if st.d.Kernel = st.s.sharedKernel(st.kernel); st.d.Kernel != "" {
		return nil
	}
	partition := st.s.partition
	if st.Root.Live && st.s.booted != nil {
		if err := partition.CheckSuccessor(st.s.booted.Kernel, st.kernel); err != nil {
			return st.src.Refuse("%w", err)
		}
	}
	if st.d.Kernel, err = st.kernel.Name(); err != nil || partition.HasKernel(st.d.Kernel) {
		return err
	}
	return st.checkRoom(space.Need{Dir: partition.Dir, Usage: st.s.loader.Needs(st.kernel.Size())})
}

func (st *staging) write(context.Context) error {
	if err := os.MkdirAll(st.Root.DeploymentPath(st.d.Number), 0o755); err != nil {
		return err
	}
	if err := st.Root.WriteDeployment(st.d); err != nil {
		return err
	}
	if !slices.Equal(st.settings.KernelArguments, st.s.settings.KernelArguments) {
		if err := st.s.writeArguments(st.d.Number, st.settings.KernelArguments); err != nil {
			return err
		}
	}
	if err := st.s.linkInit(st.d); err != nil {
		return fmt.Errorf("give the deployment its init: %w", err)
	}
	if err := activate.Prepare(st.Root, st.d); err != nil {
		return err
	}
	if st.seed != nil {
		if err := activate.Seed(st.Root, st.d, *st.seed); err != nil {
			return err
		}
	}
	if err := activate.Trial(st.Root, st.d); err != nil {
		return fmt.Errorf("the trial mount of %s failed: %w", st.src.Ref, err)
	}
	return nil
}

func (st *staging) placeBootFiles(context.Context) error {
	if err := st.s.loader.FollowEntries(st.Log); err != nil {
		return err
	}
	if err := st.repairBootFiles(); err != nil {
		return err
	}
	// A host that has no loader got the warning at its install.
	log := st.Log
	if st.seed == nil {
		log = nil
	}
	return st.s.loader.Install(st.d.Kernel, st.kernel, layerfs.Image(st.Root, st.d), log)
}

// commit makes the deployment the next to boot. One that it replaces is still
// whole, and loses its entry only afterwards.
func (st *staging) commit(context.Context) error {
	if err := durable.SyncFS(st.Root.Path()); err != nil {
		return err
	}
	entry := bootloader.Entry{Version: st.s.nextVersion(), Deployment: st.d.Number}
	// Before a host's first boot there is nothing to fall back to.
	if st.s.booted != nil {
		entry.Counted, entry.Left = true, bootloader.Tries
	}
	if err := st.s.partition.Write(entry, st.settings, st.d); err != nil {
		return err
	}
	st.s.noteEntry(entry, false)
	return nil
}
