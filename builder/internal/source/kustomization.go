package source

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

const kustomizeFirst = "pass the output of kustomize build instead"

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
func checkKustomizations(documents []Document, files []*file) {
	kustomizations := slices.DeleteFunc(slices.Clone(documents), func(d Document) bool { return d.Kind != Kustomization })
	if len(kustomizations) == 0 {
		return
	}
	read := map[string]bool{}
	for _, f := range files {
		for name := realPath(f.name); !read[name]; name = filepath.Dir(name) {
			read[name] = true
		}
	}
	governed, listed := map[string]bool{}, map[string]bool{}
	for _, at := range kustomizations {
		for _, key := range kustomizeEdits {
			if !at.Get(key).Empty() {
				at.At(key).Warnf("hostlayer does not run kustomize, so this is not applied; %s", kustomizeFirst)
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
					resource.Warnf("%q is not in the input, and hostlayer does not follow it; add its path, or %s", resource.Value(), kustomizeFirst)
				}
			}
		}
	}
	for i, c := range documents {
		if name := c.Place.File; name != stdinName && governed[realPath(filepath.Dir(name))] && !listed[realPath(name)] {
			documents[i].Warning = "this config is read, though no Kustomization lists its file; move it out of the folder, list it, or " + kustomizeFirst
		}
	}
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
