package source

import (
	"bytes"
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
	"github.com/hostlayer/hostlayer/builder/internal/spec"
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
	return d.Get("metadata", "labels", spec.RoleLabel).Value()
}

// outputStem leaves out both extensions of a name such as a.bu.yaml.
func outputStem(file string) string { return strings.TrimSuffix(Stem(file), ".bu") }

func (d *Document) stem() string { return outputStem(d.Place.File) }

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

// likeness is how surely a document is the output of a source.
type likeness int

const (
	unrelated likeness = iota
	// The name or role has changed since, or the output is bare Ignition.
	similar
	sameConfig
	sameConfigNear
)

// sourceOf returns the Butane document from which output was made, or nil. A
// config that merely has the same name is no output, and is refused as a repeat later.
func (r *reader) sourceOf(output *Document) (best *Document, most likeness) {
	if output.translated || output.Kind != MachineConfig && output.Kind != Ignition {
		return nil, unrelated
	}
	for _, d := range slices.Concat(r.sources[output.stem()], r.sources[output.name()]) {
		stem, name := d.stem() == output.stem(), d.name() == output.name() && d.Kind == output.Kind
		// A source is near in its output's folder, and in one directly below.
		near := stem && (d.folder() == output.folder() || filepath.Dir(d.folder()) == output.folder())
		score := unrelated
		switch same := name && d.role() == output.role(); {
		case same && near:
			score = sameConfigNear
		case same && (stem || output.generated):
			score = sameConfig
		case near && (name || output.generated || output.Kind == Ignition):
			score = similar
		}
		if score > most {
			best, most = d, score
		}
	}
	return best, most
}

// sourcesOf returns the source of each document, or nil. Beside a source's own
// output, a similar MachineConfig is another config, such as a copy for a second role.
func (r *reader) sourcesOf(documents []Document) []*Document {
	sources, scores := make([]*Document, len(documents)), make([]likeness, len(documents))
	hasOutput := map[*Document]bool{}
	for i := range documents {
		if sources[i], scores[i] = r.sourceOf(&documents[i]); scores[i] > similar {
			hasOutput[sources[i]] = true
		}
	}
	for i, d := range documents {
		if scores[i] == similar && d.Kind == MachineConfig && hasOutput[sources[i]] {
			sources[i] = nil
		}
	}
	return sources
}

func (r *reader) addOutput(source, generated Document) {
	for _, d := range []*Document{&source, &generated} {
		d.Node, d.Problems = d.Clone(), &problem.List{}
	}
	r.outputs = append(r.outputs, Output{source, generated})
}

// withoutOutputs leaves out what Butane made of other documents, and the sources that went into an overlay.
func (r *reader) withoutOutputs(documents []Document) []Document {
	for i, source := range r.sourcesOf(documents) {
		if source != nil {
			r.addOutput(*source, documents[i])
			source.Warning = documents[i].Warning
			documents[i].replaced = true
		}
	}
	return slices.DeleteFunc(documents, func(d Document) bool { return d.replaced })
}

// replaceOutput gives kustomize the translations of Butane files in place of
// their output, so that patches apply to what the sources say today.
func (r *reader) replaceOutput(name string, data []byte) (all []document.Cursor, replaced bool) {
	generated := isGenerated(data)
	if !generated && !bytes.Contains(data, []byte(MachineConfig)) {
		return nil, false
	}
	stem := outputStem(name)
	r.readSourcesNear(filepath.Dir(name), stem)
	if len(r.sources) == 0 || !generated && r.sources[stem] == nil {
		return nil, false
	}
	var found problem.List
	var outputs []Document
	for _, at := range document.Parse(name, data, &found) {
		if !at.Is(document.Null) {
			outputs = append(outputs, Document{Cursor: at, Kind: at.Get("kind").Value(), generated: generated})
		}
	}
	if found.Count(problem.Error) > 0 {
		return nil, false
	}
	for i, source := range r.sourcesOf(outputs) {
		at := outputs[i].Cursor
		if source != nil && source.Kind == MachineConfig {
			r.addOutput(*source, outputs[i])
			source.replaced, replaced = true, true
			at = source.Cursor
			at.Node = source.Clone()
		}
		all = append(all, at)
	}
	return all, replaced
}

// nearFolders returns dir and the folders in it.
func (r *reader) nearFolders(dir string) []string {
	if r.near[dir] == nil {
		r.near[dir] = []string{dir}
		entries, _ := os.ReadDir(dir) // kustomize has just read a file there.
		for _, entry := range entries {
			if entry.IsDir() {
				r.near[dir] = append(r.near[dir], filepath.Join(dir, entry.Name()))
			}
		}
	}
	return r.near[dir]
}

// readSourcesNear reads the .bu files with the stem of an output in dir, or says that they are not read.
func (r *reader) readSourcesNear(dir, stem string) {
	for _, folder := range r.nearFolders(dir) {
		candidate := filepath.Join(folder, stem+".bu")
		f := r.newFile(candidate, nil)
		var err error
		if f.info, err = os.Stat(candidate); err != nil || !f.info.Mode().IsRegular() || r.excludedBelow(dir, candidate) {
			continue
		}
		if !r.Butane {
			if r.first(f.info) {
				r.problems.Notef(problem.Place{File: candidate}, "the overlay lists this Butane file's output, which is read in its place and may be stale; %v", ErrButane)
			}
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
