package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

func (a *app) status() *cobra.Command {
	var metricsFile string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the host's state and its deployments",
		Long: `Show the host's state and its booted, staged, rollback and failed deployments.
The state is Done, Working (the reason is Staged, Switching or Checking) or
Degraded (Damaged, Drift, RolledBack, Unhealthy, CannotUpdate, Interrupted or
Unreadable). The exit code is 0 in every state. Status changes nothing, reads no
layer, works on a full disk, and does not wait for a running apply.

To refresh --metrics every 15 minutes, add this command as an ExecStartPost= in a
drop-in for hostlayer-verify.service.`,
		Example: `  hostlayer-applier status
  hostlayer-applier status --json | jq -r .booted.digest
  hostlayer-applier status --metrics /var/lib/node_exporter/hostlayer.prom`,
		Args: cobra.NoArgs,
		RunE: show(a, func(cmd *cobra.Command, host *target, _ []string) (*backend.Status, error) {
			status, err := host.Status(cmd.Context())
			if err == nil && metricsFile != "" {
				err = writeMetrics(metricsFile, status, time.Now())
			}
			return status, err
		}, printStatus),
	}
	cmd.Flags().StringVar(&metricsFile, "metrics", "", "also write the status to `FILE`, for node_exporter's textfile collector")
	return cmd
}

func printStatus(out io.Writer, status *backend.Status) {
	if status.Reason == "" {
		fmt.Fprintf(out, "State:    %s\n", status.State)
	} else {
		fmt.Fprintf(out, "State:    %s (%s)\n          %s\n", status.State, status.Reason, textdiff.Line(status.Message))
	}
	role := func(label string, d *backend.Deployment) {
		if d == nil {
			fmt.Fprintf(out, "%-9s none\n", label)
			return
		}
		fmt.Fprintf(out, "%-9s %s (deployment %d)\n          %s\n", label, textdiff.Line(d.Image), d.Number, d.Digest)
		if d.IndexDigest != "" {
			fmt.Fprintf(out, "          from the index %s\n", d.IndexDigest)
		}
	}
	role("Booted:", status.Booted)
	role("Staged:", status.Staged)
	role("Rollback:", status.Rollback)
	if status.Failed != nil {
		role("Failed:", status.Failed)
		fmt.Fprintf(out, "          %s\n", textdiff.Line(status.Failed.Cause))
	}
	for _, d := range status.Deployments {
		if d.Pinned {
			role("Pinned:", &d.Deployment)
		}
	}
	if d := status.Downloaded; d != nil {
		fmt.Fprintf(out, "Download: %s\n          %s\n", textdiff.Line(d.Image), d.Digest)
	}
	if last := status.LastUpgrade; last != nil {
		since := ""
		if last.FailingSince.Before(last.Time) && !last.FailingSince.IsZero() {
			since = ", and has since " + last.FailingSince.Format(time.RFC3339)
		}
		fmt.Fprintf(out, "Upgrade:  %s at %s%s\n          %s\n", last.Outcome, last.Time.Format(time.RFC3339), since, textdiff.Line(last.Message))
	}
}
