// Package errdefs gives an error a kind that callers can branch on. Only the
// command line turns a kind into an exit code.
package errdefs

import (
	"errors"
	"fmt"
	"syscall"
)

// Kind classifies an error.
type Kind int

// The kinds of error.
const (
	// None is the kind of nil.
	None Kind = iota
	// Failure is every error that has no other kind.
	Failure
	// BadInput means that the same input will fail again.
	BadInput
	// Drift means that what was compared differs.
	Drift
	// NoSpace means that a filesystem is, or would become, full.
	NoSpace
	// Refused means that the signature policy rejects an image.
	Refused
)

type kindError struct {
	error
	kind Kind
}

func (e *kindError) Unwrap() error { return e.error }

// With gives err a kind. It returns nil for nil.
func With(kind Kind, err error) error {
	if err == nil {
		return nil
	}
	return &kindError{err, kind}
}

// Errorf is fmt.Errorf with a kind.
func Errorf(kind Kind, format string, args ...any) error {
	return With(kind, fmt.Errorf(format, args...))
}

// KindOf returns the outermost kind in err's chain. A full disk needs none.
func KindOf(err error) Kind {
	var known *kindError
	switch {
	case err == nil:
		return None
	case errors.As(err, &known):
		return known.kind
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return NoSpace
	}
	return Failure
}

type markedError struct {
	error
	sentinel error
}

func (e *markedError) Unwrap() error        { return e.error }
func (e *markedError) Is(target error) bool { return target == e.sentinel }

// Mark makes err match sentinel, and leaves its text as it is. So a package says
// what went wrong, and the command line adds which flag fixes it. It returns nil for nil.
func Mark(sentinel, err error) error {
	if err == nil {
		return nil
	}
	return &markedError{err, sentinel}
}

// MarkOf returns the sentinel that Mark gave to err itself, or nil.
func MarkOf(err error) error {
	if marked, ok := err.(*markedError); ok { //nolint:errorlint // not what err wraps
		return marked.sentinel
	}
	return nil
}
