package image

import (
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/layers"
)

// historyPrefix starts the history entry of each layer that a build appends. It
// still marks the layer after a tool has dropped the annotations.
const historyPrefix = "hostlayer build: "

// Base is an image without hostlayer's layers.
type Base struct {
	// Image lists only the layers that remain.
	Image *registry.Image
	// Origin is the digest of the image that those layers came as, or empty where that is lost.
	Origin digest.Digest
	// Stripped is the number of layers that were taken off.
	Stripped int
}

// Strip takes an earlier build's layers off the top of img, so that builds never
// pile up. Layers of ours below another tool's are an error. Closing img is
// still the caller's job.
func Strip(img *registry.Image) (Base, error) {
	titles := Titles(img.Manifest, img.Config)
	ours := func(i int) bool { return titles[i].Role != "" }
	keep := len(img.Manifest.Layers)
	for keep > 0 && ours(keep-1) {
		keep--
	}
	for i := range keep {
		if ours(i) {
			return Base{}, Buried(img.Ref)
		}
	}
	if keep == len(img.Manifest.Layers) {
		return Base{Image: img, Origin: img.Digest}, nil
	}

	steps := layerSteps(img.Config.History)
	aligned := len(steps) == len(img.Manifest.Layers)
	bare := *img
	bare.Manifest.Layers = slices.Clip(img.Manifest.Layers[:keep])
	bare.Config.RootFS.DiffIDs = slices.Clip(img.Config.RootFS.DiffIDs[:keep])
	bare.Config.History = nil
	for i, step := range img.Config.History {
		if step.EmptyLayer || aligned && i < steps[keep] || !aligned && !strings.HasPrefix(step.CreatedBy, historyPrefix) {
			bare.Config.History = append(bare.Config.History, step)
		}
	}
	bare.Config.Config.Labels = restoreLabels(img.Config.Config.Labels, img.Manifest.Annotations[layers.AnnotationBaseLabels])
	base := Base{Image: &bare, Stripped: len(img.Manifest.Layers) - keep}
	if origin, err := digest.Parse(img.Manifest.Annotations[v1.AnnotationBaseImageDigest]); err == nil {
		base.Origin = origin
	}
	return base, nil
}

// Buried is the error for a base that holds an earlier build that cannot be taken off.
func Buried(ref registry.Ref) error {
	return errdefs.Errorf(errdefs.BadInput, "the base %s holds an earlier hostlayer build below, or squashed into, another tool's layers: "+
		"run that tool on the original base, and hostlayer last", ref)
}

// layerSteps returns the positions of the history entries that made a layer.
func layerSteps(history []v1.History) []int {
	var steps []int
	for i, step := range history {
		if !step.EmptyLayer {
			steps = append(steps, i)
		}
	}
	return steps
}

// inherited returns the manifest's annotations, less those that describe one build.
func (b Base) inherited() map[string]string {
	kept := map[string]string{}
	maps.Copy(kept, b.Image.Manifest.Annotations)
	for _, key := range []string{
		v1.AnnotationCreated, v1.AnnotationBaseImageDigest, v1.AnnotationBaseImageName, v1.AnnotationSource, v1.AnnotationRevision,
	} {
		delete(kept, key)
	}
	maps.DeleteFunc(kept, func(key, _ string) bool { return strings.HasPrefix(key, "io.hostlayer.") })
	return kept
}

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
