package firstboot

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/beneath"
	"github.com/hostlayer/hostlayer/applier/internal/deploy"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/overlay"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// systemCredentials, in /run, are those that the machine itself was given.
const systemCredentials = "credentials/@system"

// Native is the Host that hostlayer-init boots.
type Native struct {
	Host *deploy.Host
	// Request says how to pull. Its Ref is not used.
	Request deploy.Request
	// Staged is told of each new deployment.
	Staged func(*deploy.Result)
}

// Position implements Host.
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

// Resolve implements Host. It refuses a digest that has failed to boot.
func (n Native) Resolve(ctx context.Context, ref registry.Ref) (string, error) {
	n.Request.Ref, n.Request.DryRun = ref, true
	result, err := n.Host.Apply(ctx, deploy.ApplyOptions{Request: n.Request})
	if err != nil {
		return "", err
	}
	return result.Digest, nil
}

// Stage implements Host.
func (n Native) Stage(ctx context.Context, ref registry.Ref, sum string) error {
	n.Request.Ref, n.Request.ExpectDigest = ref, digest.Digest(sum)
	result, err := n.Host.Apply(ctx, deploy.ApplyOptions{Request: n.Request})
	if err == nil {
		n.Staged(result)
	}
	return err
}

// Places returns the host's places. Top is the root of a live host. An offline
// one has the kernel arguments and the files of its booted or only deployment.
func (n Native) Places(top string) (Places, error) {
	root := n.Host.Root
	status, err := n.Host.Status()
	if err != nil {
		return Places{}, err
	}
	places := Places{
		Files: overlay.View(), Managed: map[string]bool{},
		Credentials: []string{filepath.Join(root.Run, systemCredentials)},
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
	image := overlay.Image(root, d)
	contents, err := layers.ReadContents(func(name string) ([]byte, error) { return tree.Read(image, name) })
	if err != nil {
		return places, err
	}
	for _, entry := range contents.Managed() {
		places.Managed[entry.Path] = true
	}
	places.Files = overlay.Host(root, d)
	if root.Live {
		line, err := os.ReadFile(filepath.Join(top, "proc/cmdline"))
		places.KernelArguments, places.Etc = kargs.Split(string(line)), beneath.Dir(filepath.Join(top, "etc"))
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
