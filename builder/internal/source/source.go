// Package source turns the paths that a user names into documents that keep
// their file and line.
package source

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// Limits on the input. A cluster refuses a MachineConfig of more than 1.5 MiB.
const (
	maxFileBytes  = 64 << 20
	maxInputBytes = 256 << 20
	// maxInputMarks is document.MaxMarks for all files together.
	maxInputMarks = 4 * document.MaxMarks
)

const stdinName = "stdin"

var configExtensions = []string{".yaml", ".yml", ".json", ".ign"}

// sourceExtensions mark files from which another tool makes a config.
var sourceExtensions = []string{".bu", ".butane", ".fcc", ".rcc", ".j2", ".jinja", ".jinja2", ".tmpl", ".tpl", ".template", ".gotmpl"}

// Options say what to read.
type Options struct {
	// Paths are files, folders and "-", for which Stdin is read.
	Paths []string
	Stdin io.Reader
}

// Input is what could be read.
type Input struct {
	// Name stands for all of the input in a message.
	Name      string
	Documents []Document
	// Failed is true if an error was reported.
	Failed bool
}

// The kinds of document that have no kind of that name, or that both packages know.
const (
	MachineConfig = "MachineConfig"
	Kustomization = "Kustomization"
	// Ignition is a config with no MachineConfig around it. No object has this kind.
	Ignition = " Ignition"
)

// Document is one object. Lists of objects are taken apart.
type Document struct {
	document.Cursor
	// Kind is empty for a document that has none.
	Kind string
	// Warning is due if the document turns out to be one of the user's configs.
	Warning string
}

// Read adds all that is wrong with the files to problems.
func Read(opts Options, problems *problem.List) *Input {
	errorsBefore := problems.Count(problem.Error)
	files := readPaths(opts.Paths, opts.Stdin, problems)
	InParallel(files, func(f *file) {
		for _, at := range f.parse(problems) {
			f.documents = split(f.documents, at, "")
		}
		f.data = nil
	})
	in := &Input{Name: strings.Join(opts.Paths, ", ")}
	for _, f := range files {
		in.Documents = append(in.Documents, f.documents...)
	}
	checkKustomizations(in.Documents, files)
	in.Failed = problems.Count(problem.Error) > errorsBefore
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
		at.At("variant").Errorf("this is Butane input; run butane on it and pass the output")
		return to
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

// InParallel calls do for each item, on every processor.
func InParallel[T any](items []T, do func(T)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(len(items), runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(items); i = int(next.Add(1)) - 1 {
				do(items[i])
			}
		})
	}
	workers.Wait()
}

type file struct {
	name string
	data []byte
	// named is false for a file that was found in a folder.
	named     bool
	documents []Document
}

// parse lets a folder hold other tools' files, such as a Helm chart's: where one
// cannot be a config, its faults are warnings.
func (f *file) parse(problems *problem.List) []document.Cursor {
	found := problem.List{Advise: problems.Advise}
	documents := document.Parse(f.name, f.data, &found)
	faults := found.All()
	foreign := len(faults) > 0 && !f.named && !configWord.Match(f.data)
	for _, p := range faults {
		if foreign && p.Severity == problem.Error {
			p.Severity, p.Message = problem.Warning, "skipped, as it names no MachineConfig: "+p.Message
		}
		problems.Add(p)
	}
	for i := range documents {
		documents[i].Problems = problems
	}
	return documents
}

// configWord matches a NUL too, since the words of UTF-16 text would be missed.
var configWord = regexp.MustCompile(`(?i)machineconfig|ignition|\x00`)

type fileID struct{ device, inode uint64 }

// collector reads each file once, however many paths and links lead to it.
type collector struct {
	problems     *problem.List
	files        []*file
	seen         map[fileID]bool
	skipped      []string
	bytes, marks int
}

