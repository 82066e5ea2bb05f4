package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/delta"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/settings"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Request names an image and how to get it.
type Request struct {
	Ref      registry.Ref
	Registry registry.Options
	// ExpectDigest, if set, must be the digest of the image or of its index.
	ExpectDigest digest.Digest
	// MinFree replaces the default reserve of the space check.
	MinFree *int64
	// Forced takes an image whose settings this applier cannot read, as a newer applier may.
	Forced bool
	// DryRun checks all that needs no layer, and writes nothing.
	DryRun bool
}

// Candidate is an image that has passed every check that needs no layer.
type Candidate struct {
	*registry.Image
	Request Request
	// Needs is nil for a foreign image, whose sizes in Layers are estimates.
	Needs *layers.Needs
	// Layers run from the lowest to the highest, each once.
	Layers []Layer
	// Stored holds each layer's size in transit.
	Stored map[digest.Digest]int64

	// OnHost is true for an image that was opened from the host's own records, all of whose layers are there.
	OnHost bool

	forget func()
}

// Site is the host for which an image is opened.
type Site struct {
	Live, NeedsKernel bool
	// Settings returns a root that holds an offline host's registry settings, until forget is called.
	Settings func() (root string, forget func(), err error)
	Log      *notice.Log
}

// Open checks digest, signature policy, platform and declared sizes. The caller closes the image.
func Open(ctx context.Context, request Request, site Site) (_ *Candidate, err error) {
	opts := request.Registry
	opts.Root, opts.Log = "/", site.Log
	if opts.TempDir == "" && site.Live && os.Getenv("TMPDIR") == "" {
		// A host's /tmp is memory.
		opts.TempDir = "/var/tmp"
	}
	if err := checkArchiveSpace(request, opts.TempDir); err != nil {
		return nil, err
	}
	src := &Candidate{Request: request, forget: func() {}}
	if !site.Live {
		if opts.Root, src.forget, err = site.Settings(); err != nil {
			return nil, fmt.Errorf("read the host's registry settings: %w", err)
		}
	}
	if src.Image, err = registry.Open(ctx, request.Ref, opts); err != nil {
		src.forget()
		return nil, err
	}
	if err = src.check(ctx, site.NeedsKernel); err == nil {
		err = src.listLayers()
	}
	if err == nil {
		return src, nil
	}
	src.Close()
	if src.Mirror == "" || request.Ref.Digest != "" || !errors.As(err, new(*DigestError)) {
		return nil, err
	}
	// The mirror may be behind.
	request.Registry.NoMirrors = true
	own, errOwn := Open(ctx, request, site)
	if errOwn != nil {
		return nil, fmt.Errorf("the mirror %s has %s for that tag; %w", src.Mirror, src.Digest, errOwn)
	}
	return own, nil
}

// Reopen returns an image that has passed Open before, from its manifest and config alone.
func Reopen(request Request, image *registry.Image) (_ *Candidate, err error) {
	src := &Candidate{Image: image, Request: request, OnHost: true}
	if err := src.checkDigest(); err != nil {
		return nil, err
	}
	if src.Needs, err = layers.ReadNeeds(src.Manifest.Annotations, len(src.Manifest.Layers)); err != nil {
		return nil, err
	}
	return src, src.listLayers()
}

// Describe returns the image as a deployment with no number.
func (src *Candidate) Describe() *Deployment {
	return &Deployment{Image: src.Ref.String(), Digest: src.Digest.String(), IndexDigest: src.IndexDigest.String()}
}

// DiffIDs returns those of the image's layers as its config lists them, with any repeats.
func (src *Candidate) DiffIDs() (all []string) {
	for _, diffID := range src.Config.RootFS.DiffIDs {
		all = append(all, diffID.String())
	}
	return all
}

// Unpacked returns what one of the image's layers takes on a host.
func (src *Candidate) Unpacked(diffID digest.Digest) layers.LayerNeeds {
	return src.Layers[slices.IndexFunc(src.Layers, func(layer Layer) bool { return layer.DiffID == diffID })].Needs
}

