package firstboot

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Native is the Locator of a host that hostlayer-init boots.
type Native struct {
	Host *native.Host
	// Top is the root of a live host.
	Top string
}

// Position implements Locator.
func (n Native) Position() (Position, error) {
	status, err := n.Host.Status()
	if err != nil {
		return Position{}, err
	}
	var at Position
	if booted := status.Booted; booted != nil {
		at.Booted, at.Proven = booted.Digest, n.Host.Root.Healthy(booted.Number)
	}
	if status.Staged != nil {
		at.Staged = status.Staged.Digest
	}
	return at, nil
}

// Places implements Locator. An offline host has the kernel arguments and the
// files of its booted or only deployment.
func (n Native) Places() (Places, error) {
	root, top := n.Host.Root, n.Top
	status, err := n.Host.Status()
	if err != nil {
		return Places{}, err
	}
	places := Places{
		Files: layerfs.View(), Managed: map[string]bool{},
		Credentials: []string{SystemCredentials(root.Run)},
		Boot:        root.Boot, Run: root.Run, Var: root.StatePath("/var"),
	}
	current := cmp.Or(status.Booted, status.Staged)
	if current == nil {
		return places, errors.New("every deployment of the host has failed to boot: apply a mended image")
	}
	d, err := root.Deployment(current.Number)
	if err != nil {
		return places, err
	}
	image := layerfs.Image(root, d)
	contents, err := layers.ReadContents(func(name string) ([]byte, error) { return tree.Read(image, name) })
	if err != nil {
		return places, err
	}
	for _, entry := range contents.Managed() {
		places.Managed[entry.Path] = true
	}
	places.Files = layerfs.Host(root, d)
	if root.Live {
		args, err := sysroot.CommandLine(top)
		places.KernelArguments, places.Etc = args, safefs.Dir(filepath.Join(top, "etc"))
		// A /var of its own covers the one on the physical root.
		places.Var = filepath.Join(top, "var")
		return places, err
	}
	settings, err := root.Settings()
	places.KernelArguments = slices.Concat(settings.KernelArguments, d.KernelArguments)
	if err == nil && status.Booted != nil {
		places.Etc, err = drift.EtcDir(root, d)
	}
	return places, err
}
