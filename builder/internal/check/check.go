// Package check asks whether the files that configs declare will work on a host.
// It reads the rendered tree and the base's index, and runs nothing.
//
// A check that cannot know stays silent, and none repeats a value from a file,
// which may be a secret.
package check

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"path"
	"strings"
	"unsafe"

	"github.com/hostlayer/hostlayer/builder/internal/base"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/builder/internal/spelling"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// Image is what is checked.
type Image struct {
	Spec     *spec.Spec
	Rendered *render.Image
	// Base is nil where there is none. Nothing is then taken to be missing.
	Base   tree.Memory
	Faults base.Faults
	// Architecture is the base's, in the spelling of GOARCH.
	Architecture string
	// UnderMCO says that the Machine Config Operator writes files and units of its own.
	UnderMCO bool
	// NewModulesDep and NewInitramfs say what the build regenerates.
	NewModulesDep, NewInitramfs bool
}

const (
	// maxPerFile bounds what one check says of one file, which may be anything but text.
	maxPerFile = 5
	// maxHints bounds the searches for a nearest name, each of which reads a long list.
	maxHints = 500
	// maxSettings bounds a unit that is checked as a whole, where each line is held against all others.
	maxSettings = 2000
)

type checker struct {
	Image
	problems *problem.List
	host     tree.Memory
	units    *units.Tree
	// files holds the declared regular files by their resolved paths.
	files map[string]*file
	hints int
	// err is the first failure to read the base.
	err error

	// These are read when a check first needs them.
	mentions    map[string]bool
	accounts    *accountNames
	vendorLines map[string]bool
	programs    map[string][]byte
	newSystemd  *bool
	modules     []string
	readers     *places
}

// file is a declared regular file.
type file struct {
	render.Declared
	text string
	// stat has the mode and owner that the file ends up with.
	stat tree.Node
	said map[problem.Check]int
	// unit is the parsed text, once the file was checked as a unit's.
	unit *units.Text
	// failed is set where its entry has an error, so that its mode and contents may be stand-ins.
	failed bool
	// asProgram is set once the contents were checked as a program's.
	asProgram bool
}

// Run adds what it finds to problems. It fails only where the base cannot be read.
func Run(image Image, problems *problem.List) error {
	host := image.Rendered.Host
	c := &checker{Image: image, problems: problems, host: host, units: units.New(host), files: map[string]*file{}, programs: map[string][]byte{}}
	c.UnderMCO = c.UnderMCO || c.isOpenShift()
	var files []*file
	failed := failedEntries(problems)
	for _, declared := range image.Rendered.Declared {
		if declared.Type == layers.TypeFile {
			f := &file{Declared: declared, failed: failed[problem.Place{Config: declared.Config, Field: declared.Field}]}
			if f.stat, _ = host.Node(f.Resolved); len(f.Data) <= maxText {
				// Nothing writes to Data, and a copy would double the memory of a large input.
				f.text = unsafe.String(unsafe.SliceData(f.Data), len(f.Data))
			}
			files, c.files[f.Resolved] = append(files, f), f
		}
	}
	c.checkSettings()
	c.checkUnits()
	for _, f := range files {
		c.checkSecrets(f)
		c.checkReader(f)
		c.checkExecutable(f)
		c.checkDerived(f)
	}
	c.checkLinks()
	c.checkAccounts()
	c.checkBase()
	return c.err
}

// failedEntries returns the configs' entries that have an error in or at them.
func failedEntries(problems *problem.List) map[problem.Place]bool {
	failed := map[problem.Place]bool{}
	for _, p := range problems.All() {
		if end := strings.LastIndexByte(p.Field, ']'); p.Severity == problem.Error && end > 0 {
			failed[problem.Place{Config: p.Config, Field: p.Field[:end+1]}] = true
		}
	}
	return failed
}

// maxText bounds the files that are read as text. No file of settings is larger.
const maxText = 1 << 20

// report blames line n of a file, or the whole file for 0. It passes over a line
// that the base wrote.
func (c *checker) report(check problem.Check, f *file, n int, format string, args ...any) {
	if f.failed || f.said[check] == maxPerFile {
		return
	}
	at, own := f.place(n)
	if !own {
		return
	}
	if f.said == nil {
		f.said = map[problem.Check]int{}
	}
	f.said[check]++
	where := f.Path
	if n > 0 {
		where = fmt.Sprintf("%s, line %d", f.Path, n)
	}
	c.problems.Report(check, at, f.Path, "%s: %s", where, fmt.Sprintf(format, args...))
}

