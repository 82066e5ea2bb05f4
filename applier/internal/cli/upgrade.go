package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/upgrade"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/tree"
)

func (a *app) upgrade() *cobra.Command {
	var request backend.Request
	var minFree command.Size
	var given upgrade.Settings
	var m mover
	cmd := &cobra.Command{
		Use:   "upgrade [REF]",
		Short: "Follow an image tag",
		Long: `Stage the image that a tag names, unless the host runs it, has failed on it or was
rolled back from it. Inside the maintenance window, go on as --now and --kured say.

REF and the flags default to the fields of ` + upgrade.SettingsFile + `, and REF
then to the name of the booted image. Where that file exists, hostlayer-upgrade.timer
runs this command every 15 minutes.`,
		Example: `  hostlayer-applier upgrade --dry-run
  hostlayer-applier upgrade --now --window "Sat,Sun 02:00-05:00" registry.example.com/os/worker:stable`,
		Args: cobra.MaximumNArgs(1),
		RunE: m.thenRestart(runAny(a, func(cmd *cobra.Command, host *anyHost, args []string) (*upgrade.Result, error) {
			settings, err := a.upgradeSettings(host)
			if err != nil {
				return nil, err
			}
			if len(args) > 0 {
				settings.Image = args[0]
			}
			override(cmd, "now", &settings.Now, given.Now)
			override(cmd, "kured", &settings.Kured, given.Kured)
			override(cmd, "sentinel", &settings.Sentinel, given.Sentinel)
			override(cmd, "window", &settings.Window, given.Window)
			override(cmd, "jitter", &settings.Jitter, given.Jitter)
			request.MinFree = minFree.Bytes
			m = mover{app: a, host: host, leaveDrain: settings.Kured}
			job := upgrade.Job{
				Settings: settings, Request: request, Root: host.Root, Log: host.Log,
				Status: host.Status, Apply: m.stage, Switch: m.move, Clock: time.Now,
			}
			result, err := job.Run(cmd.Context())
			if err == nil && result.Outcome == upgrade.Restarting {
				m.restart = result.Way
			}
			return result, err
		}, func(out io.Writer, result *upgrade.Result) {
			fmt.Fprintf(out, "%s: %s\n", result.Outcome, result.Message)
			printWay(out, result.Way)
		})),
	}
	flags := cmd.Flags()
	command.AddRegistryFlags(flags, &request.Registry)
	flags.Var(&minFree, "min-free", "leave this much free on each filesystem (default 3% of it, at most 1 GiB)")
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

func (a *app) upgradeSettings(host *anyHost) (settings upgrade.Settings, err error) {
	var data []byte
	if host.Root.Live {
		data, err = os.ReadFile(filepath.Join(a.machine.Top, upgrade.SettingsFile))
	} else {
		booted, _ := host.Root.Booted()
		if booted == nil {
			return settings, nil
		}
		data, err = tree.Read(layerfs.Host(host.Root, booted), upgrade.SettingsFile)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return settings, nil
	}
	if err != nil {
		return settings, err
	}
	return upgrade.ParseSettings(data)
}
