package deploy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/store"
	"github.com/hostlayer/hostlayer/internal/exit"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// source is an image that has passed every check that needs no layer.
type source struct {
	*registry.Image
	request Request
	// needs is nil for a foreign image.
	needs *layers.Needs
	// layers run from the lowest to the highest, each once.
	layers []store.Layer
	// stored holds each layer's size in transit.
	stored map[digest.Digest]int64
	close  func()
}

func (h *Host) open(ctx context.Context, s *state, request Request) (*source, error) {
	opts := request.Registry
	opts.Log = h.Log
	if opts.TempDir == "" && h.Root.Live && os.Getenv("TMPDIR") == "" {
		// A host's /tmp is memory.
		opts.TempDir = "/var/tmp"
	}
	if err := checkArchiveSpace(request, opts.TempDir); err != nil {
		return nil, err
	}
	var forget func()
	var err error
	if opts.Root, forget, err = s.registrySettings(); err != nil {
		return nil, fmt.Errorf("read the host's registry settings: %w", err)
	}
	img, err := registry.Open(ctx, request.Ref, opts)
	if err != nil {
		forget()
		return nil, err
	}
	src := &source{Image: img, request: request, close: func() {
		_ = img.Close()
		forget()
	}}
	if err = src.check(ctx, !s.settings.NoBootloader); err == nil {
		err = src.listLayers()
	}
	if err != nil {
		src.close()
		return nil, err
	}
	return src, nil
}

// checkArchiveSpace comes before opening an archive, which unpacks all of it.
func checkArchiveSpace(request Request, tempDir string) error {
	if request.Ref.Transport != registry.Archive {
		return nil
	}
	if tempDir == "" {
		tempDir = os.TempDir()
	}
	var need layers.Usage
	if info, err := os.Stat(request.Ref.Name); err == nil {
		need = layers.Usage{Bytes: tarball.Blocks(info.Size()), Inodes: 1}
	}
	if err := space.Measure([]space.Need{{Dir: tempDir, Usage: need}}, request.MinFree).Err(); err != nil {
		return fmt.Errorf("%w\nthe archive is unpacked there: set TMPDIR to a place with more room", err)
	}
	return nil
}

func (src *source) check(ctx context.Context, needsKernel bool) (err error) {
	if want := src.request.ExpectDigest; want != "" && want != src.Digest && want != src.IndexDigest {
		return exit.Errorf(exit.BadInput, "%s has the digest %s, and --expect-digest asks for %s: check the tag, or name the image by its digest", src.Ref, cmp.Or(src.IndexDigest, src.Digest), want)
	}
	if err := src.CheckPolicy(ctx); err != nil {
		return err
	}
	if platform := src.Config.Platform; platform.OS != "linux" || platform.Architecture != runtime.GOARCH {
		return src.refuse("it is for %s/%s, and this host's architecture is linux/%s: build it on a base for this one", platform.OS, platform.Architecture, runtime.GOARCH)
	}
	if src.needs, err = layers.ReadNeeds(src.Manifest.Annotations, len(src.Manifest.Layers)); err != nil {
		return src.refuse("%w", err)
	}
	if needsKernel && src.needs != nil && src.needs.Kernel.Size == 0 {
		return src.refuse(noKernel)
	}
	return nil
}

const noKernel = "it has no kernel in /usr/lib/modules or /boot: add one to the base (a host that is installed with --no-bootloader needs none)"

func (src *source) refuse(format string, args ...any) error {
	return exit.Errorf(exit.BadInput, "cannot deploy %s: %w", src.Ref, fmt.Errorf(format, args...))
}

func (src *source) listLayers() error {
	src.stored = map[digest.Digest]int64{}
	// Overlayfs refuses a directory that comes twice, and the higher one hides the lower anyway.
	for i, diffID := range slices.Backward(src.Config.RootFS.DiffIDs) {
		if _, seen := src.stored[diffID]; seen {
			continue
		}
		if diffID.Validate() != nil || diffID.Algorithm() != digest.SHA256 {
			return src.refuse("layer %d has the diff ID %q, which is no SHA-256 digest: build the image again", i+1, diffID)
		}
		src.stored[diffID] = src.Manifest.Layers[i].Size
		layer := store.Layer{DiffID: diffID, Read: func(ctx context.Context, use func(io.Reader) error) error {
			return src.ReadLayer(ctx, i, use)
		}}
		if src.needs == nil {
			layer.Needs, layer.Limit = estimate(src.stored[diffID], src.Manifest.Layers[i].Digest != diffID)
		} else {
			layer.Needs, layer.Limit = src.needs.Layers[i], declaredLimit(src.needs.Layers[i])
		}
		if !plausible(layer.Needs.Bytes, layer.Needs.Inodes, layer.Needs.Tar, layer.Needs.Entries, src.stored[diffID]) {
			return src.refuse("it declares an impossible size for layer %d: build the image again", i+1)
		}
		src.layers = append(src.layers, layer)
	}
	slices.Reverse(src.layers)
	if n := src.needs; n != nil && !plausible(n.Kernel.Size, n.Initramfs.Size, n.Seed.Bytes, n.Seed.Inodes, n.StateFiles.Bytes, n.StateFiles.Inodes) {
		return src.refuse("it declares an impossible size: build the image again")
	}
	return nil
}
