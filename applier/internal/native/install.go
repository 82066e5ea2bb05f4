package native

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// InstallOptions are the choices for a new host.
type InstallOptions struct {
	backend.Request
	Settings sysroot.Settings
	Seed     activate.SeedOptions
}

// Install makes the first deployment of an offline host. A host exists from its
// first boot entry on; until then, an install starts over with the layers it has.
func (h *Host) Install(ctx context.Context, opts InstallOptions) (*backend.Result, error) {
	if err := errors.Join(checkArguments(opts.Settings.KernelArguments), store.CheckPath(h.Root.Dir)); err != nil {
		return nil, err
	}
	s, err := h.loadNew(opts.Settings)
	if err != nil {
		return nil, err
	}
	src, err := h.openNew(ctx, s, opts)
	if err != nil {
		return nil, err
	}
	defer src.Close()
	if opts.DryRun {
		return h.install(ctx, s, src, opts)
	}

	// The lock needs a directory, and a refusal must precede even that.
	if _, err := os.Lstat(h.Root.Path()); errors.Is(err, fs.ErrNotExist) {
		if err := h.makeHome(s, src); err != nil {
			return nil, err
		}
	}
	unlock, err := h.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if s, err = h.loadNew(opts.Settings); err != nil {
		return nil, err
	}
	return h.install(ctx, s, src, opts)
}

func (h *Host) openNew(ctx context.Context, s *state, opts InstallOptions) (*backend.Candidate, error) {
	if !opts.Seed.Generic {
		return h.open(ctx, s, opts.Request)
	}
	// A new disk has no registry settings, so those of this machine and its user count.
	own := func() (string, func(), error) { return "", func() {}, nil }
	return backend.Open(ctx, opts.Request, backend.Site{NeedsKernel: true, Settings: own, Log: h.Log})
}

// checkLoader refuses an image from which no whole disk can be made, since nobody adds a loader to that.
func (st *staging) checkLoader(context.Context) error {
	if st.seed == nil || !st.seed.Generic {
		return nil
	}
	program, source, err := bootloader.ReadLoader(layerfs.Image(st.Root, st.d), st.src.Config.Architecture)
	if err = tree.IgnoreMissing(err); err == nil && len(program) == 0 {
		return st.src.Refuse("it has no boot loader at %s, so the disk would not boot: add systemd-boot to the base", source)
	}
	return err
}

func (h *Host) makeHome(s *state, src *backend.Candidate) error {
	if _, err := h.plan(s, src, true); err != nil {
		return err
	}
	if err := store.CheckWritable(h.Root.Dir); err != nil {
		return err
	}
	if err := os.MkdirAll(h.Root.Dir, 0o755); err != nil {
		return err
	}
	return os.MkdirAll(h.Root.Path(), 0o700)
}

func (h *Host) install(ctx context.Context, s *state, src *backend.Candidate, opts InstallOptions) (*backend.Result, error) {
	if len(s.entries) == 0 {
		s.slots = nil
		return h.stage(ctx, s, &staging{src: src, seed: &opts.Seed})
	}
	// This very install may have been cut off between its commit and its exit.
	if s.staged == nil || s.staged.Digest != src.Digest.String() {
		return nil, h.taken()
	}
	return &backend.Result{Outcome: backend.Unchanged, DryRun: opts.DryRun, Deployment: describe(s.staged.Deployment)}, nil
}

// loadNew reads a sysroot that is empty, or holds an install that has never booted.
func (h *Host) loadNew(wanted sysroot.Settings) (*state, error) {
	if booted, _, _ := h.Root.BootedNumber(); h.Root.Live || booted > 0 {
		return nil, h.taken()
	}
	old, err := h.Root.Settings()
	if errors.Is(err, fs.ErrNotExist) {
		for _, sign := range []string{"bin", "usr/bin", "etc/passwd", "ostree"} {
			if there, err := host.Exists(filepath.Join(h.Root.Dir, sign)); err != nil {
				return nil, err
			} else if there {
				return nil, errdefs.Errorf(errdefs.BadInput, "%s holds another system (it has %s): install into an empty filesystem or directory", h.Root.Dir, sign)
			}
		}
		return h.read(wanted)
	}
	if err != nil {
		return nil, err
	}
	s, err := h.read(old)
	if err != nil {
		return nil, err
	}
	same := old.NoBootloader == wanted.NoBootloader && slices.Equal(old.KernelArguments, wanted.KernelArguments)
	if s.booted != nil || len(s.entries) > 0 && !same {
		return nil, h.taken()
	}
	return h.read(wanted)
}

// ErrInstalled marks a sysroot that holds a host already.
var ErrInstalled = errors.New("a host is already installed")

func (h *Host) taken() error {
	return errdefs.Mark(ErrInstalled, errdefs.Errorf(errdefs.BadInput, "a host is already installed in %s: update it with `hostlayer-applier apply`", h.Root.Dir))
}
