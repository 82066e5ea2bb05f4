package check

import (
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

type encodings int

const (
	takesBOM encodings = 1 << iota
	takesCRLF
)

const bom = "\uFEFF"

func isUTF16(text string) bool {
	return strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff")
}

// isText reports whether a file's lines are worth checking, and what its reader would stumble on.
func (c *checker) isText(f *file, takes encodings) bool {
	switch {
	case isUTF16(f.text):
		c.report(problem.FileEncoding, f, 0, "the file is UTF-16, which its reader cannot take: save it as UTF-8")
		return false
	case strings.Contains(f.text, "\x00"):
		// Gzip data has been reported when it was read.
		if !strings.HasPrefix(f.text, "\x1f\x8b") {
			c.report(problem.FileEncoding, f, 0, "the file is not text: check its source and its compression")
		}
		return false
	case strings.HasPrefix(f.text, bom) && takes&takesBOM == 0:
		c.report(problem.FileEncoding, f, 1, "its reader takes the byte order mark for part of the first line: save the file without one")
	case takes&takesCRLF == 0 && strings.Contains(f.text, "\r\n"):
		before, _, _ := strings.Cut(f.text, "\r\n")
		c.report(problem.FileEncoding, f, 1+strings.Count(before, "\n"), "its reader takes the CR of a CRLF line end for part of the line: save the file with LF")
	}
	return f.text != ""
}
