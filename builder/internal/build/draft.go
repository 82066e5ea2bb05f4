package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/builder/internal/base"
	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/handover"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/internal/exit"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// maxLayers leaves room below the 128 at which container stores stop.
const maxLayers = 120

// ErrProblems ends a run whose problem list says why.
var ErrProblems = exit.With(exit.BadInput, errors.New("the input has problems"))

// Source is the input of every command that renders configs.
type Source struct {
	Paths  []string
	Config config.Options
	// Base is a reference, or empty.
	Base             string
	IgnoreOSImageURL bool
	// FallbackBase serves where neither Base nor a config names one.
	FallbackBase string
	Registry     registry.Options
	Cache        cache.Dir
	// CacheRepo is a repository that serves as a second cache, or empty.
	CacheRepo string
	NoApplier bool
	Packages  Packages
	// Handover leaves out of the image what the MCO must keep doing on OpenShift.
	Handover bool
	// Strict makes warnings stop the run.
	Strict bool
}

// Verdict returns ErrProblems if problems holds one that stops a run.
func Verdict(problems *problem.List, strict bool) error {
	if problems.Count(problem.Error) > 0 || strict && problems.Count(problem.Warning) > 0 {
		return ErrProblems
	}
	return nil
}

// Lint does a build's checks and writes nothing. With no Base it leaves out
// those that need one, and opens no image.
func Lint(ctx context.Context, src Source, problems *problem.List) error {
	src.Packages.cachedOnly = true
	_, closeAll, err := prepareAll(ctx, src, false, problems)
	if err != nil {
		return err
	}
	closeAll()
	return Verdict(problems, src.Strict)
}

// draft is the configs, rendered on their base.
type draft struct {
	input *config.Input
	// handover is nil unless Source asks for it.
	handover *handover.Pin
	// platform is how the base's index lists this image, where several are built.
	platform v1.Platform
	// repo is nil with no cache repository.
	repo *publish.CacheRepo
	// pinnedBy is the osImageURL that chose the base, or empty.
	pinnedBy string
	// opened, base and index are unset where there is no base.
	opened   *registry.Image
	base     publish.Base
	index    *base.Index
	rendered *render.Image
	// packages is the top layer of index, or nil.
	packages *publish.Packages
}

