package cli

import (
	"fmt"
	"io"

	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/space"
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
	flags.Var(&f.minFree, "min-free", "leave this much free on each filesystem (default 3% of it, at most 1 GiB)")
	flags.StringVar(&f.digest, "expect-digest", "", "refuse the image unless it, or its index, has this `DIGEST`")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check and print the plan; pull no layer and write nothing")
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

func (a *app) install() *cobra.Command {
	var image imageFlags
	var opts native.InstallOptions
	var kernelArguments []string
	var disk diskFlags
	cmd := &cobra.Command{
		Use:   "install REF",
		Short: "Make the first deployment of a new host",
		Long: `Install an image in an empty --sysroot: its layers, the state directories, a
machine ID, the boot loader and a boot entry. An install that was cut off
finishes when it is repeated.

With --disk it makes a whole disk that boots with UEFI, on a device or in a file.
Its root grows to the end of the disk when it boots.

` + refHelp,
		Example: `  hostlayer-applier install --disk worker.img registry.example.com/os/worker:latest
  hostlayer-applier --sysroot /mnt install registry.example.com/os/worker:latest \
      --karg root=LABEL=root --karg console=ttyS0`,
		Args: one("the image"),
		RunE: run(a, func(cmd *cobra.Command, host *native.Host, args []string) (_ *backend.Result, err error) {
			if opts.Request, err = image.request(args[0]); err != nil {
				return nil, err
			}
			for _, given := range kernelArguments {
				opts.Settings.KernelArguments = append(opts.Settings.KernelArguments, kargs.Split(given)...)
			}
			return disk.install(cmd, host, opts)
		}, printResult),
	}
	image.addTo(cmd)
	disk.addTo(cmd)
	cmd.Flags().StringArrayVar(&kernelArguments, "karg", nil, "give every deployment of this host the kernel argument `ARG` (repeatable)")
	cmd.Flags().BoolVar(&opts.Settings.NoBootloader, "no-bootloader", false, "keep off the boot partition, now and in updates; the image needs no kernel")
	return cmd
}

func (a *app) apply() *cobra.Command {
	var image imageFlags
	var opts backend.ApplyOptions
	var now bool
	var m mover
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

The file /run/machine-config-daemon-force acts as --force for one apply, which
removes it.

` + refHelp,
		Example: `  hostlayer-applier apply registry.example.com/os/worker:latest
  hostlayer-applier apply --now registry.example.com/os/worker:latest
  hostlayer-applier apply --dry-run oci:/media/usb/worker:latest`,
		Args: one("the image"),
		RunE: m.thenRestart(runAny(a, func(cmd *cobra.Command, host *anyHost, args []string) (_ *applied, err error) {
			if opts.Request, err = image.request(args[0]); err != nil {
				return nil, err
			}
			m = mover{app: a, host: host}
			return m.apply(cmd.Context(), opts, now)
		}, printApplied)),
	}
	cmd.Flags().BoolVar(&now, "now", false, "move to the image at once, with the least disruption")
	image.addTo(cmd)
	cmd.Flags().BoolVar(&opts.Force, "force", false, "go on despite drift or an earlier failed boot, and stage even the booted image")
	cmd.Flags().BoolVar(&opts.NoBootloader, "no-bootloader", false, "refuse unless the host was installed with --no-bootloader, which it remembers")
	return cmd
}

func printResult(out io.Writer, result *backend.Result) {
	if plan := result.Plan; plan != nil {
		fmt.Fprintf(out, "Layers: %d of %d to pull, %s\n", plan.Missing, plan.Layers, space.Format(plan.Download))
		for _, fs := range plan.Space {
			fmt.Fprintf(out, "Space in %s\n", fs)
		}
	}
	did := func(done, planned string) string {
		if result.DryRun {
			return planned
		}
		return done
	}
	switch result.Outcome {
	case backend.Staged:
		fmt.Fprintf(out, "%s for the next boot: %s\n", did("Staged", "Would stage"), describe(&result.Deployment))
	case backend.Unstaged:
		fmt.Fprintf(out, "%s the pending deployment; the next boot stays on %s\n", did("Unstaged", "Would unstage"), describe(&result.Deployment))
	case backend.Unchanged:
		printUnchanged(out, &result.Deployment)
	}
}

func printUnchanged(out io.Writer, next *backend.Deployment) {
	fmt.Fprintf(out, "There is nothing to do: the next boot already starts %s\n", describe(next))
}

func describe(d *backend.Deployment) string {
	return fmt.Sprintf("deployment %d, %s (%s)", d.Number, d.Image, d.Digest)
}
