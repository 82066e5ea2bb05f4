package cli

import (
	"fmt"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
)

// record writes to a live host's journal. An offline host has none.
func (a *app) record(host *anyHost, event systemd.Event) {
	if !host.Root.Live || a.machine.Journal == nil {
		return
	}
	if err := a.machine.Journal.Record(event); err != nil {
		host.Log.Warnf("cannot write to the journal: %v", err)
	}
}

func (a *app) recordStaged(host *anyHost, result *backend.Result) {
	if result != nil && result.Outcome == backend.Staged && !result.DryRun {
		a.record(host, systemd.Event{
			Kind: systemd.Staged, Message: "staged " + describe(&result.Deployment),
			Deployment: result.Number, Image: result.Image, Digest: result.Digest,
		})
	}
}

func (a *app) recordDrift(host *anyHost, findings []drift.Finding) {
	if status, err := host.Status(); err == nil && status.Booted != nil {
		booted := status.Booted
		a.record(host, systemd.Event{
			Kind: systemd.Drift, Message: fmt.Sprintf("the host has drifted from its booted image (paths: %d, the first %q)", len(findings), findings[0].Path),
			Deployment: booted.Number, Image: booted.Image, Digest: booted.Digest,
		})
	}
}
