// Package build runs the builder's stages in order: load, index, render, pack,
// space check, push. It prints nothing but progress.
package build

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/mco"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/layers"
)

// These mark the errors for which the command line has advice. ErrCacheRepo and
// ErrBaseNameIgnored stand in a message for what they name.
var (
	ErrBaseName        = errors.New("the base's reference is wrong")
	ErrNoBase          = errors.New("there is no base image")
	ErrURLIgnored      = errors.New("osImageURL is not used")
	ErrBaseNameIgnored = errors.New("the base's public name")
	ErrPlatforms       = errors.New("the base has too many platforms")
	ErrSameOutput      = errdefs.With(errdefs.BadInput, errors.New("the two output files have one name"))
	ErrNoURLConfig     = errdefs.With(errdefs.BadInput, errors.New("a build for a cluster needs a file for its osImageURL config"))
	ErrExtensionsImage = errors.New("hostlayer installs nothing from this image: remove it")
	ErrNoPrograms      = errors.New("the host programs are missing")
	ErrNoRoom          = errors.New("the output does not fit")
	ErrCacheDir        = errors.New("the cache folder cannot be written")
	ErrCacheLimit      = errors.New("the cache folder is too small")
	ErrCacheRepo       = errors.New("the cache repository")
)

// BaseOverriddenError says that a config's osImageURL takes the place of Source.Base.
type BaseOverriddenError struct{ Used, Given string }

func (e *BaseOverriddenError) Error() string {
	return fmt.Sprintf("OSImageURLOverridden: the base is %s, in place of %s", e.Used, e.Given)
}

// LocalImageError refuses an osImageURL config for an image that no node can pull.
type LocalImageError struct{ To registry.Ref }

func (e *LocalImageError) Error() string {
	return fmt.Sprintf("an osImageURL config needs an image that nodes can pull, and %s is local", e.To)
}

// Options is what a build needs beyond its Source.
type Options struct {
	Source
	// To lists the destinations. The first is the one that the osImageURL config names.
	To         []string
	Provenance image.Provenance
	// ProvisioningOut is the file that takes disks and filesystems as an Ignition config.
	ProvisioningOut string
	// MachineConfigOut is the file that takes the osImageURL config, which moves an OpenShift pool to the image.
	MachineConfigOut string
	Signing          publish.Signing
	// DryRun stops after the space check.
	DryRun bool
}

// Run builds the image and writes it. It returns ErrProblems, with nothing
// written, if problems holds one that stops the build.
func Run(ctx context.Context, opts Options, problems *problem.List) (*Result, error) {
	targets, err := publish.NewTargets(opts.To, opts.Signing, opts.Registry)
	deltas, errDeltas := newDeltas(opts.Source)
	if err = errors.Join(err, errDeltas, opts.checkFiles(targets)); err != nil {
		return nil, err
	}
	defer deltas.close()
	opts.Config.Provisioning, opts.ForMCO = opts.ProvisioningOut != "", opts.MachineConfigOut != ""
	if !opts.DryRun {
		defer targets.Preconnect(ctx)()
	}
	drafts, closeAll, err := prepareAll(ctx, opts.Source, true, problems)
	if err != nil {
		return nil, err
	}
	defer closeAll()
	if len(drafts) > 1 && targets.HasStore() {
		problems.Errorf(problem.Place{}, "%v", errdefs.Mark(ErrPlatforms, fmt.Errorf("the base has %d platforms, and a container store takes one", len(drafts))))
	}
	if url, name := drafts[0].osImageURL, opts.Provenance.BaseName; url != "" && name != "" && name != url {
		problems.Notef(problem.Place{}, "%v is not used: the image names its base as osImageURL does, %s", ErrBaseNameIgnored, url)
	}
	checkNotInput(opts.MachineConfigOut, drafts[0].input, problems)
	checkNotInput(opts.ProvisioningOut, drafts[0].input, problems)
	checkOwnKey(drafts[0], targets.Refs(), opts.Signing, problems)
	checkPrograms(drafts, problems)
	if err := Verdict(problems, opts.Strict); err != nil {
		return nil, err
	}

	out, err := packAll(ctx, drafts, opts)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(targets.Sign(out.release), out.addFiles(drafts[0], targets.Refs()[0], opts)); err != nil {
		return nil, err
	}
	if !opts.DryRun {
		if err := deltas.addTo(ctx, out, targets.Refs()); err != nil {
			return nil, err
		}
	}
	if err := out.checkSpace(targets, opts, problems); err != nil {
		return nil, err
	}
	if !opts.DryRun {
		if err := out.write(ctx, targets, opts); err != nil {
			return nil, err
		}
	}
	return describe(drafts, out, targets, problems), nil
}

