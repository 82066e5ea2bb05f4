package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/update"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/settings"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

func (a *app) upgrade() *cobra.Command {
	var request backend.Request
	var minFree command.Size
	var given settings.Upgrade
	cmd := &cobra.Command{
		Use:   "upgrade [REF]",
		Short: "Follow an image tag",
		Long: `Stage the image that a tag names, unless the host runs it, has failed on it or was
rolled back from it. Inside the maintenance window, go on as --now and --kured say.

REF and the flags default to the fields of ` + settings.UpgradeFile + `, and REF
then to the name of the booted image. Where that file exists, hostlayer-upgrade.timer
runs this command every 15 minutes.`,
		Example: `  hostlayer-applier upgrade --dry-run
  hostlayer-applier upgrade --now --window "Sat,Sun 02:00-05:00" registry.example.com/os/worker:stable`,
		Args: cobra.MaximumNArgs(1),
		RunE: a.run(func(cmd *cobra.Command, host *target, args []string) error {
			request.MinFree = minFree.Bytes
			opts := update.UpgradeOptions{Request: request, Clock: time.Now}
			opts.Override = func(s *settings.Upgrade) {
				if len(args) > 0 {
					s.Image = args[0]
				}
				override(cmd, "now", &s.Now, given.Now)
				override(cmd, "kured", &s.Kured, given.Kured)
				override(cmd, "sentinel", &s.Sentinel, given.Sentinel)
				override(cmd, "window", &s.Window, given.Window)
				override(cmd, "jitter", &s.Jitter, given.Jitter)
			}
			return host.Upgrade(cmd.Context(), opts, printer(a, cmd, func(out io.Writer, result *update.Upgraded) {
				fmt.Fprintf(out, "%s: %s\n", result.Outcome, textdiff.Line(result.Message))
				printWay(out, result.Way)
			}))
		}),
	}
	flags := cmd.Flags()
	command.AddRegistryFlags(flags, &request.Registry)
	addMinFree(cmd, &minFree)
	flags.BoolVar(&request.DryRun, "dry-run", false, "say whether there is an update; pull no layer and write nothing")
	flags.BoolVar(&given.Now, "now", false, "move to an update at once, as apply --now does")
	flags.BoolVar(&given.Kured, "kured", false, "never restart the host: ask kured for the reboot")
	flags.StringVar(&given.Sentinel, "sentinel", "", "the `FILE` that kured watches (default /run/reboot-required)")
	flags.StringVar(&given.Window, "window", "", "go past staging only at these `TIMES`, such as \"Mon-Fri 22:00-04:00\"")
	flags.StringVar(&given.Jitter, "jitter", "", "first wait for a random time of up to `DURATION`, such as 30m")
	return cmd
}

func override[T any](cmd *cobra.Command, flag string, setting *T, value T) {
	if cmd.Flags().Changed(flag) {
		*setting = value
	}
}
