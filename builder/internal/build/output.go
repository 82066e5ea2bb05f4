package build

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/exit"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// cache is something with new entries for the cache folder.
type cache interface {
	CacheNeed() space.Need
	Save() error
}

// output is all that a build writes.
type output struct {
	image  *publish.Image
	caches []cache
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

func (o *output) write(ctx context.Context, to registry.Ref, opts Options) error {
	// The cache comes first, so that a push that fails is quick to repeat.
	for _, cache := range o.caches {
		if err := cache.Save(); err != nil {
			opts.Registry.Log.Warnf("the cache was not updated, so the next build is slower: %v", err)
			break
		}
	}
	if err := o.image.Push(ctx, to, opts.Registry); err != nil {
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
