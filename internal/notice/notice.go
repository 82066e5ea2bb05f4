// Package notice prints progress and warnings, which never go to stdout.
package notice

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// Log is safe for concurrent use. A nil Log discards everything.
type Log struct {
	// Advise, if set, rewords each error among the arguments of a line.
	Advise func(error) error
	// Quiet leaves out all but warnings.
	Quiet bool

	mu  sync.Mutex
	out io.Writer
	// diverted, if set, takes the lines in place of out.
	diverted io.Writer
}

// New returns a Log that writes lines to out.
func New(out io.Writer) *Log { return &Log{out: out} }

// Infof reports a step or a fact.
func (l *Log) Infof(format string, args ...any) {
	if l != nil && !l.Quiet {
		l.printf(format, args...)
	}
}

func (l *Log) printf(format string, args ...any) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	args = Reword(l.Advise, args)
	for i, arg := range args {
		if name, ok := arg.(string); ok && strings.HasPrefix(name, "/") {
			args[i] = textdiff.Name(name)
		}
	}
	_, _ = fmt.Fprintln(cmp.Or(l.diverted, l.out), textdiff.Text(fmt.Sprintf(format, args...)))
}

// Reword returns a format's arguments with advise, unless it is nil, applied to the errors.
func Reword(advise func(error) error, args []any) []any {
	args = slices.Clone(args)
	for i, arg := range args {
		if err, ok := arg.(error); ok && advise != nil {
			args[i] = advise(err)
		}
	}
	return args
}

// Warnf reports something that the user may want to change.
func (l *Log) Warnf(format string, args ...any) { l.printf("warning: "+format, args...) }

// Divert sends the lines to what is drawing on the terminal, and with nil to the Output again.
func (l *Log) Divert(to io.Writer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.diverted = to
}

// Output returns where the lines go, for what draws on a terminal. It is nil for a nil or quiet Log.
func (l *Log) Output() io.Writer {
	if l == nil || l.Quiet {
		return nil
	}
	return l.out
}

// Count returns a number with its noun, such as "1 layer" or "2 layers".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
