package units

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// maxLine is systemd's limit on a line with its continuations.
	maxLine = 1 << 20
	blanks  = " \t\n\r"
	bom     = "\uFEFF"
)

// Line is a line that is neither empty nor a comment, with its continuations. It
// is a section's header, or else an assignment if it has a Key.
type Line struct {
	// Number counts from 1, and is that of the first of several continued lines.
	Number              int
	Header              bool
	Section, Key, Value string
}

// Text is a unit file, a drop-in, or another of systemd's files of that syntax.
type Text []Line

// Last returns the value that a key was given last.
func (t Text) Last(section, key string) string {
	for _, line := range slices.Backward(t) {
		if line.Key == key && line.Section == section {
			return line.Value
		}
	}
	return ""
}

// SyntaxError is a line for which systemd refuses the whole file.
type SyntaxError struct {
	Line   int
	Reason string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("line %d %s", e.Line, e.Reason) }

// Parse reads a file as systemd does. With a SyntaxError it returns the lines before that one.
func Parse(text string) (Text, *SyntaxError) {
	var (
		p       parser
		pending []byte
		sawBOM  bool
	)
	for number := 1; text != ""; number++ {
		var line string
		if line, text = cutLine(text); len(pending) == 0 {
			p.number = number
		}
		if len(pending)+len(line) >= maxLine {
			return p.text, &SyntaxError{number, "is longer than systemd's limit of 1 MiB"}
		}
		// A comment neither continues nor ends a continuation.
		if start := strings.TrimLeft(line, blanks); start != "" && (start[0] == '#' || start[0] == ';') {
			continue
		}
		if !sawBOM {
			line, sawBOM = strings.CutPrefix(line, bom)
		}
		pending = append(pending, line...)
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			pending[len(pending)-1] = ' '
			continue
		}
		if err := p.line(string(pending)); err != nil {
			return p.text, err
		}
		pending = pending[:0]
	}
	err := p.line(string(pending))
	return p.text, err
}

// cutLine ends a line at LF, CR and NUL, or a run with at most one of each and NUL last.
func cutLine(text string) (line, rest string) {
	start := strings.IndexAny(text, "\n\r\x00")
	if start < 0 {
		return text, ""
	}
	end := start + 1
	for end < len(text) && text[end-1] != 0 && strings.IndexByte("\n\r\x00", text[end]) >= 0 &&
		strings.IndexByte(text[start:end], text[end]) < 0 {
		end++
	}
	return text[:start], text[end:]
}

type parser struct {
	number  int
	section string
	text    Text
}

func (p *parser) line(line string) *SyntaxError {
	line = strings.Trim(line, blanks)
	switch {
	case !utf8.ValidString(line):
		return &SyntaxError{p.number, "is not UTF-8"}
	case strings.HasPrefix(line, "["):
		unsafe := func(r rune) bool { return r < ' ' || r == 0x7f || strings.ContainsRune(`"'\`, r) }
		if !strings.HasSuffix(line, "]") || strings.ContainsFunc(line, unsafe) {
			return &SyntaxError{p.number, "is not a valid section header: write [Name] alone on its line"}
		}
		p.section = line[1 : len(line)-1]
		p.text = append(p.text, Line{Number: p.number, Header: true, Section: p.section})
	case line != "":
		parsed := Line{Number: p.number, Section: p.section}
		if key, value, ok := strings.Cut(line, "="); ok {
			parsed.Key, parsed.Value = strings.Trim(key, blanks), strings.Trim(value, blanks)
		}
		p.text = append(p.text, parsed)
	}
	return nil
}

// quotedWords splits the value of Alias= or WantedBy=: quotes group, and
// backslashes stay. An open quote loses its word, and closed is false.
func quotedWords(value string) (words []string, closed bool) {
	var (
		word   []byte
		inWord bool
		quote  byte
	)
	for _, c := range []byte(value + " ") {
		switch {
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			word = append(word, c)
		case c == '"' || c == '\'':
			quote, inWord = c, true
		case strings.IndexByte(blanks, c) < 0:
			word, inWord = append(word, c), true
		case inWord:
			words = append(words, string(word))
			word, inWord = word[:0], false
		}
	}
	return words, quote == 0
}

// escapedWords splits the value of Also=: quotes stay, and a backslash escapes.
func escapedWords(value string) []string {
	var (
		words   []string
		word    []byte
		escaped bool
	)
	for _, c := range []byte(value) {
		switch {
		case !escaped && c == '\\':
			escaped = true
		case escaped || strings.IndexByte(blanks, c) < 0:
			word, escaped = append(word, c), false
		case len(word) > 0:
			words, word = append(words, string(word)), word[:0]
		}
	}
	if len(word) > 0 {
		words = append(words, string(word))
	}
	return words
}
