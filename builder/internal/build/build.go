// Package build runs the builder's stages in order: load, index, render, pack,
// space check, push. It prints nothing but progress.
package build

import (
	"context"
	"errors"
	"fmt"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/internal/exit"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/layers"
)

// Options is what a build needs beyond its Source.
type Options struct {
	Source
	To string
	// ApplierDir holds the host programs. Empty means beside this program.
	ApplierDir string
	Provenance publish.Provenance
	// ProvisioningOut is the file that takes disks and filesystems as an Ignition config.
	ProvisioningOut string
	// MinFree is nil for the default reserve.
	MinFree *int64
	// DryRun stops after the space check.
	DryRun bool
}

// Result describes the built image.
type Result struct {
	// Image and Base are references by digest.
	Image  string        `json:"image"`
	Digest digest.Digest `json:"digest"`
	Base   string        `json:"base"`
	// Layers lists only the layers made from configs.
	Layers   []ConfigLayer `json:"layers"`
	Warnings []string      `json:"warnings"`
}

// ConfigLayer is the layer of one MachineConfig, or of several, separated by commas.
type ConfigLayer struct {
	Config string        `json:"config"`
	Digest digest.Digest `json:"digest"`
	Size   int64         `json:"size"`
}

// Run builds the image and writes it. It returns ErrProblems, with nothing
// written, if problems holds one that stops the build.
func Run(ctx context.Context, opts Options, problems *problem.List) (*Result, error) {
	to, err := registry.Parse(opts.To)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(publish.CheckDestination(to, opts.Registry), checkOutput(opts.ProvisioningOut)); err != nil {
		return nil, err
	}
	opts.Config.Provisioning = opts.ProvisioningOut != ""
	var dest *publish.Destination
	if !opts.DryRun {
		dest = publish.Approach(ctx, to, opts.Registry)
		defer dest.Close()
	}
	d, err := prepare(ctx, opts.Source, true, problems)
	if err != nil {
		return nil, err
	}
	defer d.close()
	var programs hostfiles.Programs
	if !opts.NoApplier && d.index != nil {
		programs = findPrograms(opts.ApplierDir, d.base.Image.Config.Architecture, problems)
	}
	if err := Verdict(problems, opts.Strict); err != nil {
		return nil, err
	}

	out, err := d.pack(ctx, opts, programs)
	if err != nil {
		return nil, err
	}
	if err := out.checkSpace(to, opts, problems); err != nil {
		return nil, err
	}
	if !opts.DryRun {
		if err := out.write(ctx, dest, opts); err != nil {
			return nil, err
		}
	}
	return d.result(out.image, to, problems), nil
}

func findPrograms(dir, arch string, problems *problem.List) (programs hostfiles.Programs) {
	var err error
	if dir == "" {
		dir, err = hostfiles.BesideExecutable()
	}
	if err == nil {
		programs, err = hostfiles.Find(dir, arch)
	}
	if err != nil {
		problems.Errorf(problem.Place{}, "%v: name the folder of the host programs with --applier, or give --no-applier", err)
	}
	return programs
}

// pack makes all that the build will write, in memory.
func (d *draft) pack(ctx context.Context, opts Options, programs hostfiles.Programs) (*output, error) {
	out := &output{caches: []cached{d.index}}
	var (
		group   errgroup.Group
		applier *publish.Applier
	)
	if !opts.NoApplier {
		files, err := programs.Files(d.index)
		if err != nil {
			return nil, exit.Errorf(exit.BadInput, "place the applier in the base: %w", err)
		}
		group.Go(func() (err error) {
			applier, err = publish.PackApplier(ctx, files, opts.Cache, d.repo)
			return err
		})
	}
	var trees []publish.Tree
	for _, layer := range d.rendered.Configs {
		trees = append(trees, publish.Tree{Role: layers.RoleConfig, Configs: layer.Configs, Files: layer.Files})
	}
	added, err := publish.Pack(append(trees, publish.Tree{Role: layers.RoleSummary, Files: d.rendered.Summary}))
	if err = errors.Join(err, group.Wait()); err != nil {
		return nil, err
	}
	if applier != nil {
		added = append([]publish.Layer{applier.Layer}, added...)
		out.caches = append(out.caches, applier)
	}

	needs := d.index.Needs()
	needs.Init, needs.StateFiles = int64(len(programs.Init)), d.rendered.StateFiles
	if d.pinnedBy != "" {
		opts.Provenance.BaseName = d.pinnedBy
	}
	if out.image, err = publish.Assemble(d.base, added, needs, opts.Provenance); err != nil {
		return nil, err
	}
	if opts.ProvisioningOut != "" {
		if out.provisioning, err = d.input.Provisioning(); err != nil {
			return nil, fmt.Errorf("make the provisioning config: %w", err)
		}
	}
	return out, nil
}

func (d *draft) result(img *publish.Image, to registry.Ref, problems *problem.List) *Result {
	result := &Result{
		Image: to.Pinned(img.Digest), Digest: img.Digest, Base: d.opened.Pinned(),
		Layers: []ConfigLayer{}, Warnings: []string{},
	}
	for _, layer := range img.Added {
		if layer.Role == layers.RoleConfig {
			result.Layers = append(result.Layers, ConfigLayer{layer.Config(), layer.Digest, layer.Size})
		}
	}
	for _, p := range problems.All() {
		if p.Severity == problem.Warning {
			result.Warnings = append(result.Warnings, p.String())
		}
	}
	return result
}
