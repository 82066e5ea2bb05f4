package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/internal/durable"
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

// writeMetrics replaces the file name at once, so a scrape sees all of one status.
func writeMetrics(name string, status *backend.Status, now time.Time) error {
	dir, err := os.Open(filepath.Dir(name))
	if err == nil {
		defer func() { _ = dir.Close() }()
		// Two writers would share a temporary file.
		_ = unix.Flock(int(dir.Fd()), unix.LOCK_EX)
		err = durable.WriteFile(name, []byte(metricsText(status, now)), 0o644)
	}
	if err != nil {
		return fmt.Errorf("write the metrics: %w: name a file in the directory of node_exporter's textfile collector", err)
	}
	return nil
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// metricsText has Prometheus's text format, for node_exporter's textfile collector.
func metricsText(status *backend.Status, now time.Time) string {
	var out strings.Builder
	var family string
	gauge := func(name, help string) {
		family = "hostlayer_" + name
		fmt.Fprintf(&out, "# HELP %s %s\n# TYPE %[1]s gauge\n", family, help)
	}
	// labels are pairs of name and value.
	sample := func(value int64, labels ...string) {
		out.WriteString(family)
		for i, separator := 0, "{"; i < len(labels); i, separator = i+2, "," {
			fmt.Fprintf(&out, `%s%s="%s"`, separator, labels[i], escaper.Replace(strings.ToValidUTF8(labels[i+1], "?")))
		}
		if len(labels) > 0 {
			out.WriteString("}")
		}
		fmt.Fprintf(&out, " %d\n", value)
	}

	gauge("state", "1 for the state that the host is in, and 0 for the others.")
	for _, state := range []backend.Phase{backend.Done, backend.Working, backend.Degraded} {
		var value int64
		if state == status.State {
			value = 1
		}
		sample(value, "state", string(state))
	}
	gauge("reason_info", "Why the host is not Done.")
	if status.Reason != "" {
		sample(1, "reason", string(status.Reason))
	}
	gauge("deployment_info", "The image in each role that the host has a deployment for.")
	roles := []string{"booted", "staged", "rollback", "failed"}
	for i, d := range []*backend.Deployment{status.Booted, status.Staged, status.Rollback, status.Failed} {
		if d != nil {
			sample(1, "role", roles[i], "image", d.Image, "digest", d.Digest)
		}
	}
	gauge("pinned_deployments", "How many deployments are pinned.")
	sample(int64(len(slices.DeleteFunc(slices.Clone(status.Deployments), func(d backend.Listed) bool { return !d.Pinned }))))
	if last := status.LastUpgrade; last != nil {
		gauge("last_upgrade_timestamp_seconds", "When the last upgrade ended, and how.")
		sample(last.Time.Unix(), "outcome", last.Outcome)
		gauge("upgrade_failing_since_timestamp_seconds", "When upgrades began to fail, or 0 if the last one did not.")
		sample(max(0, last.FailingSince.Unix()))
	}
	gauge("status_timestamp_seconds", "When this status was taken.")
	sample(now.Unix())
	return out.String()
}
