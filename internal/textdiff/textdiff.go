// Package textdiff shows how two files differ, in a form that is safe for a
// terminal, a log and other people's eyes.
package textdiff

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
)

// MaxSize is the size of the largest file whose contents are shown.
const MaxSize = 256 << 10

// Private is the Withheld of a file that not everyone may read.
const Private = "not world-readable"

// File is one side of a comparison. With a nil Read it is a missing file.
type File struct {
	// Label heads the side in the diff.
	Label string
	Size  int64
	// Public is true if everyone may read the file.
	Public bool
	// Read is called only if the contents may be shown.
	Read func() ([]byte, error)
}

// Diff is how two files differ. At most one field is set.
type Diff struct {
	// Unified is a unified diff, with control characters escaped.
	Unified string
	// Withheld says why the contents are left out, such as "binary".
	Withheld string
}

// Files compares two files. If either is private, huge or binary, neither is shown.
func Files(before, after File) (Diff, error) {
	sides := []File{before, after}
	for _, side := range sides {
		if side.Read != nil && !side.Public {
			return Diff{Withheld: Private}, nil
		}
	}
	if max(before.Size, after.Size) > MaxSize {
		return Diff{Withheld: "too large"}, nil
	}
	var texts [2]string
	for i, side := range sides {
		if side.Read == nil {
			continue
		}
		data, err := side.Read()
		switch {
		case err != nil:
			return Diff{}, err
		case len(data) > MaxSize:
			return Diff{Withheld: "too large"}, nil
		case bytes.IndexByte(data, 0) >= 0:
			return Diff{Withheld: "binary"}, nil
		}
		texts[i] = string(data)
	}
	unified := udiff.Unified(Line(before.Label), Line(after.Label), texts[0], texts[1])
	return Diff{Unified: escape(unified, "\n\t")}, nil
}

// Line escapes all that a terminal would not show as it is, line breaks included.
func Line(text string) string { return escape(text, "") }

// Name is a string that package fmt prints as Line does, unless it quotes it.
type Name string

// Format implements fmt.Formatter.
func (n Name) Format(f fmt.State, verb rune) {
	text := string(n)
	if verb != 'q' {
		text = Line(text)
	}
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), text)
}

// Text is Line for a message that has lines of its own.
func Text(text string) string { return escape(text, "\n\t") }

// Inert keeps a config's text from giving commands to a CI runner, which looks
// for "::" after a line's leading spaces, and for "##[" or "##vso[" anywhere.
func Inert(text string) string {
	var out strings.Builder
	for line := range strings.Lines(strings.NewReplacer("##[", `#\x23[`, "##vso[", `#\x23vso[`).Replace(text)) {
		if strings.HasPrefix(strings.TrimSpace(line), "::") {
			line = strings.Replace(line, ":", `\x3a`, 1)
		}
		out.WriteString(line)
	}
	return out.String()
}

func escape(text, keep string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if part := text[:size]; strings.ContainsRune(keep, r) || unicode.IsGraphic(r) && utf8.ValidString(part) {
			out.WriteString(part)
		} else {
			quoted := strconv.QuoteToASCII(part)
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}
