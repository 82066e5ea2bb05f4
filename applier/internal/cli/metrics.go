package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/internal/durable"
)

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
