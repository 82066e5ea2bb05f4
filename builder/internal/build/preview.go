package build

import (
	"context"
	"errors"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/delta"
	"github.com/hostlayer/hostlayer/builder/internal/mco"
	"github.com/hostlayer/hostlayer/builder/internal/pkgdb"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	format "github.com/hostlayer/hostlayer/internal/delta"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

// Preview is what a build would write.
type Preview struct {
	// Images has one for each platform.
	Images []PreviewImage
	// URLConfig is nil unless Source.ForMCO is set.
	URLConfig *mco.Changes
	// Close lets go of the base.
	Close func()
}

// PreviewImage is one platform's image.
type PreviewImage struct {
	Digest   digest.Digest
	Manifest v1.Manifest
	Config   v1.Image
	Deltas   []format.Delta
	// Files holds the topmost layers: those of the configs, and the last one.
	Files [][]tarball.File
	// Installed lists the image's packages, until the Preview is closed.
	Installed func() ([]pkgdb.Package, error)
}

// NewPreview builds in memory. It pushes nothing, and only fills the cache
// folder, so that the next run need not read the base.
func NewPreview(ctx context.Context, src Source, problems *problem.List) (_ *Preview, err error) {
	deltas, err := newDeltas(src)
	if err != nil {
		return nil, err
	}
	defer deltas.close()
	drafts, closeAll, err := prepareAll(ctx, src, true, problems)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			closeAll()
		}
	}()
	checkPrograms(drafts, problems)
	if err := Verdict(problems, src.Strict); err != nil {
		return nil, err
	}
	out, err := packAll(ctx, drafts, Options{Source: src})
	if err != nil {
		return nil, err
	}
	saveIfRoom(out.caches, src)
	if err := deltas.addTo(ctx, out, nil); err != nil {
		return nil, err
	}
	preview := &Preview{Close: closeAll}
	for i, d := range drafts {
		one := PreviewImage{Digest: out.images[i].Digest, Installed: func() ([]pkgdb.Package, error) { return src.installed(d.index) }}
		for _, layer := range d.rendered.Configs {
			one.Files = append(one.Files, layer.Files)
		}
		one.Files = append(one.Files, d.rendered.Summary)
		one.Deltas = delta.Describe(out.release.Deltas[one.Digest])
		if one.Manifest, one.Config, err = out.images[i].Documents(); err != nil {
			return nil, err
		}
		preview.Images = append(preview.Images, one)
	}
	if d := drafts[0]; d.mcoPart.Config != nil {
		preview.URLConfig = d.mcoPart.Config.Compare(d.input)
	}
	return preview, nil
}

// saveIfRoom is saveCaches for a run that makes no space check of its own.
func saveIfRoom(caches []cached, src Source) {
	if err := space.Measure(cacheNeeds(caches), src.MinFree).Err(); err != nil {
		// A full disk is when trimming matters most.
		warnUnsaved(errors.Join(err, src.Cache.Trim()), src)
	} else {
		saveCaches(caches, src)
	}
}
