package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/review"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// diffRun is one run of diff.
type diffRun struct {
	src              build.Source
	cacheLimit       command.Size
	format           string
	asJSON, exitCode bool
	show             review.Globs
	reader           review.Reader
	// opened stay open for the comparison, which may need their package databases.
	opened []io.Closer
}

func diffCommand() *cobra.Command {
	var run diffRun
	cmd := &cobra.Command{
		Use:   "diff [REF [REF | PATH...]]",
		Short: "Show what a host would see change, and what that takes",
		Long: `Diff compares an image with another, or with what a build of the configs would
give: files, units, users, kernel arguments, base, packages, download size, and the
action of a host (none, live, soft-reboot or reboot). It goes by the images' records
and pushes nothing. Contents that are not world-readable are left out unless
--show-contents names them, and SSH keys are listed by fingerprint. Every platform
is compared, and the one with the heaviest action is shown in full.

Configs are rendered on their osImageURL, else on --base, else on the base of the
first image. That takes the base's index, as do the packages of two bases that
differ: where neither --cache-dir nor --cache-repo has it, the base is streamed once.

With a project file and no argument, each pool is compared with its own image.

Give it the flags of your build that shape the image. Without --base it does not see
that the base's tag has moved. The second argument is an image if no such file
exists and it has a transport, a tag, a digest or a registry's name. Diff fills
--cache-dir, and only reads --cache-repo. It installs packages that no cache has, as
a build would.

The first line reads "no changes", "applier only" (the same inputs, built by another
release) or "changes to". Renaming a config, or moving a path between configs, is no
change. The output is for reading, not for patch: control characters are escaped,
and so is what CI runners take for commands.

Markdown starts with <!-- hostlayer diff -->, by which a job finds its earlier
comment. Text from an image stays inside code fences, so it cannot mention people or
run quick actions. What exceeds 60,000 bytes is left out whole, and counted.`,
		Example: `  hostlayer diff registry.example.com/os/worker:live registry.example.com/os/worker:next
  hostlayer diff --format markdown registry.example.com/os/worker:live configs/ > comment.md`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errdefs.Errorf(errdefs.BadInput, "name an image, and then another image or the configs")
			}
			return nil
		},
		RunE: run.run,
	}
	addInputFlags(cmd, &run.src)
	addBaseFlags(cmd, &run.src)
	addPackFlags(cmd, &run.src, &run.cacheLimit)
	addRehearsalFlags(cmd, &run.src)
	flags := cmd.Flags()
	flags.StringVar(&run.format, "format", "text", "print in `FORMAT`: text, json, or markdown for a pull-request comment")
	flags.BoolVar(&run.asJSON, "json", false, "the same as --format json")
	flags.StringArrayVar((*[]string)(&run.show), "show-contents", nil, "show the contents of the files that `GLOB` matches, though they are not world-readable; may be repeated")
	flags.BoolVar(&run.exitCode, "exit-code", false, "exit with 3 if there are changes")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	return cmd
}

func (r *diffRun) run(cmd *cobra.Command, args []string) error {
	if !slices.Contains([]string{"text", "json", "markdown"}, r.format) {
		return errdefs.Errorf(errdefs.BadInput, "--format is %q: give text, json or markdown", r.format)
	}
	if err := r.show.Check(); err != nil {
		return fmt.Errorf("--show-contents: %w", err)
	}
	completeSource(cmd, &r.src, args[1:])
	r.src.Cache.Limit = r.cacheLimit.Bytes
	twoImages := len(args) == 2 && namesImage(args[1])
	for _, flag := range []string{"base", "pool", "applier", "no-applier", "ignore-os-image-url", "provisioning", "machineconfig", "cluster", "keep-in-cluster", "packages", "kustomize", "butane", "files-dir", "exclude", "delta-from"} {
		if twoImages && cmd.Flags().Changed(flag) {
			return errdefs.Errorf(errdefs.BadInput, "--%s is for configs, and %q is read as an image: drop the flag, or correct the path", flag, args[1])
		}
	}
	r.reader.Source = r.src
	defer r.close()
	from, byDigest, err := r.read(cmd.Context(), args[0])
	if err != nil {
		return err
	}
	var diff *review.Diff
	if twoImages {
		diff, err = r.withImage(cmd.Context(), from, args[1])
	} else {
		r.src.FallbackBase = byDigest
		diff, err = r.withConfigs(cmd, from)
	}
	// An interrupt must not pass for packages that are not known.
	if err := cmp.Or(err, cmd.Context().Err()); err != nil {
		return err
	}
	if err := r.print(cmd, diff); err != nil {
		return err
	}
	if len(r.show) == 0 && diff.HidesPrivate() {
		r.src.Registry.Log.Infof("notice: to see a file that is not world-readable, name it with --show-contents")
	}
	if r.exitCode && !diff.Empty() {
		return errdefs.With(errdefs.Drift, command.ErrReported)
	}
	return nil
}

// read returns the wanted platforms of an image, and a reference by digest that has them all.
func (r *diffRun) read(ctx context.Context, name string) (images []*review.Image, byDigest string, err error) {
	stored, err := openImage(ctx, name, r.src.Registry)
	if err != nil {
		return nil, "", err
	}
	r.opened = append(r.opened, stored)
	images, err = r.reader.ReadAll(ctx, stored)
	return images, stored.Ref.Pinned(cmp.Or(stored.IndexDigest, stored.Digest)), err
}

func (r *diffRun) close() {
	for _, stored := range r.opened {
		_ = stored.Close()
	}
}

func (r *diffRun) withImage(ctx context.Context, from []*review.Image, name string) (*review.Diff, error) {
	to, _, err := r.read(ctx, name)
	if err != nil {
		return nil, err
	}
	// read has parsed it.
	ref, _ := registry.Parse(name)
	review.FindDeltas(ctx, from, to, ref, r.src.Registry)
	return review.Compare(from, to, r.show)
}

// withConfigs follows the first image in all that no flag decides.
func (r *diffRun) withConfigs(cmd *cobra.Command, from []*review.Image) (*review.Diff, error) {
	var platforms []string
	for _, image := range from {
		platforms = append(platforms, image.Platform)
	}
	r.src.Registry.Platform = cmp.Or(r.src.Registry.Platform, strings.Join(platforms, ","))
	if !cmd.Flags().Changed("no-applier") && r.src.ApplierDir == "" {
		r.src.NoApplier = from[0].BuiltWithoutApplier()
	}
	problems := problem.List{Advise: advice.Apply}
	preview, err := build.NewPreview(cmd.Context(), r.src, &problems)
	if err == nil {
		defer preview.Close()
	}
	if err := report(cmd, &problems, err); err != nil {
		return nil, err
	}
	to, err := r.reader.Preview(preview)
	if err != nil {
		return nil, err
	}
	diff, err := review.Compare(from, to, r.show)
	if err == nil && preview.URLConfig != nil {
		diff.UnderMCO(preview.URLConfig, r.show)
		if !preview.URLConfig.Known {
			diff.Notes = append(diff.Notes, "the pool's osImageURL config is not among the input, so changes to what the MCO keeps doing are not known: "+
				"add the file that --machineconfig-out wrote")
		}
	}
	return diff, err
}

func (r *diffRun) print(cmd *cobra.Command, diff *review.Diff) (err error) {
	out := cmd.OutOrStdout()
	switch {
	case r.asJSON || r.format == "json":
		err = command.PrintJSON(out, diff)
	case r.format == "markdown":
		_, err = io.WriteString(out, diff.Markdown(poolCount(cmd)))
	default:
		_, err = io.WriteString(out, diff.Text())
	}
	return err
}
