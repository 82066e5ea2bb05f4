package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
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

type file struct {
	name string
	data []byte
	// named is false for a file that was found in a folder.
	named bool
}

// parse lets a folder hold other tools' files, such as a Helm chart's: where one
// cannot be a config, its faults are warnings.
func (f file) parse(problems *problem.List) []document.Cursor {
	var found problem.List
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
	files        []file
	seen         map[fileID]bool
	skipped      []string
	bytes, marks int
}

func readPaths(paths []string, stdin io.Reader, problems *problem.List) []file {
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
			problems.Notef(problem.Place{File: path}, "skipped %s: in a folder only %s files are read, and nothing hidden", listed(c.skipped), strings.Join(configExtensions, ", "))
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
	c.files = append(c.files, file{name, buffer.Bytes(), named})
}

func (c *collector) fail(path string, err error) {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	c.problems.Errorf(problem.Place{File: path}, "cannot read it: %v; check the path and its permissions", err)
}

// listed joins names, and cuts a long list short.
func listed(names []string) string {
	const most = 20
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
