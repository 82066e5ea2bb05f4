package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/firstboot"
	"github.com/hostlayer/hostlayer/applier/internal/update"
	"github.com/hostlayer/hostlayer/internal/command"
)

func (a *app) firstboot() *cobra.Command {
	var request backend.Request
	var minFree command.Size
	var seedOnly bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "firstboot",
		Short: "Give a new host its identity, and take it to its image",
		Long: `Write the seed's hostname, network files, secrets and auth.json to /etc, then stage
the host's image and reboot into it. The image is named by the first of:

  the kernel argument hostlayer.image=
  the systemd credential hostlayer.image
  spec.osImageURL in /etc/ignition-machine-config-encapsulated.json
  /etc/pivot/image-pullspec

The seed is hostlayer/seed on the boot partition, and credentials called hostlayer.*.
An absent network or registry is waited out. Once the image has booted healthy,
firstboot erases the seed's secrets from the boot partition, and does nothing ever
again. With --sysroot it stages and does not reboot.

hostlayer-seed.service and hostlayer-firstboot.service run this at boot.

A source that is damaged is an error, and the next is not asked. After a missing or
refused image or login, the unit tries again every 2 minutes. The host reboots at
most three times for one digest. If that fails, the generic image returns, and only
a fixed image is tried. The record is /var/lib/hostlayer/firstboot.json, and at the
end firstboot-done.json.

On an offline host, mount stands in for the boot, the seed is written once the host
has been mounted, and a second firstboot ends the first boot. Credentials are the
files in run/credentials/@system of the sysroot, and in $CREDENTIALS_DIRECTORY.`,
		Example: `  journalctl -u hostlayer-seed -u hostlayer-firstboot
  hostlayer-applier --sysroot /srv/host firstboot --timeout 2m`,
		Args: cobra.NoArgs,
		RunE: show(a, func(cmd *cobra.Command, host *target, _ []string) (*firstboot.Result, error) {
			request.MinFree = minFree.Bytes
			places, err := host.Backend.Places(cmd.Context())
			if err != nil {
				return nil, err
			}
			if dir := os.Getenv("CREDENTIALS_DIRECTORY"); dir != "" {
				places.Credentials = append(places.Credentials, dir)
			}
			job := firstboot.Job{Host: update.FirstBoot{Engine: host.Engine, Request: request}, Places: places, Log: host.Log, SeedOnly: seedOnly}
			if host.manager != nil {
				// A host that works is never reset by force.
				job.Reboot, job.SetHostname = host.manager.Reboot, a.machine.SetHostname
			}
			ctx := cmd.Context()
			if timeout > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, timeout)
				defer cancel()
			}
			result, err := job.Run(ctx)
			if err != nil && ctx.Err() != nil && cmd.Context().Err() == nil {
				err = fmt.Errorf("gave up after --timeout %v, and can go on at any time: %w", timeout, err)
			}
			return result, err
		}, printFirstboot),
	}
	flags := cmd.Flags()
	command.AddRegistryFlags(flags, &request.Registry)
	addMinFree(cmd, &minFree)
	flags.BoolVar(&seedOnly, "seed-only", false, "write the seed, and leave the image for a later run")
	flags.DurationVar(&timeout, "timeout", 0, "give up after `DURATION`, such as 90s (default: never)")
	return cmd
}

func printFirstboot(out io.Writer, result *firstboot.Result) {
	for _, name := range result.Seeded {
		fmt.Fprintf(out, "Wrote %s from the seed\n", name)
	}
	switch result.Outcome {
	case firstboot.Seeded:
	case firstboot.NoImage:
		fmt.Fprintln(out, "No source names an image, so the host stays on this one.")
	case firstboot.Staged:
		fmt.Fprintf(out, "Staged for the next boot: %s (%s)\n", result.Image, result.Digest)
	case firstboot.Pending:
		fmt.Fprintf(out, "The first boot ends once %s has booted healthy.\n", result.Digest)
	case firstboot.Done:
		fmt.Fprintf(out, "The first boot is done: the host runs %s (%s)\n", result.Image, result.Digest)
	case firstboot.Superseded:
		fmt.Fprintf(out, "The first boot is over: the host was taken to %s by other means.\n", result.Digest)
	case firstboot.Unchanged:
		fmt.Fprintln(out, "There is nothing to do: the first boot is over.")
	}
}
