// Package source turns the paths that a user names into documents that keep
// their file and line: YAML, JSON, Butane and kustomize overlays.
package source

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/builder/internal/source/kustomize"
)

// Options say what to read.
type Options struct {
	// Paths are files, folders and "-", for which Stdin is read.
	Paths []string
	Stdin io.Reader
	// Butane reads Butane configs wherever they are, and not only the .bu files among Paths.
	Butane bool
	// FilesDir holds their local files. If empty, each one's own folder does.
	FilesDir string
	// Overlays are folders for kustomize to build.
	Overlays []string
	Allow    kustomize.Allow
	// Exclude has patterns for the ends of paths to leave out.
	Exclude []string
	// Other is a file that is no input where a folder holds it, or nil.
	Other fs.FileInfo
}

// Input is what could be read.
type Input struct {
	// Name stands for all of the input in a message.
	Name      string
	Documents []Document
	// Outputs are files of Butane's that were left out in favour of their sources.
	Outputs []Output
	// Failed is true if an error was reported.
	Failed bool
}

// Kinds that this package tells apart. No object has a kind that starts with a space.
const (
	MachineConfig = "MachineConfig"
	Kustomization = "Kustomization"
	// Ignition is a config with no MachineConfig around it.
	Ignition     = " Ignition"
	untranslated = " Butane"
)

// Document is one object. Lists of objects are taken apart.
type Document struct {
	document.Cursor
	// Kind is empty for a document that has none.
	Kind string
	// Warning is due if the document turns out to be one of the user's configs.
	Warning error

	// translated is true for what was Butane, and generated for what says that Butane wrote it.
	translated, generated bool
	// replaced is true once another document stands for this one.
	replaced   bool
	realFolder string
}

// reader is one call of Read.
type reader struct {
	Options
	problems *problem.List
	budget   document.Budget
	// entries counts towards butane.MaxEntries.
	entries atomic.Int64
	// files has all that the paths lead to, and seen what was read or listed.
	files []*file
	seen  map[fileID]bool
	// links are the links to folders that wait for the Butane files found so far.
	links []*file
	// embedders has the Butane files that embed a file or folder.
	embedders     map[fileID][]*file
	embeddedNames map[string]bool
	// sources are the translated documents, by the name of their config and of their file.
	sources map[string][]*Document
	outputs []Output
	// near has the results of nearFolders.
	near map[string][]string
}

// Read adds all that is wrong with the files to problems.
func Read(ctx context.Context, opts Options, problems *problem.List) *Input {
	errorsBefore := problems.Count(problem.Error)
	r := &reader{
		Options: opts, problems: problems, seen: map[fileID]bool{}, near: map[string][]string{},
		embedders: map[fileID][]*file{}, embeddedNames: map[string]bool{}, sources: map[string][]*Document{},
	}
	in := &Input{Name: strings.Join(slices.Concat(opts.Paths, opts.Overlays), ", ")}
	if r.checkPatterns() {
		documents := r.readPaths()
		r.checkKustomizations(documents)
		for i := range documents {
			r.addSource(&documents[i])
		}
		built := r.buildOverlays(ctx)
		in.Documents = withoutRepeats(r.withoutOutputs(documents), built)
	}
	// The file that met the limit may have turned out to be no config.
	if r.budget.Spent() && problems.Count(problem.Error) == errorsBefore {
		problems.Errorf(problem.Place{File: in.Name}, "%v", document.ErrInputSize)
	}
	in.Outputs, in.Failed = r.outputs, problems.Count(problem.Error) > errorsBefore
	return in
}

// split appends a document, or the items of a list. Those of a typed list need not repeat their kind.
func split(to []Document, at document.Cursor, kind string) []Document {
	if own := strings.TrimSpace(at.Get("kind").Value()); own != "" {
		kind = own
	}
	switch {
	case at.Is(document.Null):
		return to
	case at.Is(document.List):
		return splitItems(to, at, "")
	case strings.HasSuffix(kind, "List") && at.Get("items").Is(document.List):
		return splitItems(to, at.At("items"), strings.TrimSuffix(kind, "List"))
	case kind == "" && at.Get("variant") != nil && at.Get("version") != nil:
		kind = untranslated
	case kind == "" && (at.Get("ignition") != nil || at.Get("storage", "files") != nil || at.Get("systemd", "units") != nil):
		kind = Ignition
	case isKustomization(at, kind):
		kind = Kustomization
	}
	return append(to, Document{Cursor: at, Kind: kind})
}

func splitItems(to []Document, list document.Cursor, kind string) []Document {
	for _, item := range list.Items() {
		item.Place.Field = ""
		to = split(to, item, kind)
	}
	return to
}

// Stem returns a file's name without its folder and extension.
func Stem(file string) string {
	name := filepath.Base(file)
	return cmp.Or(strings.TrimSuffix(name, filepath.Ext(name)), name)
}

// Listed joins names, and cuts a long list short.
func Listed(names []string) string {
	const most = 20
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
