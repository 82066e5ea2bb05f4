package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
)

func (a *app) status() *cobra.Command {
	var metricsFile string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the host's state and its deployments",
		Long: `Show the host's state and its booted, staged, rollback and failed deployments.
The state is Done, Working (the reason is Staged or Switching) or Degraded (Drift,
RolledBack, Unhealthy, Interrupted or Unreadable). The exit code is 0 in every
state. Status changes nothing, and does not wait for a running apply.`,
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
		fmt.Fprintf(out, "State:    %s (%s)\n          %s\n", status.State, status.Reason, status.Message)
	}
	role := func(label string, d *backend.Deployment) {
		if d == nil {
			fmt.Fprintf(out, "%-9s none\n", label)
			return
		}
		fmt.Fprintf(out, "%-9s %s (deployment %d)\n          %s\n", label, d.Image, d.Number, d.Digest)
		if d.IndexDigest != "" {
			fmt.Fprintf(out, "          from the index %s\n", d.IndexDigest)
		}
	}
	role("Booted:", status.Booted)
	role("Staged:", status.Staged)
	role("Rollback:", status.Rollback)
	if status.Failed != nil {
		role("Failed:", status.Failed)
		fmt.Fprintf(out, "          %s\n", status.Failed.Cause)
	}
}
