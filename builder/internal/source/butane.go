package source

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/butane"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// ErrButane ends the messages about Butane input that Options.Butane would read.
var ErrButane = errors.New("ask for Butane files to be read, or name it as a .bu file")

// Output is a file that Butane wrote, and what its source gives today. Both
// are copies, whose problems go nowhere.
type Output struct{ Source, Generated Document }

// translate replaces the Butane documents of a file.
func (r *reader) translate(f *file) {
	byName := hasExtension(f.name, butaneExtensions)
	files := butane.Files{Dir: cmp.Or(r.FilesDir, filepath.Dir(f.name)), Budget: &r.budget, Entries: &r.entries}
	defer files.Close()
	if byName && len(f.documents) == 0 && f.problems.Count(problem.Error) == 0 {
		f.problems.Warnf(problem.Place{File: f.name}, "the Butane file is empty; fill it, or remove it")
	}
	kept, count := f.documents[:0], 0
	for _, d := range f.documents {
		switch {
		case d.Kind != untranslated && (!byName || d.Get("kind") != nil || d.Get("ignition", "version") != nil):
			kept = append(kept, d)
		case !byName && !r.Butane:
			d.At("variant").Errorf("this is Butane input; %v", ErrButane)
		default:
			if count++; count > 1 {
				d.Warnf("this document is read, though Butane itself takes only the first of a file; give it a file of its own")
			}
			if at, ok := butane.Translate(d.Cursor, &files); ok {
				kept = append(kept, Document{Cursor: at, Kind: cmp.Or(at.Get("kind").Value(), Ignition), translated: true})
			}
		}
	}
	f.documents, f.embeds, f.embedsNames = kept, files.Embedded, files.Names
}

// mayEmbed reports whether any Butane file will be read.
func (r *reader) mayEmbed() bool {
	return r.Butane || slices.ContainsFunc(r.Paths, func(path string) bool { return hasExtension(path, butaneExtensions) })
}

// embedded reports whether a Butane file embeds f, or a folder above it.
func (r *reader) embedded(f *file) bool {
	if len(r.embedders) == 0 {
		return false
	}
	if f.skipped && r.embeddedNames[f.name] {
		return true // That saves most files a stat.
	}
	// A tree may hold the very files that name it, and those stay configs.
	other := func(by *file) bool { return by != f && !by.embeddedBy(f) }
	for folder := f.parent; folder != nil; folder = folder.parent {
		if slices.ContainsFunc(r.embedders[identify(folder.info)], other) {
			return true
		}
	}
	return f.stat() != nil && slices.ContainsFunc(r.embedders[identify(f.info)], other)
}

func (f *file) embeddedBy(other *file) bool {
	for ; f != nil && f.info != nil; f = f.parent {
		if slices.ContainsFunc(other.embeds, func(info fs.FileInfo) bool { return os.SameFile(info, f.info) }) {
			return true
		}
	}
	return false
}

func (d *Document) name() string { return d.Get("metadata", "name").Value() }

func (d *Document) role() string {
	return d.Get("metadata", "labels", "machineconfiguration.openshift.io/role").Value()
}

// stem leaves out both extensions of a name such as a.bu.yaml.
func (d *Document) stem() string { return strings.TrimSuffix(Stem(d.Place.File), ".bu") }

func (d *Document) folder() string {
	if d.realFolder == "" {
		d.realFolder = realPath(filepath.Dir(d.Place.File))
	}
	return d.realFolder
}

func (r *reader) addSource(d *Document) {
	if d.translated {
		r.sources[d.stem()] = append(r.sources[d.stem()], d)
		if d.name() != "" && d.name() != d.stem() {
			r.sources[d.name()] = append(r.sources[d.name()], d)
		}
	}
}

// sourceOf returns the Butane document from which output was made, or nil. A
// config that merely has the same name is no output, and is refused as a repeat later.
func (r *reader) sourceOf(output *Document) (best *Document) {
	if output.translated || output.Kind != MachineConfig && output.Kind != Ignition {
		return nil
	}
	most := 0
	for _, d := range slices.Concat(r.sources[output.stem()], r.sources[output.name()]) {
		stem, name := d.stem() == output.stem(), d.name() == output.name() && d.Kind == output.Kind
		// A source is near in its output's folder, and in one directly below.
		near := stem && (d.folder() == output.folder() || filepath.Dir(d.folder()) == output.folder())
		score := 0
		switch same := name && d.role() == output.role(); {
		case same && near:
			score = 3
		case same && (stem || output.generated):
			score = 2
		// The name or role has changed since, or the output is bare Ignition.
		case near && (name || output.generated || output.Kind == Ignition):
			score = 1
		}
		if score > most {
			best, most = d, score
		}
	}
	return best
}

func (r *reader) addOutput(source, generated Document) {
	for _, d := range []*Document{&source, &generated} {
		d.Node, d.Problems = d.Clone(), &problem.List{}
	}
	r.outputs = append(r.outputs, Output{source, generated})
}

// withoutOutputs leaves out what Butane made of other documents, and the sources that went into an overlay.
func (r *reader) withoutOutputs(documents []Document) []Document {
	for i := range documents {
		if source := r.sourceOf(&documents[i]); source != nil {
			r.addOutput(*source, documents[i])
			source.Warning = documents[i].Warning
			documents[i].replaced = true
		}
	}
	return slices.DeleteFunc(documents, func(d Document) bool { return d.replaced })
}

// replaceOutput gives kustomize the translation of a Butane file in place of
// its output, so that patches apply to what the source says today.
func (r *reader) replaceOutput(name string, data []byte) (translated document.Cursor, ok bool) {
	if !isGenerated(data) {
		return translated, false
	}
	parsed := document.Parse(name, data, &problem.List{})
	if len(parsed) != 1 {
		return translated, false
	}
	output := &Document{Cursor: parsed[0], Kind: parsed[0].Get("kind").Value(), generated: true}
	if r.Butane {
		r.readSourcesNear(name)
	}
	source := r.sourceOf(output)
	if source == nil || source.Kind != MachineConfig {
		return translated, false
	}
	r.addOutput(*source, *output)
	source.replaced = true
	translated = source.Cursor
	translated.Node = source.Clone()
	return translated, true
}

// readSourcesNear reads the .bu files that are near an output, and have its stem.
func (r *reader) readSourcesNear(output string) {
	dir, name := filepath.Dir(output), Stem(output)+".bu"
	candidates := []string{filepath.Join(dir, name)}
	entries, _ := os.ReadDir(dir) // kustomize has just read a file there.
	for _, entry := range entries {
		if entry.IsDir() {
			candidates = append(candidates, filepath.Join(dir, entry.Name(), name))
		}
	}
	for _, candidate := range candidates {
		f := r.newFile(candidate, nil)
		var err error
		if f.info, err = os.Stat(candidate); err != nil || !f.info.Mode().IsRegular() || r.excludedBelow(dir, candidate) {
			continue
		}
		f.wanted = true
		r.load([]*file{f}, func(*file) bool { return true })
		r.problems.Add(f.problems.All()...)
		for i := range f.documents {
			r.addSource(&f.documents[i])
		}
	}
}
