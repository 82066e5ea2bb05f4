package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/ostree"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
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
/etc/hostlayer/health.d passes. A healthy deployment is kept for good. A failure
reboots the host if this is a trial boot with a deployment to fall back to.

hostlayer-health.service runs this at every boot. The kernel argument
hostlayer.health-deadline=SECONDS replaces the deadline of 300 seconds.`,
		Example: `  journalctl -b -u hostlayer-health
  hostlayer-applier health`,
		Args: cobra.NoArgs,
		RunE: runAny(a, func(cmd *cobra.Command, host *anyHost, _ []string) (*backend.Deployment, error) {
			if !host.Root.Live {
				return nil, errdefs.Errorf(errdefs.BadInput, "health checks a running host: leave out --sysroot; an offline host counts as healthy once it is mounted")
			}
			manager := a.systemd()
			defer manager.Close()
			check := health.Check{Systemd: manager}
			record := func(event systemd.Event) { a.record(host, event) }
			reboot := func(ctx context.Context) error {
				return manager.RebootOrForce(ctx, rebootGrace, a.machine.Reset, host.Log)
			}
			if host.Ostree != nil {
				return ostree.Boot{Host: host.Ostree, Check: check, Record: record, Reboot: reboot}.Run(cmd.Context())
			}
			return health.Boot{Host: host.Native, Top: a.machine.Top, Check: check, Record: record, Reboot: reboot}.Run(cmd.Context())
		}, func(out io.Writer, d *backend.Deployment) { fmt.Fprintf(out, "Healthy: %s\n", describe(d)) }),
	}
}
