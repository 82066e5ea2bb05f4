// Package exit ties errors to the exit codes that both commands promise.
package exit

import (
	"errors"
	"fmt"
	"syscall"
)

// Code is a process's exit status.
type Code int

// The exit codes.
const (
	OK       Code = 0
	Failure  Code = 1
	BadInput Code = 2
	Drift    Code = 3
	NoSpace  Code = 4
	Refused  Code = 5
)

type codedError struct {
	error
	code Code
}

func (e codedError) Unwrap() error { return e.error }

// With gives err an exit code. It returns nil for nil.
func With(code Code, err error) error {
	if err == nil {
		return nil
	}
	return codedError{err, code}
}

// Errorf is fmt.Errorf with an exit code.
func Errorf(code Code, format string, args ...any) error {
	return With(code, fmt.Errorf(format, args...))
}

// CodeOf returns the outermost code in err's chain. A full disk needs none.
func CodeOf(err error) Code {
	var coded codedError
	switch {
	case err == nil:
		return OK
	case errors.As(err, &coded):
		return coded.code
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return NoSpace
	}
	return Failure
}
