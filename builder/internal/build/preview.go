package build

import (
	"context"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

// Preview is one platform's image as a build would write it.
type Preview struct {
	Digest   digest.Digest
	Manifest v1.Manifest
	Config   v1.Image
	// Files holds the topmost layers: those of the configs, and the last one.
	Files [][]tarball.File
}

// Unwritten builds an image in memory. It pushes nothing, and only fills the
// cache folder, so that the next run need not read the base.
func Unwritten(ctx context.Context, src Source, applierDir string, problems *problem.List) (*Preview, error) {
	d, err := prepare(ctx, src, true, problems)
	if err != nil {
		return nil, err
	}
	defer d.close()
	var programs hostfiles.Programs
	if !src.NoApplier && d.index != nil {
		programs = findPrograms(applierDir, d.base.Image.Config.Architecture, problems)
	}
	if err := Verdict(problems, src.Strict); err != nil {
		return nil, err
	}
	out, err := d.pack(ctx, Options{Source: src}, programs)
	if err != nil {
		return nil, err
	}
	if err := saveLocally(out.caches, src); err != nil {
		src.Registry.Log.Warnf("cannot write the cache, so the next run may read the base again: %v; choose another --cache-dir", err)
	}
	preview := &Preview{Digest: out.image.Digest}
	for _, layer := range d.rendered.Configs {
		preview.Files = append(preview.Files, layer.Files)
	}
	preview.Files = append(preview.Files, d.rendered.Summary)
	preview.Manifest, preview.Config, err = out.image.Documents()
	return preview, err
}

func saveLocally(caches []cached, src Source) error {
	var needs []space.Need
	for _, cache := range caches {
		needs = append(needs, cache.CacheNeed())
	}
	if err := space.Measure(needs, nil).Err(); err != nil {
		return err
	}
	for _, cache := range caches {
		if err := cache.Save(); err != nil {
			return err
		}
	}
	return src.Cache.Trim()
}
