// Package kargs is the one parser of kernel command lines, for builder and host alike.
package kargs

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// ErrHostOnly marks the refusal of an argument that only a host may set.
var ErrHostOnly = errors.New("the kernel argument belongs to one host")

// Split cuts line at white space outside double quotes, as the kernel does.
// Quotes stay in the result, and there is no escape.
func Split(line string) []string {
	quoted := false
	return strings.FieldsFunc(line, func(r rune) bool {
		if r == '"' {
			quoted = !quoted
		}
		return !quoted && r < unicode.MaxASCII && unicode.IsSpace(r)
	})
}

// Join is the inverse of Split.
func Join(args []string) string { return strings.Join(args, " ") }

// cut returns an argument's key and value, without quotes.
func cut(arg string) (key, value string) {
	key, value, _ = strings.Cut(strings.ReplaceAll(arg, `"`, ""), "=")
	return key, value
}

// Lookup returns the value of the last argument that has the key.
func Lookup(args []string, key string) (value string, found bool) {
	for _, arg := range args {
		if k, v := cut(arg); k == key {
			value, found = v, true
		}
	}
	return value, found
}

// Respell returns running, with each argument that known has too in that one's spelling.
// GRUB drops and moves quotes: a="b c" reaches the kernel as "a=b c".
func Respell(running, known []string) []string {
	bare := func(arg string) string { return strings.ReplaceAll(arg, `"`, "") }
	result := slices.Clone(running)
	for i, arg := range running {
		if at := slices.IndexFunc(known, func(other string) bool { return bare(other) == bare(arg) }); at >= 0 {
			result[i] = known[at]
		}
	}
	return result
}

// Check refuses an argument that would not stay one argument in a boot entry,
// or that would take the boot away from hostlayer.
func Check(arg string) error {
	key, _ := cut(arg)
	switch {
	case strings.ContainsFunc(arg, unicode.IsControl):
		return fmt.Errorf("kernel argument %q holds a control character: remove it", arg)
	case strings.Count(arg, `"`)%2 != 0:
		return fmt.Errorf("kernel argument %q opens a quote that would swallow the arguments after it: close it", arg)
	case len(Split(arg)) != 1:
		return fmt.Errorf("%q is not one kernel argument: give each by itself, or quote the value", arg)
	case key == "--":
		return errors.New(`kernel argument "--" would hide the arguments after it from the kernel: remove it`)
	case key == "init":
		return fmt.Errorf("kernel argument %q would bypass the pivot, which needs init= itself: remove it", arg)
	}
	return nil
}

// CheckImage is Check for an argument from a config, which may not choose the
// root filesystem either.
func CheckImage(arg string) error {
	if key, _ := cut(arg); key == "root" {
		return errdefs.Mark(ErrHostOnly, fmt.Errorf("kernel argument %q belongs to one host, not to an image: remove it", arg))
	}
	return Check(arg)
}
