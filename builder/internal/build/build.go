// Package build runs the builder's stages in order: load, index, render, pack,
// space check, push. It prints nothing but progress.
package build

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/builder/internal/sign"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// Options is what a build needs beyond its Source.
type Options struct {
	Source
	To         string
	Provenance publish.Provenance
	// ProvisioningOut is the file that takes disks and filesystems as an Ignition config.
	ProvisioningOut string
	// MachineConfigOut is the file that takes the config that pins an OpenShift pool to the image.
	MachineConfigOut string
	// SignKey is nil for an unsigned image. SignIdentity defaults to To.
	SignKey      *sign.Key
	SignIdentity string
	// MinFree is nil for the default reserve.
	MinFree *int64
	// DryRun stops after the space check.
	DryRun bool
}

// Run builds the image and writes it. It returns ErrProblems, with nothing
// written, if problems holds one that stops the build.
func Run(ctx context.Context, opts Options, problems *problem.List) (*Result, error) {
	to, err := registry.Parse(opts.To)
	if err != nil {
		return nil, err
	}
	if err := opts.check(to); err != nil {
		return nil, err
	}
	opts.Config.Provisioning, opts.Handover = opts.ProvisioningOut != "", opts.MachineConfigOut != ""
	opts.Packages.minFree = opts.MinFree
	var dest *publish.Destination
	if !opts.DryRun {
		dest = publish.Approach(ctx, to, opts.Registry)
		defer dest.Close()
	}
	drafts, closeAll, err := prepareAll(ctx, opts.Source, true, problems)
	if err != nil {
		return nil, err
	}
	defer closeAll()
	if len(drafts) > 1 && to.Transport == registry.Storage {
		problems.Errorf(problem.Place{}, "the base has %d platforms, and a container store takes one: choose it with --platform", len(drafts))
	}
	checkNotInput(opts.MachineConfigOut, drafts[0].input, problems)
	checkNotInput(opts.ProvisioningOut, drafts[0].input, problems)
	programs := programsFor(drafts, opts.Source, problems)
	if err := Verdict(problems, opts.Strict); err != nil {
		return nil, err
	}

	out, err := packAll(ctx, drafts, programs, to, opts)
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
	return describe(drafts, out, to, problems), nil
}

// check refuses, before any work, what could not be written. It completes SignIdentity.
func (o *Options) check(to registry.Ref) error {
	errs := []error{publish.CheckDestination(to, o.Registry), checkOutput(o.ProvisioningOut), checkOutput(o.MachineConfigOut)}
	if o.MachineConfigOut != "" && !to.Remote() {
		errs = append(errs, errdefs.Errorf(errdefs.BadInput, "--machineconfig-out needs an image that nodes can pull, and %s is local: give --to a registry", to))
	}
	if o.MachineConfigOut != "" && filepath.Clean(o.MachineConfigOut) == filepath.Clean(o.ProvisioningOut) {
		errs = append(errs, errdefs.Errorf(errdefs.BadInput, "--machineconfig-out and --provisioning-out name one file: give each its own"))
	}
	if o.SignKey != nil {
		identity, err := signedIdentity(to, o.SignIdentity)
		o.SignIdentity, errs = identity, append(errs, err)
	}
	return errors.Join(errs...)
}
