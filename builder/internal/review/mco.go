package review

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/mco"
	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// UnderMCO makes d the diff of an OpenShift node, which gets the osImageURL config
// too and takes no image without a reboot.
func (d *Diff) UnderMCO(config *mco.Changes, show Globs) {
	var reasons []string
	// That config names the index, so one platform's change moves the nodes of all.
	if !d.Empty() || slices.ContainsFunc(d.Platforms, func(p PlatformChange) bool { return p.Download.Layers > 0 }) {
		reasons = append(reasons, "the MCO reboots for every new image")
	}
	for _, change := range config.List {
		described := NamedChange{Name: change.Name, Change: change.Kind}
		if change.From != change.To {
			described.Details = []string{cmp.Or(change.From, "none") + " => " + cmp.Or(change.To, "none")}
		}
		if user, ok := strings.CutPrefix(change.Name, mco.UserPrefix); ok {
			d.SSHKeys = append(d.SSHKeys, compareKeys(change.Before, change.After, user, "")...)
		} else if change.Before != change.After && show.match(change.Name) {
			side := func(label, text string) textdiff.File {
				return textdiff.File{Label: label + change.Name, Public: true, Read: func() ([]byte, error) { return []byte(text), nil }}
			}
			text, _ := textdiff.Files(side("a", change.Before), side("b", change.After)) // reading cannot fail
			if described.Diff = text.Unified; text.Withheld != "" {
				described.Details = []string{"contents left out: " + text.Withheld}
			}
		}
		d.Pin = append(d.Pin, described)
	}
	if len(d.Pin) > 0 {
		d.addPart(partPin)
		reasons = append(reasons, "the osImageURL config changes, and the MCO reboots unless the cluster's disruption policy covers that")
	}
	if len(reasons) == 0 {
		return
	}
	d.Action, d.Reasons, d.Steps, d.Drain = disruption.Reboot, reasons, []disruption.Step{}, false
	for i := range d.Platforms {
		d.Platforms[i].Action = disruption.Reboot
	}
}
