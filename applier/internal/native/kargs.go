package native

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// kargsFile, in a deployment's directory, holds the host's own kernel arguments
// where that deployment has others than the host's settings.
const kargsFile = "kargs.json"

// settingsOf returns the host's settings with the arguments of deployment n, and whether it has its own.
func (s *state) settingsOf(n int) (settings sysroot.Settings, own bool, err error) {
	var theirs sysroot.Settings
	settings = s.settings
	if err = host.ReadWithCopy(s.root.DeploymentPath(n, kargsFile), &theirs); err == nil {
		settings.KernelArguments = theirs.KernelArguments
	}
	if host.IsDamaged(err) {
		return settings, false, nil
	}
	return settings, err == nil, tree.IgnoreMissing(err)
}

func (s *state) writeArguments(n int, arguments []string) error {
	return host.WriteWithCopy(s.root.DeploymentPath(n, kargsFile), &sysroot.Settings{Format: host.FormatVersion, KernelArguments: arguments})
}

// bootedSettings returns those that a new deployment starts from.
func (s *state) bootedSettings() (sysroot.Settings, error) {
	if s.booted == nil {
		return s.settings, nil
	}
	settings, _, err := s.settingsOf(s.booted.Number)
	return settings, err
}

// otherArguments reports whether d has other kernel arguments of the host's own than the booted deployment.
func (s *state) otherArguments(d int) (bool, error) {
	booted, errBooted := s.bootedSettings()
	theirs, _, err := s.settingsOf(d)
	return !slices.Equal(booted.KernelArguments, theirs.KernelArguments), cmp.Or(errBooted, err)
}

// adoptArguments makes a healthy deployment's arguments the host's. The others keep those that they booted with.
func (s *state) adoptArguments(n int) error {
	settings, own, err := s.settingsOf(n)
	if !own {
		return err
	}
	for _, other := range s.slots {
		_, own, err := s.settingsOf(other.Number)
		if !own && err == nil {
			err = s.writeArguments(other.Number, s.settings.KernelArguments)
		}
		if err != nil {
			return err
		}
	}
	if err := s.root.WriteSettings(settings); err != nil {
		return err
	}
	return cmp.Or(durable.Remove(s.root.DeploymentPath(n, kargsFile+host.CopySuffix)), durable.Remove(s.root.DeploymentPath(n, kargsFile)))
}

// Arguments implements backend.ArgumentStager.
func (h *Host) Arguments() ([]string, error) {
	s, err := h.load()
	if err != nil {
		return nil, err
	}
	settings, _, err := s.settingsOf(s.next().Number)
	return settings.KernelArguments, err
}

// StageArguments implements backend.ArgumentStager.
func (h *Host) StageArguments(ctx context.Context, slot *backend.Slot, arguments []string) (*backend.Result, error) {
	s, errState := h.load()
	d, errDeployment := h.Root.Deployment(slot.Number)
	ref, errRef := registry.Parse(slot.Image)
	if err := cmp.Or(errState, errDeployment, errRef, checkArguments(arguments)); err != nil {
		return nil, err
	}
	image := &registry.Image{Ref: ref, Digest: digest.Digest(d.Digest), IndexDigest: digest.Digest(d.IndexDigest)}
	image.Config.Architecture = runtime.GOARCH
	for _, diffID := range d.DiffIDs {
		image.Config.RootFS.DiffIDs = append(image.Config.RootFS.DiffIDs, digest.Digest(diffID))
		image.Manifest.Layers = append(image.Manifest.Layers, v1.Descriptor{})
	}
	// The image's settings are no worse than when it was staged.
	src, err := backend.Reopen(backend.Request{Ref: ref, Forced: true}, image)
	if err != nil {
		return nil, err
	}
	return h.stage(ctx, s, &staging{src: src, arguments: &arguments})
}

// checkArguments refuses kernel arguments that cannot be a host's own.
func checkArguments(arguments []string) error {
	_, err := bootloader.CommandLine(sysroot.Settings{KernelArguments: arguments}, &sysroot.Deployment{})
	if value, given := kargs.Lookup(arguments, sysroot.BootArgument); given && err == nil {
		_, err = sysroot.BootDevice(value)
	}
	return errdefs.With(errdefs.BadInput, err)
}
