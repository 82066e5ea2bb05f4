package units

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	// maxLine is systemd's limit on a line with its continuations.
	maxLine = 1 << 20
	blanks  = " \t\n\r"
	bom     = "\uFEFF"
)

// setting is one assignment in an [Install] section.
type setting struct{ key, value string }

// parseInstall reads a unit file or drop-in as systemd does. With an error, for
// which systemd refuses the file, it returns the settings before that line.
func parseInstall(text string) ([]setting, error) {
	var (
		p       parser
		pending []byte
		sawBOM  bool
	)
	for number := 1; text != ""; number++ {
		var line string
		line, text = cutLine(text)
		if len(pending)+len(line) >= maxLine {
			return p.settings, fmt.Errorf("line %d is longer than systemd's limit of 1 MiB", number)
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
			return p.settings, fmt.Errorf("line %d %w", number, err)
		}
		pending = pending[:0]
	}
	if err := p.line(string(pending)); err != nil {
		return p.settings, fmt.Errorf("the last line %w", err)
	}
	return p.settings, nil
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
	inInstall bool
	settings  []setting
}

func (p *parser) line(line string) error {
	line = strings.Trim(line, blanks)
	switch {
	case !utf8.ValidString(line):
		return errors.New("is not UTF-8")
	case strings.HasPrefix(line, "["):
		unsafe := func(r rune) bool { return r < ' ' || r == 0x7f || strings.ContainsRune(`"'\`, r) }
		if !strings.HasSuffix(line, "]") || strings.ContainsFunc(line, unsafe) {
			return errors.New("is not a valid section header: write [Name] alone on its line")
		}
		p.inInstall = line == "[Install]"
	case p.inInstall:
		if key, value, ok := strings.Cut(line, "="); ok {
			p.settings = append(p.settings, setting{strings.Trim(key, blanks), strings.Trim(value, blanks)})
		}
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
