package build

import (
	"context"
	"errors"
	"os"

	"github.com/hostlayer/hostlayer/builder/internal/base"
	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/mco"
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
	// ClusterFile has the cluster's configs and pools, or is empty.
	ClusterFile string
	// KeepInCluster has globs of what else to leave to the MCO.
	KeepInCluster []string
	// DeltaFrom names the images whose hosts get deltas.
	DeltaFrom []string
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
	// clusters has the last that was read, since its file may be a pipe.
	clusters map[string]*config.Cluster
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
	if s.ForMCO {
		// Package mco allows disks in the configs that stay in the cluster.
		s.Config.Provisioning = true
		s.Input.Other, _ = os.Stat(s.ClusterFile) // Reading it reports the error.
	}
	return config.Merge(ctx, source.Read(ctx, s.Input, problems), s.Config, problems)
}

// split takes out of the input what is left to the MCO.
func (s Source) split(ctx context.Context, input *config.Input, problems *problem.List) *mco.Result {
	opts := mco.Options{Keep: s.KeepInCluster, Provisioning: s.Config.Provisioning}
	if s.ClusterFile != "" {
		if opts.Cluster = s.Shared.clusters[s.ClusterFile]; opts.Cluster == nil {
			opts.Cluster = config.ReadCluster(ctx, s.ClusterFile, s.Input.Stdin, problems)
			s.Shared.clusters = map[string]*config.Cluster{s.ClusterFile: opts.Cluster}
		}
	}
	return mco.Split(input, opts, problems)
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
// those that need one, and opens no image. The cut-over is nil unless src.ForMCO is set.
func Lint(ctx context.Context, src Source, problems *problem.List) (*mco.Cutover, error) {
	src.Packages.cachedOnly = true
	drafts, closeAll, err := prepareAll(ctx, src, false, problems)
	if err != nil {
		return nil, err
	}
	closeAll()
	cutover := drafts[0].mcoPart.Cutover
	if cutover != nil && stopped(problems, false) {
		if cutover.Delete = []string{}; !cutover.Checked && len(cutover.Refusals) == 0 {
			cutover = nil
		}
	}
	return cutover, Verdict(problems, src.Strict)
}
