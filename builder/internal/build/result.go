package build

import (
	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/layers"
)

// Result describes the built image, or the index of several.
type Result struct {
	// Image and Base are references by digest.
	Image  string        `json:"image"`
	Digest digest.Digest `json:"digest"`
	Base   string        `json:"base"`
	// Layers lists only the layers made from configs, of the first platform.
	Layers    []ConfigLayer `json:"layers"`
	Platforms []Platform    `json:"platforms"`
	Warnings  []string      `json:"warnings"`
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

func describe(drafts []*draft, out *output, to registry.Ref, problems *problem.List) *Result {
	base := drafts[0].opened
	result := &Result{
		Image: to.Pinned(out.release.Digest), Digest: out.release.Digest, Base: base.Pinned(),
		Layers: configLayers(out.images[0]), Warnings: []string{},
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

func configLayers(img *publish.Image) []ConfigLayer {
	all := []ConfigLayer{}
	for _, layer := range img.Added {
		if layer.Role == layers.RoleConfig {
			all = append(all, ConfigLayer{layer.Config(), layer.Digest, layer.Size})
		}
	}
	return all
}
