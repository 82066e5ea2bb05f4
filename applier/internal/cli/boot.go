package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/ostree"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// rebootGrace is how long systemd has to begin stopping this process.
const rebootGrace = 5 * time.Minute

func (a *app) health() *cobra.Command {
	return &cobra.Command{
		Use:   "health",
		Short: "Check the booted deployment, and keep it or fall back",
		Long: `Check that the right image booted, that start-up finished, that no unit which the
update added or changed has failed, and that every program in
/etc/hostlayer/health.d passes. On trial, also that no unit which ran before the
update has failed, that the applier can read its settings, and that the registry
still answers; /etc/hostlayer/health.json holds exceptions.

A healthy deployment is kept for good. A failure reboots the host if this is a
trial boot with a deployment to fall back to.

hostlayer-health.service runs this at every boot. The kernel argument
hostlayer.health-deadline=SECONDS replaces the deadline of 300 seconds.`,
		Example: `  journalctl -b -u hostlayer-health
  hostlayer-applier health`,
		Args: cobra.NoArgs,
		RunE: show(a, func(cmd *cobra.Command, host *target, _ []string) (*backend.Deployment, error) {
			if host.manager == nil {
				return nil, errdefs.Errorf(errdefs.BadInput, "health checks a running host: leave out --sysroot; an offline host counts as healthy once it is mounted")
			}
			return host.CheckHealth(cmd.Context(), func(ctx context.Context) error {
				return host.manager.RebootOrForce(ctx, rebootGrace, a.machine.Reset, host.Log)
			})
		}, func(out io.Writer, d *backend.Deployment) { fmt.Fprintf(out, "Healthy: %s\n", d.String()) }),
	}
}

// adopt is the command of hostlayer-adopt.service.
func (a *app) adopt() *cobra.Command {
	return &cobra.Command{
		Use:     "adopt",
		Short:   "Give a bootc or rpm-ostree host the files of its booted image, and reboot if /etc changed",
		Example: "  hostlayer-applier adopt",
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE: show(a, func(cmd *cobra.Command, host *target, _ []string) (result *ostree.Adoption, err error) {
			running, ok := host.Backend.(*ostree.Host)
			if !ok {
				return nil, errdefs.Errorf(errdefs.BadInput, "adopt is a step in the boot of a bootc or rpm-ostree host: on this one, use `verify --restore`")
			}
			err = host.Locked(cmd.Context(), func() error {
				result, err = running.Adopt(cmd.Context(), host.manager.Reboot)
				return err
			})
			return result, err
		}, func(out io.Writer, result *ostree.Adoption) {
			fmt.Fprintf(out, "Paths taken over in /etc: %d\n", len(result.Changed))
		}),
	}
}

// stateFiles is the command of hostlayer-state-files.service.
func (a *app) stateFiles() *cobra.Command {
	return &cobra.Command{
		Use:     "state-files",
		Short:   "Place state files on the filesystems that were mounted after the pivot",
		Example: "  journalctl -b -u hostlayer-state-files\n  hostlayer-applier state-files",
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE: a.run(func(cmd *cobra.Command, host *target, _ []string) error {
			running, ok := host.Backend.(*native.Host)
			if !ok || !running.Root.Live {
				return errdefs.Errorf(errdefs.BadInput, "state-files is a step in the real boot of a native host: on an offline one, `mount` places them")
			}
			return host.Locked(cmd.Context(), running.SyncStateFiles)
		}),
	}
}

// baseline is the command of hostlayer-baseline.service.
func (a *app) baseline() *cobra.Command {
	return &cobra.Command{
		Use:     "baseline",
		Short:   "Record which units run, for the health check of a staged update",
		Example: "  hostlayer-applier baseline",
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE: a.run(func(cmd *cobra.Command, host *target, _ []string) error {
			if host.manager == nil {
				return errdefs.Errorf(errdefs.BadInput, "baseline is a step in the shutdown of a running host: leave out --sysroot")
			}
			return host.CloseBaseline(cmd.Context())
		}),
	}
}
