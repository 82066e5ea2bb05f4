package build

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
)

// output is all that a build writes.
type output struct {
	release *image.Release
	// images has one for each draft.
	images []*image.Image
	caches []cached
	// files follow the image, since they may name it.
	files []outputFile
}

type outputFile struct {
	name string
	data []byte
	mode fs.FileMode
}

// packAll makes the image in memory.
func packAll(ctx context.Context, drafts []*draft, opts Options) (_ *output, err error) {
	out := &output{caches: []cached{drafts[0].downloads}}
	for _, d := range drafts {
		one, err := d.pack(ctx, opts)
		if err != nil {
			return nil, err
		}
		out.images, out.caches = append(out.images, one.image), append(out.caches, one.caches...)
	}
	if out.release, err = image.Join(out.images); err != nil {
		return nil, err
	}
	return out, nil
}

// addFiles makes the files that go with the image. The osImageURL config names it at to.
func (o *output) addFiles(d *draft, to registry.Ref, opts Options) error {
	if name := opts.ProvisioningOut; name != "" {
		data, err := d.input.Provisioning()
		if err != nil {
			return fmt.Errorf("make the provisioning config: %w", err)
		}
		// It may hold LUKS keys.
		o.files = append(o.files, outputFile{name, data, 0o600})
	}
	if name := opts.MachineConfigOut; name != "" {
		data, err := d.mcoPart.Config.Marshal(to.Pinned(o.release.Digest), filepath.Ext(name) == ".json")
		if err != nil {
			return fmt.Errorf("make the MachineConfig: %w", err)
		}
		o.files = append(o.files, outputFile{name, data, d.mcoPart.Config.Mode()})
	}
	return nil
}

// checkOutput refuses, before any work, a file that could not be written after the push.
func checkOutput(file string) error {
	if file == "" {
		return nil
	}
	if info, err := os.Stat(filepath.Dir(file)); err != nil || !info.IsDir() {
		return errdefs.Errorf(errdefs.BadInput, "cannot write %s: make the folder %s first", file, filepath.Dir(file))
	}
	if info, err := os.Lstat(file); err == nil && !info.Mode().IsRegular() {
		return errdefs.Errorf(errdefs.BadInput, "cannot write %s: it is not a regular file", file)
	}
	return nil
}

// checkNotInput keeps an output from replacing one of the user's configs.
func checkNotInput(file string, input *config.Input, problems *problem.List) {
	existing, err := os.Stat(file)
	if err != nil {
		return
	}
	for _, c := range input.Configs {
		if info, err := os.Stat(c.Place.File); err == nil && os.SameFile(info, existing) {
			problems.Errorf(c.Place, "writing %s would replace this config: name another file", file)
		}
	}
}

func (o *output) checkSpace(targets *publish.Targets, opts Options, problems *problem.List) error {
	needs := append(targets.Needs(o.release), cacheNeeds(o.caches)...)
	for _, file := range o.files {
		usage := tarball.FileUsage(int64(len(file.data)))
		needs = append(needs, space.Need{Dir: filepath.Dir(file.name), Usage: usage})
	}
	plan := space.Measure(needs, opts.MinFree)
	for _, unknown := range plan.Unknown() {
		problems.Warnf(problem.Place{}, "%s", unknown)
	}
	if err := plan.Err(); err != nil {
		return errdefs.Mark(ErrNoRoom, fmt.Errorf("%w\nnothing was written", err))
	}
	return Verdict(problems, opts.Strict)
}

func (o *output) write(ctx context.Context, targets *publish.Targets, opts Options) error {
	// The caches come first, so that a push that fails is quick to repeat, and
	// the applier layer is uploaded once.
	saveCaches(o.caches, opts.Source)
	publishCaches(ctx, o.caches, opts.Source)
	if err := targets.Push(ctx, o.release); err != nil {
		return err
	}
	for _, file := range o.files {
		if err := durable.WriteFile(file.name, file.data, file.mode); err != nil {
			return fmt.Errorf("the image is written, and %s is not: %w", file.name, err)
		}
	}
	return nil
}

// cached is something with entries for the cache folder and the cache repository.
type cached interface {
	Publish(ctx context.Context) error
	CacheNeed() space.Need
	Save() error
}

func cacheNeeds(caches []cached) (needs []space.Need) {
	for _, c := range caches {
		needs = append(needs, c.CacheNeed())
	}
	return needs
}

// saveCaches fills the cache folder. It only warns, since a run needs no cache.
func saveCaches(caches []cached, src Source) {
	var err error
	for _, c := range caches {
		if err == nil {
			err = c.Save()
		}
	}
	// A full disk is when trimming matters most.
	warnUnsaved(cmp.Or(err, src.Cache.Trim()), src)
}

func warnUnsaved(err error, src Source) {
	if err != nil {
		src.Registry.Log.Warnf("cannot write the cache, so the next run may read the base again: %v", errdefs.Mark(ErrCacheDir, err))
	}
}

// publishCaches fills the cache repository, and only warns too.
func publishCaches(ctx context.Context, caches []cached, src Source) {
	var (
		publishing sync.WaitGroup
		warned     sync.Once
	)
	for _, c := range caches {
		publishing.Go(func() {
			if err := c.Publish(ctx); err != nil && ctx.Err() == nil {
				warned.Do(func() {
					src.Registry.Log.Warnf("cannot publish to %v, so a fresh runner is slower: %v", ErrCacheRepo, err)
				})
			}
		})
	}
	publishing.Wait()
}
