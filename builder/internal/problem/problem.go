// Package problem collects what is wrong with the input, so that one run lists it all.
package problem

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/hostlayer/hostlayer/internal/notice"
)

// Severity says what a problem does to the run.
type Severity string

// An Error stops the build, a Warning does so under --strict, and a Notice never.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Notice  Severity = "notice"
)

// Place is a spot in the input. Any part may be empty.
type Place struct {
	File string `json:"file,omitempty"`
	// Line is that of the mistake itself in a `|` block or a file that Butane embeds. For a data URL it is
	// that of the entry.
	Line   int    `json:"line,omitempty"`
	Config string `json:"config,omitempty"`
	// Field is a path such as spec.config.storage.files[0].mode.
	Field string `json:"field,omitempty"`
}

// Problem is one finding. Its message ends with the fix.
type Problem struct {
	Severity Severity `json:"severity"`
	Check    Check    `json:"check"`
	Place
	// Path is the path on a host that the problem is about, if there is one.
	Path    string `json:"path,omitempty"`
	Message string `json:"message"`
}

// String has the form "file:line: severity: config: field: message [check]".
func (p Problem) String() string {
	file := p.File
	if p.Line > 0 {
		file = fmt.Sprintf("%s:%d", file, p.Line)
	}
	parts := []string{file, string(p.Severity), p.Config, p.Field, p.Text()}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

// Text is the message, with the name of its check if it has one of its own.
func (p Problem) Text() string {
	if p.Check == General || p.Check == "" {
		return p.Message
	}
	return p.Message + " [" + string(p.Check) + "]"
}

// List is safe for concurrent use, and its zero value is empty.
type List struct {
	// Advise, if set, rewords each error among the arguments of a message.
	Advise func(error) error
	// Ignore hides warnings and notices, also those that were added before it was set.
	Ignore Ignores

	mu    sync.Mutex
	items []Problem
}

// Errorf adds an Error.
func (l *List) Errorf(at Place, format string, args ...any) {
	l.add(Error, General, at, "", format, args...)
}

// Warnf adds a Warning.
func (l *List) Warnf(at Place, format string, args ...any) {
	l.add(Warning, General, at, "", format, args...)
}

// Notef adds a Notice.
func (l *List) Notef(at Place, format string, args ...any) {
	l.add(Notice, General, at, "", format, args...)
}

// Report adds what a check found at a path on the host, with the check's severity.
func (l *List) Report(check Check, at Place, path, format string, args ...any) {
	info, _ := check.info()
	l.add(info.Severity, check, at, path, format, args...)
}

func (l *List) add(severity Severity, check Check, at Place, path, format string, args ...any) {
	l.Add(Problem{severity, check, at, path, fmt.Sprintf(format, notice.Reword(l.Advise, args)...)})
}

// Add adds ready problems.
func (l *List) Add(problems ...Problem) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range problems {
		p.Check = cmp.Or(p.Check, General)
		l.items = append(l.items, p)
	}
}

// All returns the problems by file and line, without repeats and those that are ignored.
func (l *List) All() []Problem {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Compact(slices.SortedFunc(slices.Values(slices.DeleteFunc(slices.Clone(l.items), l.Ignore.covers)), func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Field, b.Field), cmp.Compare(a.Message, b.Message))
	}))
}

// Count returns the number of problems of one severity.
func (l *List) Count(severity Severity) int {
	count := 0
	for _, p := range l.All() {
		if p.Severity == severity {
			count++
		}
	}
	return count
}
