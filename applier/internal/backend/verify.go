package backend

import (
	"fmt"
	"strings"

	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// Verification is how a host differs from its booted image.
type Verification struct {
	// Findings is the drift that remains.
	Findings []drift.Finding `json:"findings"`
	// Restored is the drift that was repaired.
	Restored []drift.Finding `json:"restored"`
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

// RefuseDrift turns the result of a check for drift into the reason, if any, not to apply an image.
func RefuseDrift(findings []drift.Finding, err error) error {
	if err != nil {
		return fmt.Errorf("check for drift: %w (--force skips the check)", err)
	}
	if len(findings) == 0 {
		return nil
	}
	return errdefs.Errorf(errdefs.Drift, "%s\n`hostlayer-applier verify` shows how, and `verify --restore` repairs it; --force applies the image anyway", summarize(findings))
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
