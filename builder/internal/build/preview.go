package build

import (
	"context"
	"errors"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/mco"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

// Preview is what a build would write.
type Preview struct {
	// Images has one for each platform.
	Images []PreviewImage
	// URLConfig is nil unless Source.ForMCO is set.
	URLConfig *mco.Changes
}

// PreviewImage is one platform's image.
type PreviewImage struct {
	Digest   digest.Digest
	Manifest v1.Manifest
	Config   v1.Image
	// Files holds the topmost layers: those of the configs, and the last one.
	Files [][]tarball.File
}

// NewPreview builds in memory. It pushes nothing, and only fills the cache
// folder, so that the next run need not read the base.
func NewPreview(ctx context.Context, src Source, problems *problem.List) (*Preview, error) {
	drafts, closeAll, err := prepareAll(ctx, src, true, problems)
	if err != nil {
		return nil, err
	}
	defer closeAll()
	programs := programsFor(drafts, src, problems)
	if err := Verdict(problems, src.Strict); err != nil {
		return nil, err
	}
	out, err := packAll(ctx, drafts, programs, Options{Source: src})
	if err != nil {
		return nil, err
	}
	if err := space.Measure(cacheNeeds(out.caches), src.MinFree).Err(); err != nil {
		// A full disk is when trimming matters most.
		warnUnsaved(errors.Join(err, src.Cache.Trim()), src)
	} else {
		saveCaches(out.caches, src)
	}
	preview := &Preview{}
	for i, d := range drafts {
		one := PreviewImage{Digest: out.images[i].Digest}
		for _, layer := range d.rendered.Configs {
			one.Files = append(one.Files, layer.Files)
		}
		one.Files = append(one.Files, d.rendered.Summary)
		if one.Manifest, one.Config, err = out.images[i].Documents(); err != nil {
			return nil, err
		}
		preview.Images = append(preview.Images, one)
	}
	if d := drafts[0]; d.urlConfig != nil {
		preview.URLConfig = d.urlConfig.Compare(d.input)
	}
	return preview, nil
}
