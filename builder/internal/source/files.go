package source

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/internal/parallel"
)

const stdinName = "stdin"

var (
	configExtensions = []string{".yaml", ".yml", ".json", ".ign"}
	butaneExtensions = []string{".bu", ".butane", ".fcc", ".rcc"}
	// templateExtensions mark files from which another tool makes a config.
	templateExtensions = []string{".j2", ".jinja", ".jinja2", ".tmpl", ".tpl", ".template", ".gotmpl"}
)

func hasExtension(name string, extensions []string) bool {
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(name)))
}

// IsConfig reports whether a file's name is that of a config.
func IsConfig(name string) bool {
	return hasExtension(name, configExtensions) || hasExtension(name, butaneExtensions)
}

// file is a file or folder. What is found about it waits here, and counts only
// if no Butane file turns out to embed it.
type file struct {
	name string
	// parent is nil for a path that was named.
	parent *file
	// info is nil until it is needed.
	info fs.FileInfo
	// A file is wanted if it may be a config, and skipped if it is worth a notice that it is not.
	wanted, skipped, read bool
	data                  []byte
	documents             []Document
	problems              problem.List
	// embeds has what the file embeds, and embedsNames some of their names.
	embeds      []fs.FileInfo
	embedsNames []string
}

type fileID struct{ device, inode uint64 }

func identify(info fs.FileInfo) fileID {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev is narrower on some systems.
}

// first lets each file be read once, however many paths and links lead to it.
func (r *reader) first(info fs.FileInfo) bool {
	id := identify(info)
	seen := r.seen[id]
	r.seen[id] = true
	return !seen
}

func (r *reader) newFile(name string, parent *file) *file {
	return &file{name: name, parent: parent, problems: problem.List{Advise: r.problems.Advise}}
}

// readPaths reads Butane files first, since what they embed is no config.
func (r *reader) readPaths() (documents []Document) {
	for _, path := range r.Paths {
		if f := r.newFile(path, nil); path != "-" && !r.excluded(path) {
			r.visit(f, fs.ModeIrregular)
		}
	}
	for done := 0; done < len(r.files) || len(r.links) > 0; {
		r.load(r.files[done:], func(f *file) bool { return hasExtension(f.name, butaneExtensions) })
		done = len(r.files)
		links := r.links
		r.links = nil
		for _, link := range links {
			if !r.embedded(link) {
				r.visitFolder(link)
			}
		}
	}
	if slices.Contains(r.Paths, "-") && r.Stdin != nil {
		stdin := r.newFile(stdinName, nil)
		r.readFrom(stdin, r.Stdin, 0)
		r.files = slices.Insert(r.files, 0, stdin)
	}
	r.load(r.files, func(*file) bool { return true })

	skipped := map[*file][]string{}
	for _, f := range r.files {
		if r.embedded(f) {
			if f.read = false; f.parent == nil {
				r.problems.Notef(problem.Place{File: f.name}, "not read as a config, since a Butane file embeds it")
			}
			continue
		}
		// A Butane file may have been named too.
		if f.skipped && (!hasExtension(f.name, butaneExtensions) || f.stat() == nil || !r.seen[identify(f.info)]) {
			r.suspectSource(f.name)
			top := f
			for top.parent != nil {
				top = top.parent
			}
			skipped[top] = append(skipped[top], f.name)
		}
		r.problems.Add(f.problems.All()...)
		for _, d := range f.documents {
			d.Problems = r.problems
			documents = append(documents, d)
		}
	}
	for top, names := range skipped {
		extensions := configExtensions
		if r.Butane {
			extensions = append(slices.Clone(extensions), ".bu")
		}
		r.problems.Notef(problem.Place{File: top.name}, "skipped %s: in a folder only %s files are read, and nothing hidden", Listed(names), strings.Join(extensions, ", "))
	}
	return documents
}

// visit takes any file that was named, and from folders those that look like
// configs. kind is the type that the folder's listing gives.
func (r *reader) visit(f *file, kind fs.FileMode) {
	named := f.parent == nil
	f.wanted = named || hasExtension(f.name, configExtensions) || r.Butane && hasExtension(f.name, butaneExtensions)
	var err error
	if f.wanted || !kind.IsRegular() {
		f.info, err = os.Stat(f.name)
	}
	switch {
	case err != nil && (f.wanted || !errors.Is(err, fs.ErrNotExist)):
		f.wanted = false
		f.fail(err)
	case f.info != nil && f.info.IsDir() && kind == fs.ModeSymlink && r.mayEmbed():
		// In a tree, such a link is meant for the host, and here it may lead anywhere.
		r.links = append(r.links, f)
		return
	case f.info != nil && f.info.IsDir():
		r.visitFolder(f)
		return
	case !named && os.SameFile(f.info, r.Other):
		return
	case !f.wanted || !named && !f.info.Mode().IsRegular():
		f.wanted, f.skipped = false, true
	}
	r.files = append(r.files, f)
}