// place finds line n in the user's own files. Where none shows it, as for a data
// URL, it gives the file's entry.
func (f *file) place(n int) (at problem.Place, own bool) {
	newline := []byte("\n")
	at = f.Place
	if n == 0 {
		return at, true
	}
	if n -= bytes.Count(f.Data[:f.Kept], newline); n <= 0 {
		return at, false
	}
	starts := append([]spec.TextStart{f.ContentsStart}, f.AppendStarts...)
	for i, part := range append([][]byte{f.Contents}, f.Append...) {
		ended := bytes.Count(part, newline)
		if n <= ended || n == ended+1 && len(part) > 0 && !bytes.HasSuffix(part, newline) {
			if i < len(starts) && starts[i].Line > 0 {
				at.File, at.Line = starts[i].File, starts[i].Line+n-1
			}
			break
		}
		n -= ended
	}
	return at, true
}

// lines yields each line that is neither empty nor starts with one of the comment
// characters, trimmed, with its number. With joined, a backslash continues a line.
func (f *file) lines(comments string, joined bool) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		var pending strings.Builder
		number, first := 0, 0
		for line := range strings.Lines(strings.TrimPrefix(f.text, bom) + "\n") {
			if number++; pending.Len() == 0 {
				first = number
			}
			line = strings.TrimSpace(line)
			if line != "" && strings.IndexByte(comments, line[0]) >= 0 {
				continue
			}
			if start, continued := strings.CutSuffix(line, `\`); joined && continued {
				pending.WriteString(start + " ")
				continue
			}
			if pending.Len() > 0 {
				line = strings.TrimSpace(pending.String() + line)
				pending.Reset()
			}
			if line != "" && !yield(first, line) {
				return
			}
		}
	}
}

// read returns a file of the image, or nothing where there is none. Bytes that
// the base's index lacks cost a pass over their layer.
func (c *checker) read(name string) []byte {
	data, err := tree.Read(c.host, name)
	c.err = cmp.Or(c.err, tree.IgnoreMissing(err))
	return data
}

// declaredAt returns the declared file that a path leads to, or nil.
func (c *checker) declaredAt(name string) *file {
	resolved, _, _ := tree.Find(c.host, name)
	return c.files[resolved]
}

// isCopy reports whether f takes the place of a file of the base, and so may name what its vendor left optional.
func (c *checker) isCopy(f *file) bool {
	if c.Base == nil {
		return false
	}
	_, _, same := tree.Find(c.Base, f.Path)
	_, _, vendors := tree.Find(c.Base, "/usr/lib"+strings.TrimPrefix(f.Path, "/etc"))
	return same || vendors
}

// isUnchanged reports whether f has the bytes that the base has at its path.
func (c *checker) isUnchanged(f *file) bool {
	if f.Kept == len(f.Data) {
		return true
	}
	if c.Base == nil {
		return false
	}
	if node, _ := c.Base.Node(f.Resolved); node.Type != layers.TypeFile || node.Size != int64(len(f.Data)) {
		return false
	}
	data, err := c.Base.ReadFile(f.Resolved)
	c.err = cmp.Or(c.err, err)
	return bytes.Equal(data, f.Data)
}

func (c *checker) has(name string) bool {
	_, _, found := tree.Find(c.host, name)
	return found
}

func (c *checker) list(dir string) []string {
	resolved, _, found := tree.Find(c.host, dir)
	if !found {
		return nil
	}
	return c.host.Names(resolved)
}

// nearest returns the known name that word is likely a misspelling of, or "".
func (c *checker) nearest(word string, known []string, edits int) string {
	if edits > 1 {
		if c.hints++; c.hints > maxHints {
			return ""
		}
	}
	if near := spelling.Within(word, known, edits); near != word {
		return near
	}
	return ""
}

// fix asks whether the nearest name was meant, or else gives the general advice.
func (c *checker) fix(word string, known []string, otherwise string) string {
	return meant(c.nearest(word, known, 3), otherwise)
}

func meant(near, otherwise string) string {
	if near == "" {
		return otherwise
	}
	return "did you mean " + near + "?"
}

// fixPath is fix for a path that is missing: a like name beside it, or the same program elsewhere.
func (c *checker) fixPath(name, otherwise string) string {
	found, _ := c.searchPath(path.Base(name))
	return meant(cmp.Or(found, c.similarPath(name)), otherwise)
}

// similarPath returns a path of a like name in the same directory, or "".
func (c *checker) similarPath(name string) string {
	dir, last := path.Split(name)
	if c.hints >= maxHints || len(last) < 5 {
		return ""
	}
	if near := c.nearest(last, c.list(dir), 2); near != "" && c.has(dir+near) {
		return dir + near
	}
	return ""
}

// shown returns a word from a file if it is plainly a name. Anything else may be part of a secret.
func shown(word string) string {
	if len(word) > 40 || strings.ContainsFunc(word, func(r rune) bool { return !isLetter(r) && !strings.ContainsRune("-_.:", r) }) {
		return "..."
	}
	return word
}

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
