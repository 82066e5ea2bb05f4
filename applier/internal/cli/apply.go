package cli

import (
	"fmt"
	"io"

	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/update"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

const refHelp = `REF is an image in a registry, or starts with a transport: docker://, oci:,
oci-archive:, dir: or containers-storage:.`

// imageFlags are the flags of the commands that pull an image.
type imageFlags struct {
	registry registry.Options
	minFree  command.Size
	digest   string
	dryRun   bool
}

func (f *imageFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	command.AddRegistryFlags(flags, &f.registry)
	addMinFree(cmd, &f.minFree)
	flags.StringVar(&f.digest, "expect-digest", "", "refuse the image unless it, or its index, has this `DIGEST`")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check and print the plan; pull no layer and write nothing")
}

func addMinFree(cmd *cobra.Command, size *command.Size) {
	cmd.Flags().Var(size, "min-free", "leave this much free on each filesystem (default 3% of it, at most 1 GiB)")
}

func (f *imageFlags) request(ref string) (backend.Request, error) {
	request := backend.Request{Registry: f.registry, ExpectDigest: digest.Digest(f.digest), MinFree: f.minFree.Bytes, DryRun: f.dryRun}
	if f.digest != "" && request.ExpectDigest.Validate() != nil {
		return request, errdefs.Errorf(errdefs.BadInput, "--expect-digest %q is not a digest: write sha256: and 64 hex digits", f.digest)
	}
	var err error
	request.Ref, err = registry.Parse(ref)
	return request, err
}

func (a *app) apply() *cobra.Command {
	var image imageFlags
	var opts update.ApplyOptions
	cmd := &cobra.Command{
		Use:   "apply REF",
		Short: "Check, pull and stage an image for the next boot",
		Long: `Check the host for drift, the image against the signature policy and the disk for
space; then pull the layers that are missing and stage the image for the next
boot. The running system does not change. A second apply replaces the staged
image, and applying the booted one unstages it.

With --now the host moves to the image at once, in the way that "hostlayer diff"
predicts: live, by a soft reboot, or by a reboot. A live switch ends with the
health check, and goes back if that fails.

With --download-only the image is checked, pulled and kept. A later apply of it
needs no registry. Given the tag, that apply asks once whether it has moved, and
takes the download if there is no answer. Only a changed signature policy or key has
the image judged again, with the registry.

The file /run/machine-config-daemon-force acts as --force for one apply, which
removes it.

Besides drift and a failed boot, --force passes settings in the image that this
applier cannot read, and a mirror that may be behind. It never passes the signature
policy. The exit code is 0 once a reboot has begun, so ask status afterwards.

` + refHelp,
		Example: `  hostlayer-applier apply registry.example.com/os/worker:latest
  hostlayer-applier apply --now registry.example.com/os/worker:latest
  hostlayer-applier apply --dry-run oci:/media/usb/worker:latest`,
		Args: one("the image"),
		RunE: a.run(func(cmd *cobra.Command, host *target, args []string) (err error) {
			if opts.Request, err = image.request(args[0]); err != nil {
				return err
			}
			return host.Apply(cmd.Context(), opts, printer(a, cmd, printApplied))
		}),
	}
	cmd.Flags().BoolVar(&opts.Now, "now", false, "move to the image at once, with the least disruption")
	cmd.Flags().BoolVar(&opts.DownloadOnly, "download-only", false, "check and pull the image, and leave the next boot as it is")
	cmd.Flags().BoolVar(&opts.LiveOnly, "live-only", false, "as --now, but leave an image staged that needs a restart or a drain")
	cmd.MarkFlagsMutuallyExclusive("now", "download-only")
	cmd.MarkFlagsMutuallyExclusive("live-only", "download-only")
	image.addTo(cmd)
	cmd.Flags().BoolVar(&opts.Force, "force", false, "go on despite drift or an earlier failed boot, and stage even the booted image")
	cmd.Flags().BoolVar(&opts.NoBootloader, "no-bootloader", false, "refuse unless the host was installed with --no-bootloader, which it remembers")
	return cmd
}

func printPlan(out io.Writer, plan *backend.Plan) {
	if plan == nil {
		return
	}
	fmt.Fprintf(out, "Layers: %d of %d to pull, %s%s\n", plan.Missing, plan.Layers, space.Format(plan.Download), plan.Saving())
	for _, fs := range plan.Space {
		fmt.Fprintf(out, "Space in %s\n", fs)
	}
}

func printResult(out io.Writer, result *backend.Result) {
	printPlan(out, result.Plan)
	did := func(done, planned string) string {
		if result.DryRun {
			return planned
		}
		return done
	}
	switch result.Outcome {
	case backend.Staged:
		fmt.Fprintf(out, "%s for the next boot: %s\n", did("Staged", "Would stage"), &result.Deployment)
	case backend.Downloaded:
		fmt.Fprintf(out, "%s for a later apply: %s (%s)\n", did("Downloaded", "Would download"), textdiff.Line(result.Image), result.Digest)
	case backend.Unstaged:
		fmt.Fprintf(out, "%s the pending deployment; the next boot stays on %s\n", did("Unstaged", "Would unstage"), &result.Deployment)
	case backend.Unchanged:
		printUnchanged(out, &result.Deployment)
	}
}

func printUnchanged(out io.Writer, next *backend.Deployment) {
	fmt.Fprintf(out, "There is nothing to do: the next boot already starts %s\n", next.String())
}

func printApplied(out io.Writer, result *update.Applied) {
	switched := result.Way != nil && result.Way.Switched
	switch {
	case result.Way != nil && result.Outcome == backend.Unchanged:
	case switched:
		printPlan(out, result.Plan)
	default:
		printResult(out, result.Result)
	}
	printWay(out, result.Way)
	if switched {
		fmt.Fprintf(out, "The host now runs %s\n", &result.Deployment)
	}
}

func printWay(out io.Writer, way *update.Way) {
	if way == nil {
		return
	}
	fmt.Fprintf(out, "Action: %s\n", way.Action)
	for _, reason := range way.Reasons {
		fmt.Fprintf(out, "  %s\n", textdiff.Line(reason))
	}
}
