package publish

import (
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/layers"
)

// Title says what a layer is. Role is empty for one that hostlayer did not make.
type Title struct{ Role, Config string }

// Titles has an element for each layer. Where a tool has dropped the
// annotations, it goes by the history.
func Titles(manifest v1.Manifest, config v1.Image) []Title {
	steps := layerSteps(config.History)
	titles := make([]Title, len(manifest.Layers))
	for i, layer := range manifest.Layers {
		title := Title{layer.Annotations[layers.AnnotationRole], layer.Annotations[layers.AnnotationConfig]}
		if title.Role == "" && len(steps) == len(titles) {
			if text, ours := strings.CutPrefix(config.History[steps[i]].CreatedBy, historyPrefix); ours {
				title.Role, title.Config, _ = strings.Cut(text, " ")
			}
		}
		titles[i] = title
	}
	return titles
}
