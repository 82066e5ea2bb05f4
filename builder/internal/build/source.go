package build

import (
	"context"
	"errors"

	"github.com/hostlayer/hostlayer/builder/internal/base"
	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// ErrProblems ends a run whose problem list says why.
var ErrProblems = errdefs.With(errdefs.BadInput, errors.New("the input has problems"))

// Source is the input of every command that renders configs.
type Source struct {
	Input  source.Options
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
	// ApplierDir holds the host programs. Empty means beside this program.
	ApplierDir string
	Packages   Packages
	// ForMCO leaves out of the image what the MCO must keep doing on OpenShift.
	ForMCO bool
	// MinFree is the space to leave free on each filesystem, or nil for the default.
	MinFree *int64
	// Strict makes warnings stop the run.
	Strict bool
	// Ignore names the warnings and notices to leave out.
	Ignore problem.Ignores
	// Shared may be nil.
	Shared *Shared
}

// Shared holds what several runs of one process, one after another, need to fetch only once.
type Shared struct {
	indexes   base.Memory
	downloads cache.Downloads
}

// withShared gives a run that shares nothing a Shared of its own.
func (s Source) withShared() Source {
	if s.Shared == nil {
		s.Shared = &Shared{}
	}
	return s
}

// Load reads and merges the configs.
func (s Source) Load(ctx context.Context, problems *problem.List) *config.Input {
	downloads := &s.withShared().Shared.downloads
	downloads.Dir, s.Config.Downloads = s.Cache, downloads
	return config.Merge(ctx, source.Read(ctx, s.Input, problems), s.Config, problems)
}

// Verdict returns ErrProblems if problems holds one that stops a run.
func Verdict(problems *problem.List, strict bool) error {
	if stopped(problems, strict) {
		return ErrProblems
	}
	return nil
}

func stopped(problems *problem.List, strict bool) bool {
	return problems.Count(problem.Error) > 0 || strict && problems.Count(problem.Warning) > 0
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
