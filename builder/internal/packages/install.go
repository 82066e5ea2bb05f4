package packages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/packages/buildah"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// allowance stands for the packages, their downloads and the repositories' lists,
// whose size is known only once the package manager has run.
var allowance = layers.Usage{Bytes: 1 << 30, Inodes: 20_000}

// These mark the errors for which the command line has advice.
var (
	ErrOffline   = errors.New("they cannot be fetched offline")
	ErrNoBuildah = errors.New("buildah is missing")
	ErrSettings  = errors.New("the packages file cannot be used")
	// ErrListPackages stands in a message for the packages file, where that is the fix.
	ErrListPackages = errors.New("a packages file")
)

// ArchError is an installation for another architecture than this machine's.
type ArchError struct{ Arch string }

func (e *ArchError) Error() string {
	return fmt.Sprintf("a machine of %s cannot run the programs of %s", runtime.GOARCH, e.Arch)
}

// Base is what packages are installed on.
type Base struct {
	image.Base
	// Above are further layers on the base's own. Tree has them, and Needs does not.
	Above []image.Layer
	Tree  tree.Memory
	Needs layers.Needs
	// Ostree says that the base is one for bootc or rpm-ostree.
	Ostree bool
}

// Install runs the package manager and returns what it changed. It writes only
// to a scratch folder, which it removes. It returns nil where a problem says why.
func (p *Plan) Install(ctx context.Context, base Base, opts registry.Options, minFree *int64, problems *problem.List) (*tarball.Layer, error) {
	const uncached = "the layer with these packages is in no cache"
	if arch := base.Image.Config.Architecture; arch != runtime.GOARCH {
		problems.Errorf(p.Place, "%s, and %v", uncached, &ArchError{arch})
		return nil, nil
	}
	if opts.Offline {
		problems.Errorf(p.Place, "%s, and %v", uncached, ErrOffline)
		return nil, nil
	}
	tool, err := buildah.Find(cmp.Or(opts.TempDir, os.TempDir()))
	if err != nil {
		return nil, errdefs.Mark(ErrNoBuildah, fmt.Errorf("%s asks for packages, and %w: install buildah, which only extensions, kernelType and regenerate need", p.Place.Config, err))
	}
	if err := checkSpace(tool, base, minFree, problems); err != nil {
		return nil, err
	}
	opts.Log.Infof("installing with %s: %s", p.manager.name, strings.Join(p.Packages, " "))
	var mounts []buildah.Mount
	for _, mount := range p.mounts {
		mounts = append(mounts, buildah.Mount{Source: mount.Source, Contents: mount.contents, Path: mount.Path})
	}
	changes, err := run(ctx, tool, base, p.command(), mounts, opts)
	if errors.Is(err, buildah.ErrCommand) {
		err = errdefs.Errorf(errdefs.Failure, "%s could not install %s for %s (%w): see its output above, and check the names and the repositories",
			p.manager.name, strings.Join(p.Packages, " "), p.Place.Config, err)
	}
	if err != nil {
		return nil, err
	}
	changes.clean(p.mounts)
	if p.kernel.Text != "" {
		if err := changes.switchKernel(p.kernel.Text); err != nil {
			problems.Errorf(p.kernel.Place, "%v", err)
			return nil, nil
		}
	}
	if err := changes.declareStateDirs(); err != nil {
		return nil, err
	}
	for _, name := range changes.privateKeys() {
		problems.Warnf(p.Place, "a package put a private key in %s, which every host and whoever pulls the image will have: have the hosts make their own", name)
	}
	files := changes.list()
	if base.Ostree {
		tarball.ForOstree(files)
	}
	layer, err := tarball.Pack(files)
	if err != nil {
		return nil, fmt.Errorf("packages layer: %w", err)
	}
	return &layer, nil
}

func checkSpace(tool buildah.Tool, base Base, minFree *int64, problems *problem.List) error {
	blobs, unpacked := slices.Clone(base.Image.Manifest.Layers), slices.Clone(base.Needs.Layers)
	for _, layer := range base.Above {
		blobs, unpacked = append(blobs, layer.Descriptor()), append(unpacked, layer.Needs)
	}
	need := space.Need{Dir: tool.TempDir, Usage: tool.Needs(blobs, unpacked).Plus(allowance)}
	plan := space.Measure([]space.Need{need}, minFree)
	for _, unknown := range plan.Unknown() {
		problems.Warnf(problem.Place{}, "%s", unknown)
	}
	if err := plan.Err(); err != nil {
		return fmt.Errorf("%w\nnothing was written: the base is unpacked there for buildah; free some space, or point TMPDIR elsewhere", err)
	}
	return nil
}

// run returns what a command changes in the base.
func run(ctx context.Context, tool buildah.Tool, base Base, command []string, mounts []buildah.Mount, opts registry.Options) (_ *changes, err error) {
	work, err := tool.Open(opts.Log.Output())
	if err != nil {
		return nil, err
	}
	defer func() {
		if err := work.Close(ctx); err != nil {
			opts.Log.Warnf("%v", err)
		}
	}()
	// The base comes through our own client, so buildah needs no login and no policy.
	if err := export(ctx, base, work.Base(), opts); err != nil {
		return nil, err
	}
	var made *changes
	err = work.Run(ctx, command, mounts, func(layer io.Reader) (err error) {
		made, err = readChanges(layer, base.Tree)
		return err
	})
	return made, err
}

func export(ctx context.Context, base Base, to string, opts registry.Options) error {
	ref, err := registry.Parse(to)
	if err != nil {
		return err
	}
	// buildah would discard what is written below a volume.
	bare := *base.Image
	bare.Config.Config.Volumes = nil
	assembled, err := image.Assemble(image.Base{Image: &bare}, base.Above, base.Needs, image.Provenance{})
	if err != nil {
		return err
	}
	return publish.Push(ctx, assembled.Release(), ref, opts)
}
