package build

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/layers"
)

// output is all that a build writes.
type output struct {
	release *publish.Release
	// images has one for each draft.
	images []*publish.Image
	caches []cached
	// files follow the image, since they may name it.
	files []outputFile
}

type outputFile struct {
	name string
	data []byte
	mode fs.FileMode
}

// packAll makes and signs all that the build will write, in memory.
func packAll(ctx context.Context, drafts []*draft, programs []hostfiles.Programs, to registry.Ref, opts Options) (_ *output, err error) {
	out := &output{}
	for i, d := range drafts {
		one, err := d.pack(ctx, opts, programs[i])
		if err != nil {
			return nil, err
		}
		out.images, out.caches = append(out.images, one.image), append(out.caches, one.caches...)
	}
	if out.release, err = publish.Join(out.images); err != nil {
		return nil, err
	}
	if opts.SignKey != nil {
		if err := out.release.Sign(opts.SignKey, opts.SignIdentity); err != nil {
			return nil, err
		}
	}
	if name := opts.ProvisioningOut; name != "" {
		data, err := drafts[0].input.Provisioning()
		if err != nil {
			return nil, fmt.Errorf("make the provisioning config: %w", err)
		}
		// It may hold LUKS keys.
		out.files = append(out.files, outputFile{name, data, 0o600})
	}
	if name, pin := opts.MachineConfigOut, drafts[0].handover; name != "" {
		data, err := pin.Marshal(to.Pinned(out.release.Digest), filepath.Ext(name) == ".json")
		if err != nil {
			return nil, fmt.Errorf("make the MachineConfig: %w", err)
		}
		out.files = append(out.files, outputFile{name, data, pin.Mode()})
	}
	return out, nil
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

func (o *output) checkSpace(to registry.Ref, opts Options, problems *problem.List) error {
	needs := append(o.release.Needs(to, opts.Registry), cacheNeeds(o.caches)...)
	for _, file := range o.files {
		usage := layers.Usage{Bytes: tarball.Blocks(int64(len(file.data))), Inodes: 1}
		needs = append(needs, space.Need{Dir: filepath.Dir(file.name), Usage: usage})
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

func (o *output) write(ctx context.Context, dest *publish.Destination, opts Options) error {
	// The caches come first, so that a push that fails is quick to repeat, and
	// the applier layer is uploaded once.
	saveCaches(o.caches, opts.Source)
	publishCaches(ctx, o.caches, opts.Source)
	if err := o.release.PushTo(ctx, dest); err != nil {
		return err
	}
	for _, file := range o.files {
		if err := durable.WriteFile(file.name, file.data, file.mode); err != nil {
			return fmt.Errorf("the image is written, and %s is not: %w", file.name, err)
		}
	}
	return nil
}