func (r *reader) visitFolder(folder *file) {
	if !r.first(folder.info) {
		return
	}
	entries, err := os.ReadDir(folder.name)
	if folder.wanted = false; err != nil {
		folder.fail(err)
		r.files = append(r.files, folder)
	}
	for _, entry := range entries {
		name := entry.Name()
		switch f := r.newFile(filepath.Join(folder.name, name), folder); {
		case r.excluded(f.name):
		case !strings.HasPrefix(name, "."):
			r.visit(f, entry.Type())
		case !strings.HasPrefix(name, ".git") && (entry.IsDir() || hasExtension(name, configExtensions) || r.Butane && hasExtension(name, butaneExtensions)):
			f.skipped = true
			r.files = append(r.files, f)
		}
	}
}

// load reads and parses those of the wanted files that match.
func (r *reader) load(files []*file, match func(*file) bool) {
	var loaded []*file
	for _, f := range files {
		if f.wanted && match(f) && !r.budget.Spent() && !r.embedded(f) {
			if f.wanted = false; r.first(f.info) {
				r.open(f)
			}
		}
		if f.data != nil {
			loaded = append(loaded, f)
		}
	}
	if r.budget.Spent() {
		return
	}
	parallel.Each(loaded, func(_ int, f *file) { r.parse(f) })
	for _, f := range loaded {
		for _, info := range f.embeds {
			r.embedders[identify(info)] = append(r.embedders[identify(info)], f)
		}
		for _, name := range f.embedsNames {
			r.embeddedNames[name] = true
		}
	}
}

func (r *reader) open(f *file) {
	opened, err := os.Open(f.name)
	if err != nil {
		f.fail(err)
		return
	}
	r.readFrom(f, opened, f.info.Size())
	_ = opened.Close() // It was only read.
}

func (r *reader) readFrom(f *file, from io.Reader, size int64) {
	var err error
	switch f.data, err = r.budget.ReadDocuments(from, size); {
	case errors.Is(err, document.ErrInputSize):
		// This stops the run, whoever may embed the file.
		r.problems.Errorf(problem.Place{File: f.name}, "%v", err)
	case errors.Is(err, document.ErrFileSize):
		f.problems.Errorf(problem.Place{File: f.name}, "%v", err)
	case err != nil:
		f.fail(err)
	default:
		f.read = true
	}
}

// stat returns nil for a file that is not there.
func (f *file) stat() fs.FileInfo {
	if f.info == nil && f.parent != nil {
		f.info, _ = os.Stat(f.name)
	}
	return f.info
}

func (f *file) fail(err error) {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	f.problems.Errorf(problem.Place{File: f.name}, "cannot read it: %v; check the path and its permissions", err)
}

// configWord matches a NUL too, since the words of UTF-16 text would be missed.
var (
	configWord = regexp.MustCompile(`(?i)machineconfig|ignition|\x00`)
	butaneWord = regexp.MustCompile(`(?m)^variant:`)
)

// parse lets a folder hold other tools' files, such as a Helm chart's: where one
// cannot be a config, its errors are warnings.
func (r *reader) parse(f *file) {
	found := problem.List{Advise: r.problems.Advise}
	documents := document.Parse(f.name, f.data, &found)
	all := found.All()
	foreign := len(all) > 0 && f.parent != nil && !hasExtension(f.name, butaneExtensions) &&
		!configWord.Match(f.data) && (!r.Butane || !butaneWord.Match(f.data))
	for _, p := range all {
		if foreign && p.Severity == problem.Error {
			p.Severity, p.Message = problem.Warning, "skipped, as it names no MachineConfig: "+p.Message
		}
		f.problems.Add(p)
	}
	for _, at := range documents {
		at.Problems = &f.problems
		f.documents = split(f.documents, at, "")
	}
	if isGenerated(f.data) {
		for i := range f.documents {
			f.documents[i].generated = true
		}
	}
	f.data = nil
	r.translate(f)
}

// isGenerated looks for the comment with which Butane starts a MachineConfig.
func isGenerated(data []byte) bool {
	head, _, _ := document.UTF8(data[:min(len(data), 512)])
	return bytes.Contains(head, []byte("# Generated by Butane;"))
}

// suspectSource speaks of Butane input or a template that is not read.
func (r *reader) suspectSource(path string) {
	isButane, at := hasExtension(path, butaneExtensions), problem.Place{File: path}
	if !isButane && !hasExtension(path, templateExtensions) || strings.HasPrefix(filepath.Base(path), ".") {
		return
	}
	hasOutput := slices.ContainsFunc(append([]string{""}, configExtensions...), func(extension string) bool {
		_, err := os.Stat(strings.TrimSuffix(path, filepath.Ext(path)) + extension)
		return err == nil
	})
	switch {
	case isButane && hasOutput:
		r.problems.Notef(at, "the output beside this Butane file is read in its place; %v", ErrButane)
	case isButane:
		r.problems.Warnf(at, "this Butane file is not read, so what its output lacks is not in the image; %v", ErrButane)
	case !hasOutput:
		r.problems.Warnf(at, "this looks like a template with no output beside it, and is not in the image; run the template's tool first, or move it out of the folder")
	}
}
