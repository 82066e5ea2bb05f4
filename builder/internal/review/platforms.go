package review

import (
	"fmt"
	"slices"

	"github.com/hostlayer/hostlayer/internal/disruption"
)

// PlatformChange sums up the diff of one platform.
type PlatformChange struct {
	Platform string            `json:"platform"`
	Summary  string            `json:"summary"`
	Action   disruption.Action `json:"action"`
	Download Download          `json:"download"`
}

// Compare compares each platform that both sides have, and returns the diff with
// the heaviest action. Sides that share none are compared by their first images.
func Compare(from, to []*Image, show Globs) (*Diff, error) {
	var (
		pairs [][2]*Image
		notes []string
	)
	added := slices.Clone(to)
	for _, a := range from {
		if i := slices.IndexFunc(added, func(b *Image) bool { return b.Platform == a.Platform }); i >= 0 {
			pairs = append(pairs, [2]*Image{a, added[i]})
			added = slices.Delete(added, i, i+1)
		} else {
			notes = append(notes, "only the first image is for "+a.Platform+", so such hosts cannot move to the second")
		}
	}
	// One host's image may be compared with the index of all.
	if len(from) > 1 {
		for _, b := range added {
			notes = append(notes, "only the second image is for "+b.Platform)
		}
	}
	if len(pairs) == 0 {
		pairs, notes = [][2]*Image{{from[0], to[0]}}, nil
	}
	var (
		heaviest  *Diff
		shown     [2]*Image
		platforms []PlatformChange
	)
	for _, pair := range pairs {
		d, err := compare(pair[0], pair[1], show)
		if err != nil {
			return nil, err
		}
		platforms = append(platforms, PlatformChange{d.To.Platform, d.headline(), d.Action, d.Download})
		if heaviest == nil || d.weight() > heaviest.weight() {
			heaviest, shown = d, pair
		}
	}
	heaviest.Platforms = platforms
	heaviest.addPackages(shown[0], shown[1])
	if len(notes) > 0 {
		heaviest.Notes = append(heaviest.Notes, notes...)
		heaviest.addPart(partPlatforms)
	}
	return heaviest, nil
}

func (d *Diff) weight() int {
	if d.Empty() {
		return -1
	}
	return slices.Index([]disruption.Action{disruption.None, disruption.Live, disruption.SoftReboot, disruption.Reboot}, d.Action)
}

func (d *Diff) addPart(name string) { d.Parts, d.ApplierOnly = append(d.Parts, name), false }

func (d *Diff) platformLines() (lines []string) {
	if len(d.Platforms) < 2 {
		return nil
	}
	for _, p := range d.Platforms {
		line := fmt.Sprintf("%s: %s; action: %s; download: %s", p.Platform, p.Summary, p.Action, p.Download)
		if p.Platform == d.To.Platform && !d.Empty() {
			line += " (shown here)"
		}
		lines = append(lines, line)
	}
	return lines
}