// checkFiles refuses, before any work, output files that could not be written. targets may be nil.
func (o *Options) checkFiles(targets *publish.Targets) error {
	errs := []error{checkOutput(o.ProvisioningOut), checkOutput(o.MachineConfigOut)}
	if o.MachineConfigOut != "" && targets != nil && !targets.Refs()[0].Remote() {
		errs = append(errs, errdefs.With(errdefs.BadInput, &LocalImageError{targets.Refs()[0]}))
	}
	if o.MachineConfigOut != "" && filepath.Clean(o.MachineConfigOut) == filepath.Clean(o.ProvisioningOut) {
		errs = append(errs, ErrSameOutput)
	}
	if o.MachineConfigOut == "" && (o.ClusterFile != "" || len(o.KeepInCluster) > 0) {
		errs = append(errs, ErrNoURLConfig)
	}
	if cluster, err := os.Stat(o.ClusterFile); err == nil {
		for _, name := range []string{o.MachineConfigOut, o.ProvisioningOut} {
			if existing, err := os.Stat(name); err == nil && os.SameFile(cluster, existing) {
				errs = append(errs, errdefs.Errorf(errdefs.BadInput, "writing %s would replace the cluster's file: name another", name))
			}
		}
	}
	return errors.Join(errs...)
}

// Result describes the built image, or the index of several.
type Result struct {
	// Image and Base are references by digest.
	Image string `json:"image"`
	// Digest is that of the index, if there are several platforms.
	Digest digest.Digest `json:"digest"`
	Base   string        `json:"base"`
	// Images is Image, and then its like for each other repository or place that was written.
	Images []string `json:"images"`
	// Layers lists only the layers made from configs, of the first platform.
	Layers    []ConfigLayer `json:"layers"`
	Platforms []Platform    `json:"platforms"`
	Warnings  []string      `json:"warnings"`
	// Cutovers has one element with an osImageURL config. It is a list, as in the result of a lint.
	Cutovers []*mco.Cutover `json:"cutovers,omitempty"`
}

// Platform is one image of a build. Its digest is the one that a host reports.
type Platform struct {
	Platform string        `json:"platform"`
	Digest   digest.Digest `json:"digest"`
}

// ConfigLayer is the layer of one MachineConfig, or of several, separated by commas.
type ConfigLayer struct {
	Config string        `json:"config"`
	Digest digest.Digest `json:"digest"`
	Size   int64         `json:"size"`
}

func describe(drafts []*draft, out *output, targets *publish.Targets, problems *problem.List) *Result {
	base := drafts[0].opened
	images := targets.Pinned(out.release.Digest)
	result := &Result{
		Image: images[0], Images: images, Digest: out.release.Digest, Base: base.Pinned(),
		Layers: configLayers(out.images[0]), Warnings: []string{},
	}
	if cutover := drafts[0].mcoPart.Cutover; cutover != nil {
		result.Cutovers = append(result.Cutovers, cutover)
	}
	if len(drafts) > 1 {
		result.Base = base.Ref.Pinned(base.IndexDigest)
	}
	for _, img := range out.images {
		result.Platforms = append(result.Platforms, Platform{registry.PlatformName(img.Platform), img.Digest})
	}
	for _, p := range problems.All() {
		if p.Severity == problem.Warning {
			result.Warnings = append(result.Warnings, p.String())
		}
	}
	return result
}

func configLayers(img *image.Image) []ConfigLayer {
	all := []ConfigLayer{}
	for _, layer := range img.Added {
		if layer.Role == layers.RoleConfig {
			all = append(all, ConfigLayer{layer.Config(), layer.Digest, layer.Size})
		}
	}
	return all
}
