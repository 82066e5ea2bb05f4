package build

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/exit"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// cached is something with entries for the cache folder and the cache repository.
type cached interface {
	Publish(ctx context.Context) error
	CacheNeed() space.Need
	Save() error
}

// output is all that a build writes.
type output struct {
	image  *publish.Image
	caches []cached
	// provisioning is nil unless it was asked for.
	provisioning []byte
}

// checkOutput refuses, before any work, a file that could not be written after the push.
func checkOutput(file string) error {
	if file == "" {
		return nil
	}
	if info, err := os.Stat(filepath.Dir(file)); err != nil || !info.IsDir() {
		return exit.Errorf(exit.BadInput, "cannot write %s: make the folder %s first", file, filepath.Dir(file))
	}
	if info, err := os.Lstat(file); err == nil && !info.Mode().IsRegular() {
		return exit.Errorf(exit.BadInput, "cannot write %s: it is not a regular file", file)
	}
	return nil
}

func (o *output) checkSpace(to registry.Ref, opts Options, problems *problem.List) error {
	needs := o.image.Needs(to, opts.Registry)
	for _, cache := range o.caches {
		needs = append(needs, cache.CacheNeed())
	}
	if o.provisioning != nil {
		usage := layers.Usage{Bytes: tarball.Blocks(int64(len(o.provisioning))), Inodes: 1}
		needs = append(needs, space.Need{Dir: filepath.Dir(opts.ProvisioningOut), Usage: usage})
	}
	plan := space.Measure(needs, opts.MinFree)
	for _, unknown := range plan.Unknown() {
		problems.Warnf(problem.Place{}, "%s", unknown)
	}
	if err := plan.Err(); err != nil {
		return fmt.Errorf("%w\nnothing was written: free some space, choose another place (--to, --cache-dir, TMPDIR), or lower the reserve with --min-free", err)
	}
	return Verdict(problems, opts.Strict)
}

// saveCaches only warns, since a build needs no cache.
func saveCaches(ctx context.Context, caches []cached, src Source) {
	var (
		publishing sync.WaitGroup
		warned     sync.Once
		err        error
	)
	for _, cache := range caches {
		if err == nil {
			err = cache.Save()
		}
		publishing.Go(func() {
			if err := cache.Publish(ctx); err != nil && ctx.Err() == nil {
				warned.Do(func() { src.Registry.Log.Warnf("cannot publish to --cache-repo, so a fresh runner is slower: %v", err) })
			}
		})
	}
	// A full disk is when trimming matters most.
	if err = cmp.Or(err, src.Cache.Trim()); err != nil {
		src.Registry.Log.Warnf("cannot write the cache, so the next build may read the base again: %v; choose another --cache-dir", err)
	}
	publishing.Wait()
}

func (o *output) write(ctx context.Context, dest *publish.Destination, opts Options) error {
	// The caches come first, so that a push that fails is quick to repeat, and
	// the applier layer is uploaded once.
	saveCaches(ctx, o.caches, opts.Source)
	if err := o.image.PushTo(ctx, dest); err != nil {
		return err
	}
	if o.provisioning == nil {
		return nil
	}
	// It may hold LUKS keys.
	if err := durable.WriteFile(opts.ProvisioningOut, o.provisioning, 0o600); err != nil {
		return fmt.Errorf("the image is written, and the provisioning config is not: %w", err)
	}
	return nil
}