// prepare goes on past problems, so that one run lists them all.
func prepare(ctx context.Context, src Source, needBase bool, problems *problem.List) (*draft, error) {
	repo, err := publish.NewCacheRepo(src.CacheRepo, src.Registry)
	if err != nil {
		return nil, err
	}
	// chooseBase reports a reference that does not parse.
	likely, _ := registry.Parse(src.Base)
	early := registry.OpenEarly(ctx, likely, src.Registry)
	defer early.Close()
	d := &draft{input: config.Load(ctx, src.Paths, src.Config, problems), repo: repo}
	if src.Handover {
		d.handover = handover.Split(d.input, problems)
	}
	if needBase || src.Base != "" {
		err = d.openBase(ctx, src, early, problems)
	}
	if ctx.Err() == nil {
		err = errors.Join(err, d.compose(ctx, src, problems))
	} else {
		err = ctx.Err()
	}
	// Bad input outranks a base that cannot be had: trying later would not mend it.
	if exit.CodeOf(err) == exit.Failure && ctx.Err() == nil && Verdict(problems, false) != nil {
		err = exit.With(exit.BadInput, err)
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *draft) close() {
	if d.opened != nil {
		_ = d.opened.Close()
	}
}

// chooseBase returns false where a problem says why there is none.
func (d *draft) chooseBase(src Source, problems *problem.List) (registry.Ref, bool) {
	if src.Base == "" && (d.input.Spec.OSImageURL.Text == "" || src.IgnoreOSImageURL) {
		src.Base = src.FallbackBase
	}
	var given registry.Ref
	if src.Base != "" {
		var err error
		if given, err = registry.Parse(src.Base); err != nil {
			problems.Errorf(problem.Place{}, "--base: %v", err)
			return given, false
		}
	}
	url := d.input.Spec.OSImageURL
	if url.Text != "" && src.IgnoreOSImageURL {
		problems.Notef(url.Place, "%s is not used, because of --ignore-os-image-url", url.Text)
	}
	if url.Text == "" || src.IgnoreOSImageURL {
		if src.Base == "" {
			problems.Errorf(problem.Place{}, "there is no base image: give --base REF, or set osImageURL in a config")
		}
		return given, src.Base != ""
	}
	pinned, err := registry.Parse(url.Text)
	switch {
	case err != nil:
		problems.Errorf(url.Place, "%v", err)
		return pinned, false
	case src.Base == "":
		problems.Notef(url.Place, "the base is %s", url.Text)
	case pinned != given:
		problems.Warnf(url.Place, "OSImageURLOverridden: the base is %s, in place of --base %s: "+
			"to build on that one, give --ignore-os-image-url", url.Text, src.Base)
	}
	d.pinnedBy = url.Text
	return pinned, true
}

func (d *draft) openBase(ctx context.Context, src Source, early *registry.Early, problems *problem.List) (err error) {
	ref, ok := d.chooseBase(src, problems)
	if !ok {
		return nil
	}
	if err := checkUnpackSpace(ref, src.Registry); err != nil {
		return err
	}
	if d.opened, err = early.Open(ctx, ref); err != nil {
		return fmt.Errorf("base: %w", err)
	}
	return d.indexBase(ctx, src, problems)
}

func (d *draft) indexBase(ctx context.Context, src Source, problems *problem.List) (err error) {
	ref := d.opened.Ref
	if err := d.opened.CheckPolicy(ctx); err != nil {
		return err
	}
	if d.base, err = publish.Strip(d.opened); err != nil {
		return err
	}
	if src.Handover && !render.MarksOstree(d.base.Image.Config.Config.Labels) {
		problems.Warnf(problem.Place{}, "an OpenShift node cannot boot the base %s, which has no label containers.bootc or ostree.bootable: "+
			"build on the image that `oc adm release info --image-for rhel-coreos` names", ref)
	}
	if d.base.Stripped > 0 {
		problems.Notef(problem.Place{}, "%s is an earlier build: its %d hostlayer layers are left out", ref, d.base.Stripped)
	}
	if count := len(d.base.Image.Manifest.Layers); d.room(src) < 1 {
		return exit.Errorf(exit.BadInput, "the base has %d layers, and an image may have %d in all: squash some of the base's", count, maxLayers)
	}
	caches := base.Options{Cache: src.Cache, Log: src.Registry.Log}
	if d.repo != nil {
		caches.Remote = d.repo
	}
	index, err := base.Open(ctx, d.base.Image, caches)
	if err != nil {
		return fmt.Errorf("index the base: %w", err)
	}
	if _, _, squashed := tree.Stat(index, layers.SummaryPath); squashed {
		return publish.Buried(ref)
	}
	d.index = index
	return nil
}

// checkUnpackSpace covers the one write that precedes the build's own check: an
// archive is unpacked to be read.
func checkUnpackSpace(ref registry.Ref, opts registry.Options) error {
	if ref.Transport != registry.Archive {
		return nil
	}
	// Opening reports a file that is not there.
	var size int64
	if info, err := os.Stat(ref.Name); err == nil {
		size = info.Size()
	}
	need := space.Need{Dir: cmp.Or(opts.TempDir, os.TempDir()), Usage: layers.Usage{Bytes: size, Inodes: 1}}
	if err := space.Measure([]space.Need{need}, nil).Err(); err != nil {
		return fmt.Errorf("%w\nthe base's archive is unpacked there: free some space, or point TMPDIR elsewhere", err)
	}
	return nil
}

// room returns how many config layers fit.
func (d *draft) room(src Source) int {
	room := maxLayers - 1 // the last layer
	if !src.NoApplier {
		room--
	}
	if d.packages != nil {
		room--
	}
	if d.base.Image != nil {
		room -= len(d.base.Image.Manifest.Layers)
	}
	return room
}

func (d *draft) render(src Source, problems *problem.List) (err error) {
	opts := render.Options{Applier: !src.NoApplier, MaxLayers: max(d.room(src), 1)}
	if d.base.Image != nil {
		opts.Ostree = render.MarksOstree(d.base.Image.Config.Config.Labels)
	}
	if d.index != nil {
		opts.Base = d.index.Needs()
	}
	d.rendered, err = render.Render(d.input.Spec, d.below(), opts, problems)
	return err
}