// Deltas returns those that are published beside the image. They are not waited for long, since a plain pull does as well.
func (src *Candidate) Deltas(ctx context.Context) (*delta.List, error) {
	opts := src.Options()
	opts.Attempts, opts.Stall = 2, cmp.Or(opts.Stall, 20*time.Second)
	return delta.Find(ctx, src.Ref, src.Digest, opts)
}

// ShortName names one of the image's layers in a message, as its download does.
func (src *Candidate) ShortName(diffID digest.Digest) string {
	return registry.Short(src.Manifest.Layers[slices.Index(src.Config.RootFS.DiffIDs, diffID)].Digest)
}

// Close frees the image and the host's registry settings.
func (src *Candidate) Close() {
	if !src.OnHost {
		_ = src.Image.Close()
		src.forget()
	}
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
		need = tarball.FileUsage(info.Size())
	}
	if err := space.Measure([]space.Need{{Dir: tempDir, Usage: need}}, request.MinFree).Err(); err != nil {
		return fmt.Errorf("%w\nthe archive is unpacked there: set TMPDIR to a place with more room", err)
	}
	return nil
}

func (src *Candidate) checkDigest() error {
	if want := src.Request.ExpectDigest; want != "" && want != src.Digest && want != src.IndexDigest {
		return errdefs.With(errdefs.BadInput, &DigestError{Ref: src.Ref, Got: cmp.Or(src.IndexDigest, src.Digest), Want: want})
	}
	return nil
}

func (src *Candidate) check(ctx context.Context, needsKernel bool) (err error) {
	if err := src.checkDigest(); err != nil {
		return err
	}
	if err := src.CheckPolicy(ctx); errdefs.KindOf(err) == errdefs.Refused {
		return &PolicyError{err, src.Describe()}
	} else if err != nil {
		return err
	}
	if platform := src.Config.Platform; platform.OS != "linux" || platform.Architecture != runtime.GOARCH {
		return src.Refuse("it is for %s/%s, and this host's architecture is linux/%s: build it on a base for this one", platform.OS, platform.Architecture, runtime.GOARCH)
	}
	if src.Needs, err = layers.ReadNeeds(src.Manifest.Annotations, len(src.Manifest.Layers)); err != nil {
		return src.Refuse("%w", err)
	}
	if needsKernel && src.Needs != nil && src.Needs.Kernel.Size == 0 {
		return src.Refuse("%w", ErrNoKernel)
	}
	return nil
}

// PolicyError is the signature policy's refusal of an image.
type PolicyError struct {
	error
	Image *Deployment
}

func (e *PolicyError) Unwrap() error { return e.error }

// DigestError refuses an image that does not have Request.ExpectDigest.
type DigestError struct {
	Ref       registry.Ref
	Got, Want digest.Digest
}

func (e *DigestError) Error() string { return fmt.Sprintf("%s has the digest %s", e.Ref, e.Got) }

// ErrNoKernel is why a host with a boot loader refuses an image.
var ErrNoKernel = errors.New("it has no kernel in /usr/lib/modules or /boot: add one to the base")

// Refuse returns the error for an image that this host cannot take.
func (src *Candidate) Refuse(format string, args ...any) error {
	return errdefs.Errorf(errdefs.BadInput, "cannot deploy %s: %w", src.Ref, fmt.Errorf(format, args...))
}

