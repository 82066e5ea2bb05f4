package build

import (
	"context"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/handover"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

// Preview is what a build would write.
type Preview struct {
	// Images has one for each platform.
	Images []PreviewImage
	// Pin is nil unless Source.Handover is set.
	Pin *handover.Changes
}

// PreviewImage is one platform's image.
type PreviewImage struct {
	Digest   digest.Digest
	Manifest v1.Manifest
	Config   v1.Image
	// Files holds the topmost layers: those of the configs, and the last one.
	Files [][]tarball.File
}

// Unwritten builds in memory. It pushes nothing, and only fills the cache
// folder, so that the next run need not read the base.
func Unwritten(ctx context.Context, src Source, problems *problem.List) (*Preview, error) {
	drafts, closeAll, err := prepareAll(ctx, src, true, problems)
	if err != nil {
		return nil, err
	}
	defer closeAll()
	programs := programsFor(drafts, src, problems)
	if err := Verdict(problems, src.Strict); err != nil {
		return nil, err
	}
	out, err := packAll(ctx, drafts, programs, registry.Ref{}, Options{Source: src})
	if err != nil {
		return nil, err
	}
	if err := space.Measure(cacheNeeds(out.caches), nil).Err(); err != nil {
		warnUnsaved(err, src)
	} else {
		saveCaches(out.caches, src)
	}
	preview := &Preview{}
	for i, d := range drafts {
		image := PreviewImage{Digest: out.images[i].Digest}
		for _, layer := range d.rendered.Configs {
			image.Files = append(image.Files, layer.Files)
		}
		image.Files = append(image.Files, d.rendered.Summary)
		if image.Manifest, image.Config, err = out.images[i].Documents(); err != nil {
			return nil, err
		}
		preview.Images = append(preview.Images, image)
	}
	if d := drafts[0]; d.handover != nil {
		preview.Pin = d.handover.Compare(d.input)
	}
	return preview, nil
}
