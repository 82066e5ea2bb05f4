package deploy

import (
	"context"
	"fmt"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/sysroot"
	"github.com/hostlayer/hostlayer/internal/exit"
)

// Verification is how a host differs from its booted image.
type Verification struct {
	// Findings is the drift that remains.
	Findings []drift.Finding `json:"findings"`
	// Restored is the drift that was repaired.
	Restored []drift.Finding `json:"restored"`
}

// Verify checks the booted deployment for drift, and writes nothing.
func (h *Host) Verify() (*Verification, error) {
	booted, err := h.booted()
	if err != nil {
		return nil, err
	}
	findings, err := drift.Check(h.Root, booted)
	return &Verification{Findings: append([]drift.Finding{}, findings...), Restored: []drift.Finding{}}, err
}

// Restore puts the image's version back wherever the host has drifted, and checks again.
func (h *Host) Restore(ctx context.Context) (*Verification, error) {
	booted, err := h.booted()
	if err != nil {
		return nil, err
	}
	unlock, err := h.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return Repair(h.Verify, func(findings []drift.Finding) error { return drift.Restore(h.Root, booted, findings, h.Log) })
}

// Repair restores what verify finds, and tells from a second look what that has mended.
func Repair(verify func() (*Verification, error), restore func([]drift.Finding) error) (*Verification, error) {
	before, err := verify()
	if err != nil || len(before.Findings) == 0 {
		return before, err
	}
	if err := restore(before.Findings); err != nil {
		return nil, err
	}
	after, err := verify()
	if err != nil {
		return nil, err
	}
	remaining := map[string]bool{}
	for _, finding := range after.Findings {
		remaining[finding.Path] = true
	}
	for _, finding := range before.Findings {
		if !remaining[finding.Path] {
			after.Restored = append(after.Restored, finding)
		}
	}
	return after, nil
}

// booted needs no boot partition, so drift is found even where that is not mounted.
func (h *Host) booted() (*sysroot.Deployment, error) {
	if _, err := h.settings(); err != nil {
		return nil, err
	}
	booted, err := h.Root.Booted()
	if err == nil && booted == nil {
		err = fmt.Errorf("the host in %s has not booted yet, so there is nothing to verify: boot it, or run `hostlayer-applier mount`", h.Root.Dir)
	}
	return booted, err
}

func (h *Host) refuseDrift(s *state) error {
	if s.booted == nil {
		return nil
	}
	return RefuseDrift(drift.Check(h.Root, s.booted.Deployment))
}

// RefuseDrift turns the result of a check for drift into the reason, if any, not to apply an image.
func RefuseDrift(findings []drift.Finding, err error) error {
	if err != nil {
		return fmt.Errorf("check for drift: %w (--force skips the check)", err)
	}
	if len(findings) == 0 {
		return nil
	}
	return exit.Errorf(exit.Drift, "%s\n`hostlayer-applier verify` shows how, and `verify --restore` repairs it; --force applies the image anyway", summarize(findings))
}

func summarize(findings []drift.Finding) string {
	const shown = 3
	var names []string
	for _, finding := range findings[:min(shown, len(findings))] {
		names = append(names, finding.Path)
	}
	text := "the host has drifted from its booted image at " + strings.Join(names, ", ")
	if len(findings) > shown {
		text += fmt.Sprintf(" and %d more", len(findings)-shown)
	}
	return text
}