func (src *Candidate) listLayers() error {
	src.Stored = map[digest.Digest]int64{}
	// Overlayfs refuses a directory that comes twice, and the higher one hides the lower anyway.
	for i, diffID := range slices.Backward(src.Config.RootFS.DiffIDs) {
		if _, seen := src.Stored[diffID]; seen {
			continue
		}
		if diffID.Validate() != nil || diffID.Algorithm() != digest.SHA256 {
			return src.Refuse("layer %d has the diff ID %q, which is no SHA-256 digest: build the image again", i+1, diffID)
		}
		src.Stored[diffID] = src.Manifest.Layers[i].Size
		layer := Layer{DiffID: diffID, Read: func(ctx context.Context, use func(io.Reader) error) error {
			if src.OnHost {
				return fmt.Errorf("the layer %s is no longer on the host: apply the image again", diffID)
			}
			return src.ReadLayer(ctx, i, use)
		}}
		if src.Needs == nil {
			layer.Needs, layer.Limit = estimate(src.Stored[diffID], src.Manifest.Layers[i].Digest != diffID)
		} else {
			layer.Needs, layer.Limit = src.Needs.Layers[i], DeclaredLimit(src.Needs.Layers[i])
		}
		if !plausible(layer.Needs.Bytes, layer.Needs.Inodes, layer.Needs.Tar, layer.Needs.Entries, src.Stored[diffID]) {
			return src.Refuse("it declares an impossible size for layer %d: build the image again", i+1)
		}
		src.Layers = append(src.Layers, layer)
	}
	slices.Reverse(src.Layers)
	if n := src.Needs; n != nil && !plausible(n.Kernel.Size, n.Initramfs.Size, n.Seed.Bytes, n.Seed.Inodes, n.StateFiles.Bytes, n.StateFiles.Inodes) {
		return src.Refuse("it declares an impossible size: build the image again")
	}
	return nil
}

// ErrBadSettings marks an image after which the host could not update again.
var ErrBadSettings = errors.New("the image's settings cannot be used")

// CheckSettings refuses an image whose applier could not read its settings. It does
// not look for keys, which the host may have of its own: the trial does.
func (src *Candidate) CheckSettings(image tree.FS, log *notice.Log) error {
	problems, err := settings.Check(image, "")
	if err != nil || len(problems) == 0 {
		return err
	}
	return src.RefuseSettings(settings.Join(problems), log)
}

// RefuseSettings returns the error for settings after which the host could not update, unless the request is forced.
func (src *Candidate) RefuseSettings(problem error, log *notice.Log) error {
	if src.Request.Forced {
		log.Warnf("the host may be unable to update after this image: %v", problem)
		return nil
	}
	return errdefs.Mark(ErrBadSettings, src.Refuse("the host could not update after it: %w", problem))
}

// Layer is a layer that can be pulled.
type Layer struct {
	DiffID digest.Digest
	// Needs is what the layer is expected to take.
	Needs layers.LayerNeeds
	// Limit is the size past which unpacking is cut off.
	Limit Limit
	// Read gives use the uncompressed tar, maybe more than once. The reader must
	// fail at its end if the bytes do not match DiffID.
	Read func(ctx context.Context, use func(io.Reader) error) error
}

// Limit bounds a layer.
type Limit struct {
	// Bytes bounds both the tar stream and the sum of its files, which may be sparse.
	Bytes   int64
	Entries int64
}

// plausible keeps out figures whose sum could come to less than its parts.
func plausible(sizes ...int64) bool {
	return !slices.ContainsFunc(sizes, func(size int64) bool { return size < 0 || size > 1<<44 })
}

// DeclaredLimit bounds what a layer of declared size may unpack to.
func DeclaredLimit(declared layers.LayerNeeds) Limit {
	return Limit{Bytes: 2*max(declared.Tar, declared.Bytes) + 1<<20, Entries: 2*declared.Entries + 100}
}

// estimate guesses at a foreign layer. Systems compress to between a half and a
// third, with some 12 KiB of compressed data for each file.
func estimate(stored int64, compressed bool) (layers.LayerNeeds, Limit) {
	entries := stored/(8<<10) + 64
	bytes := stored + tarball.Blocks(1)*entries
	if compressed {
		bytes += 2 * stored
	}
	needs := layers.LayerNeeds{Usage: layers.Usage{Bytes: bytes, Inodes: entries}, Tar: bytes, Entries: entries}
	return needs, Limit{Bytes: 100*stored + 256<<20, Entries: stored/16 + 100_000}
}
