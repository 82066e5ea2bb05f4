package cli

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/review"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/exit"
	"github.com/hostlayer/hostlayer/internal/registry"
)

// diffRun is one run of diff.
type diffRun struct {
	src              build.Source
	applierDir       string
	format           string
	asJSON, exitCode bool
	reader           review.Reader
}

func diffCommand() *cobra.Command {
	var run diffRun
	cmd := &cobra.Command{
		Use:   "diff REF (REF | PATH...)",
		Short: "Show what a host would see change, and what that takes",
		Long: `Diff compares an image with another, or with what a build of the configs would
give: files, units, users, kernel arguments, base, download size, and the action
of a host (none, live, soft-reboot or reboot). It goes by the images' records and
pushes nothing. Contents that are not world-readable are left out.

Configs are rendered on their osImageURL, else on --base, else on the base of the
first image. That takes the base's index, from the cache if it is there.`,
		Example: `  hostlayer diff registry.example.com/os/worker:live registry.example.com/os/worker:next
  hostlayer diff --format markdown registry.example.com/os/worker:live configs/ > comment.md`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return exit.Errorf(exit.BadInput, "name an image, and then another image or the configs")
			}
			return nil
		},
		RunE: run.run,
	}
	addInputFlags(cmd, &run.src)
	addBaseFlags(cmd, &run.src)
	flags := cmd.Flags()
	flags.StringVar(&run.applierDir, "applier", "", "take the host programs from `DIR` (default beside this program)")
	flags.BoolVar(&run.src.Config.Provisioning, "provisioning", false, "accept disks, filesystems, RAID and LUKS, as build --provisioning-out does")
	flags.BoolVar(&run.src.Handover, "machineconfig", false, "leave to the MCO what build --machineconfig-out does")
	flags.StringVar(&run.format, "format", "text", "print in `FORMAT`: text, json, or markdown for a pull-request comment")
	flags.BoolVar(&run.asJSON, "json", false, "the same as --format json")
	flags.BoolVar(&run.exitCode, "exit-code", false, "exit with 3 if there are changes")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	cmd.MarkFlagsMutuallyExclusive("applier", "no-applier")
	return cmd
}

func (r *diffRun) run(cmd *cobra.Command, args []string) error {
	if !slices.Contains([]string{"text", "json", "markdown"}, r.format) {
		return exit.Errorf(exit.BadInput, "--format is %q: give text, json or markdown", r.format)
	}
	completeSource(cmd, &r.src, args[1:])
	twoImages := len(args) == 2 && namesImage(args[1])
	for _, flag := range []string{"base", "pool", "applier", "no-applier", "ignore-os-image-url", "provisioning", "machineconfig", "packages"} {
		if twoImages && cmd.Flags().Changed(flag) {
			return exit.Errorf(exit.BadInput, "--%s is for configs, and %q is read as an image: drop the flag, or correct the path", flag, args[1])
		}
	}
	from, err := readImage(cmd.Context(), &r.reader, args[0], r.src.Registry)
	if err != nil {
		return err
	}
	var to *review.Image
	if twoImages {
		to, err = readImage(cmd.Context(), &r.reader, args[1], r.src.Registry)
	} else {
		to, err = r.render(cmd, from)
	}
	if err != nil {
		return err
	}
	diff, err := review.Compare(from, to)
	if err != nil {
		return err
	}
	if err := r.print(cmd.OutOrStdout(), diff); err != nil {
		return err
	}
	if r.exitCode && !diff.Empty() {
		return exit.With(exit.Drift, command.ErrReported)
	}
	return nil
}

// render follows the first image in all that no flag decides.
func (r *diffRun) render(cmd *cobra.Command, from *review.Image) (*review.Image, error) {
	r.src.FallbackBase = from.Image
	r.src.Registry.Platform = cmp.Or(r.src.Registry.Platform, from.Platform)
	if !cmd.Flags().Changed("no-applier") && r.applierDir == "" {
		r.src.NoApplier = from.BuiltWithoutApplier()
	}
	var problems problem.List
	preview, err := build.Unwritten(cmd.Context(), r.src, r.applierDir, &problems)
	if err := report(cmd.ErrOrStderr(), &problems, err); err != nil {
		return nil, err
	}
	return r.reader.Unwritten(preview)
}

func (r *diffRun) print(out io.Writer, diff *review.Diff) (err error) {
	switch {
	case r.asJSON || r.format == "json":
		err = command.PrintJSON(out, diff)
	case r.format == "markdown":
		_, err = io.WriteString(out, diff.Markdown())
	default:
		_, err = io.WriteString(out, diff.Text())
	}
	return err
}

// namesImage tells a REF from a PATH. A mistyped folder must not become a
// question to Docker Hub, so an image needs a transport, tag, digest or registry.
func namesImage(arg string) bool {
	if _, err := os.Lstat(arg); err == nil || filepath.IsAbs(arg) || strings.HasPrefix(arg, ".") {
		return false
	}
	host, name, _ := strings.Cut(arg, "/")
	isConfig := slices.Contains([]string{".yaml", ".yml", ".json", ".ign"}, filepath.Ext(arg))
	return strings.ContainsAny(arg, ":@") || name != "" && !isConfig && (strings.Contains(host, ".") || host == "localhost")
}

func readImage(ctx context.Context, reader *review.Reader, name string, opts registry.Options) (*review.Image, error) {
	if _, err := os.Lstat(name); err == nil && !strings.Contains(name, ":") {
		return nil, exit.Errorf(exit.BadInput, "%q is a file or folder, where an image belongs: name the image first, and a local one with oci:, oci-archive: or dir:", name)
	}
	ref, err := registry.Parse(name)
	if err != nil {
		return nil, err
	}
	stored, err := registry.Open(ctx, ref, opts)
	if err != nil {
		return nil, err
	}
	defer stored.Close() //nolint:errcheck // only read
	if err := stored.CheckPolicy(ctx); err != nil {
		return nil, err
	}
	return reader.Read(ctx, stored)
}