func readPaths(paths []string, stdin io.Reader, problems *problem.List) []*file {
	c := collector{problems: problems, seen: map[fileID]bool{}}
	if slices.Contains(paths, "-") && stdin != nil {
		c.read(stdinName, stdin, 0, true)
	}
	for _, path := range paths {
		if path == "-" {
			continue
		}
		c.skipped = nil
		c.visit(path, true)
		if len(c.skipped) > 0 {
			problems.Notef(problem.Place{File: path}, "skipped %s: in a folder only %s files are read, and nothing hidden", Listed(c.skipped), strings.Join(configExtensions, ", "))
		}
	}
	return c.files
}

// visit takes any file that was named, and from folders those that look like configs.
func (c *collector) visit(path string, named bool) {
	if c.full() {
		return
	}
	wanted := named || hasExtension(path, configExtensions)
	info, err := os.Stat(path)
	switch {
	case err != nil && (wanted || !errors.Is(err, fs.ErrNotExist)):
		c.fail(path, err)
	case err != nil, !info.IsDir() && (!wanted || !named && !info.Mode().IsRegular()):
		c.skipped = append(c.skipped, path)
		c.suspectSource(path)
	case !c.first(info):
	case info.IsDir():
		c.visitFolder(path)
	default:
		f, err := os.Open(path)
		if err != nil {
			c.fail(path, err)
			return
		}
		c.read(path, f, info.Size(), named)
		_ = f.Close() // It was only read.
	}
}

func (c *collector) visitFolder(path string) {
	entries, err := os.ReadDir(path)
	if err != nil {
		c.fail(path, err)
	}
	for _, entry := range entries {
		switch name := entry.Name(); {
		case !strings.HasPrefix(name, "."):
			c.visit(filepath.Join(path, name), false)
		case !strings.HasPrefix(name, ".git") && (entry.IsDir() || hasExtension(name, configExtensions)):
			c.skipped = append(c.skipped, filepath.Join(path, name))
		}
	}
}

func hasExtension(name string, extensions []string) bool {
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(name)))
}

// suspectSource warns of Butane input or a template with no output beside it.
func (c *collector) suspectSource(path string) {
	if !hasExtension(path, sourceExtensions) {
		return
	}
	stem := strings.TrimSuffix(path, filepath.Ext(path))
	for _, extension := range append([]string{""}, configExtensions...) {
		if _, err := os.Stat(stem + extension); err == nil {
			return
		}
	}
	c.problems.Warnf(problem.Place{File: path}, "this looks like Butane input or a template with no output beside it, and is not in the image; run butane or the template's tool first, or move it out of the folder")
}

func (c *collector) first(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return true
	}
	id := fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev is narrower on some systems.
	seen := c.seen[id]
	c.seen[id] = true
	return !seen
}

func (c *collector) full() bool { return c.bytes > maxInputBytes || c.marks > maxInputMarks }

func (c *collector) read(name string, from io.Reader, size int64, named bool) {
	at := problem.Place{File: name}
	var buffer bytes.Buffer
	if size <= maxFileBytes {
		buffer.Grow(int(size) + bytes.MinRead)
		var err error
		if size, err = buffer.ReadFrom(io.LimitReader(from, maxFileBytes+1)); err != nil {
			c.fail(name, err)
			return
		}
	}
	if size > maxFileBytes {
		c.problems.Errorf(at, "the file is larger than the limit of %d MiB; split it, or serve large contents over https", maxFileBytes>>20)
		return
	}
	c.bytes += buffer.Len()
	c.marks += min(document.Marks(buffer.Bytes()), document.MaxMarks)
	if c.full() {
		c.problems.Errorf(at, "with this file the input is past the limit of %d MiB, or of %d keys and list items; pass only the folders with MachineConfigs", maxInputBytes>>20, maxInputMarks)
		c.files = nil
		return
	}
	c.files = append(c.files, &file{name: name, data: buffer.Bytes(), named: named})
}

func (c *collector) fail(path string, err error) {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	c.problems.Errorf(problem.Place{File: path}, "cannot read it: %v; check the path and its permissions", err)
}

// Listed joins names, and cuts a long list short.
func Listed(names []string) string {
	const most = 20
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
