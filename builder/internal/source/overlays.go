package source

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/builder/internal/source/kustomize"
)

// ErrNotBuilt ends the messages about a kustomization in a folder that is read as plain files.
var ErrNotBuilt = errors.New("build the overlay instead")

// kustomizeEdits are the keys by which kustomize changes what a MachineConfig
// says, its place in the merge order, or its pool.
var kustomizeEdits = []string{
	"patches", "patchesStrategicMerge", "patchesJson6902", "replacements", "transformers", "generators", "helmCharts",
	"namePrefix", "nameSuffix", "labels", "commonLabels",
}

// isKustomization goes by the file's name too, as kustomize needs no kind.
func isKustomization(at document.Cursor, kind string) bool {
	return kind == "Kustomization" || kind == "Component" && strings.HasPrefix(at.Get("apiVersion").Value(), "kustomize.") ||
		kind == "" && Stem(at.Place.File) == "kustomization"
}

// checkKustomizations warns where reading the folder gives other configs than kustomize would.
func (r *reader) checkKustomizations(documents []Document) {
	kustomizations := slices.DeleteFunc(slices.Clone(documents), func(d Document) bool { return d.Kind != Kustomization })
	if len(kustomizations) == 0 {
		return
	}
	read := map[string]bool{}
	for _, f := range r.files {
		if !f.read {
			continue
		}
		for name := realPath(f.name); !read[name]; name = filepath.Dir(name) {
			read[name] = true
		}
	}
	governed, listed := map[string]bool{}, map[string]bool{}
	for _, at := range kustomizations {
		for _, key := range kustomizeEdits {
			if !at.Get(key).Empty() {
				at.At(key).Warnf("the folder is read as plain files, so this is not applied; %v", ErrNotBuilt)
			}
		}
		if at.Place.File == stdinName {
			continue
		}
		dir := filepath.Dir(at.Place.File)
		governed[realPath(dir)] = true
		for _, key := range []string{"resources", "bases", "components"} {
			for _, resource := range at.At(key).Items() {
				name := realPath(filepath.Join(dir, resource.Value()))
				if listed[name] = true; !read[name] {
					resource.Warnf("%q is not in the input, and hostlayer does not follow it; add its path, or %v", resource.Value(), ErrNotBuilt)
				}
			}
		}
	}
	for i, c := range documents {
		if name := c.Place.File; name != stdinName && governed[realPath(filepath.Dir(name))] && !listed[realPath(name)] {
			documents[i].Warning = fmt.Errorf("this config is read, though no Kustomization lists its file; move it out of the folder, list it, or %w", ErrNotBuilt)
		}
	}
}

// buildOverlays returns what kustomize makes of each overlay.
func (r *reader) buildOverlays(ctx context.Context) (documents []Document) {
	opts := kustomize.Options{Allow: r.Allow, Budget: &r.budget, Replace: r.replaceOutput}
	for _, dir := range r.Overlays {
		var built []Document
		for _, at := range kustomize.Build(ctx, dir, opts, r.problems) {
			if !r.excludedBelow(dir, at.Place.File) {
				built = split(built, at, "")
			}
		}
		documents = withoutRepeats(documents, built)
	}
	return documents
}

// withoutRepeats appends the documents that are not there yet, as those of a base that two overlays share are.
func withoutRepeats(documents, more []Document) []Document {
	if len(documents) == 0 || len(more) == 0 {
		return append(documents, more...)
	}
	type place struct {
		file string
		line int
	}
	known := map[place][]*document.Node{}
	for _, d := range documents {
		at := place{realPath(d.Place.File), d.Place.Line}
		known[at] = append(known[at], d.Node)
	}
	for _, d := range more {
		if !slices.ContainsFunc(known[place{realPath(d.Place.File), d.Place.Line}], d.Equal) {
			documents = append(documents, d)
		}
	}
	return documents
}

// realPath spells a path in one way, as far as it exists.
func realPath(name string) string {
	if absolute, err := filepath.Abs(name); err == nil {
		name = absolute
	}
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	return name
}
