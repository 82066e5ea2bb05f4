package source

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"unicode/utf8"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// maxExportBytes is far above the limit of a config's file, since the MCO never
// removes a rendered config, and an old cluster lists hundreds.
const maxExportBytes = 1 << 30

var (
	errNoList = errors.New("these items have no `kind: List`, which oc prints after the last one, so the file was cut short or edited; save it again")

	itemsKey = regexp.MustCompile(`^["']?items["']? *:`)
	listKind = regexp.MustCompile(`^["']?kind["']? *:\s+["']?\w*List\b`)
)

// ReadExport passes on each object of what `oc get` printed as YAML or JSON, from
// a file or "-". It parses the items of a list one by one, so that only those
// which take keeps cost memory. It reports whether all could be read.
func ReadExport(name string, stdin io.Reader, problems *problem.List, take func(Document)) bool {
	text, err := readExport(name, stdin)
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("cannot read it: %w; check the path and its permissions", pathError.Err)
	}
	if err != nil {
		problems.Errorf(problem.Place{File: name}, "%v", err)
		return false
	}
	ok, line, counted := true, 0, 0
	lineAt := func(offset int) int {
		line, counted = line+bytes.Count(text[counted:offset], []byte("\n")), offset
		return line
	}
	piece := func(start, end int) {
		if !ok {
			return
		}
		var found problem.List
		documents := document.Parse(name, text[start:end], &found)
		for _, p := range found.All() {
			if p.Severity == problem.Error {
				p.Line, ok = p.Line+lineAt(start), false
				problems.Add(p)
			}
		}
		for _, at := range documents {
			at.Shift(lineAt(start))
			for _, doc := range split(nil, document.Root(name, at.Node, &found), "") {
				take(doc)
			}
		}
	}
	var offset int
	if start := bytes.TrimSpace(text); len(start) > 0 && start[0] == '{' {
		offset, err = cutJSON(text, piece)
	} else if offset, err = checkLists(text); err == nil {
		cutYAML(text, piece)
	}
	if err != nil {
		problems.Errorf(problem.Place{File: name, Line: bytes.Count(text[:offset], []byte("\n")) + 1}, "%v", err)
		return false
	}
	return ok
}

func readExport(name string, from io.Reader) ([]byte, error) {
	tooLarge := fmt.Errorf("the file is larger than the limit of %d MiB; leave out the rendered-* configs, which are not needed", maxExportBytes>>20)
	var data bytes.Buffer
	if name != "-" {
		opened, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer opened.Close() //nolint:errcheck // only read
		info, err := opened.Stat()
		if err != nil {
			return nil, err
		} else if info.Size() > maxExportBytes {
			return nil, tooLarge
		}
		data.Grow(int(info.Size()) + bytes.MinRead)
		from = opened
	}
	if size, err := data.ReadFrom(io.LimitReader(from, maxExportBytes+1)); err != nil {
		return nil, err
	} else if size > maxExportBytes {
		return nil, tooLarge
	}
	if utf8.Valid(data.Bytes()) { // This saves a copy.
		return bytes.TrimPrefix(data.Bytes(), []byte("\ufeff")), nil
	}
	text, _, err := document.UTF8(data.Bytes())
	if err != nil {
		return nil, errors.New("the file is not UTF-8 text, nor UTF-16 with a byte order mark; save it as UTF-8")
	}
	return text, nil
}

// checkLists finds a top-level items with no List kind before or after it, and returns
// its offset. YAML that is cut short is mostly valid, so nothing else gives it away.
func checkLists(text []byte) (int, error) {
	// open counts the document's items keys, less its List kinds.
	var offset, items, open int
	for line := range bytes.Lines(text) {
		switch {
		case line[0] == ' ':
		case bytes.HasPrefix(line, []byte("---")):
			if open > 0 {
				return items, errNoList
			}
			open = 0
		case itemsKey.Match(line):
			if open > 0 {
				return items, errNoList
			}
			items, open = offset, open+1
		case listKind.Match(line):
			open--
		}
		offset += len(line)
	}
	if open > 0 {
		return items, errNoList
	}
	return 0, nil
}

// cutYAML cuts between documents and around each item of a top-level items.
// That also parts two lists that were appended to one file.
func cutYAML(text []byte, piece func(start, end int)) {
	var (
		start, offset int
		inItems       bool
		// dash is the indent and dash of the current list's items.
		dash []byte
	)
	for line := range bytes.Lines(text) {
		content := bytes.TrimSpace(line)
		indent := len(line) - len(bytes.TrimLeft(line, " "))
		isItem := inItems && (bytes.HasPrefix(content, []byte("- ")) || string(content) == "-")
		cut := false
		switch {
		case len(content) == 0 || content[0] == '#':
		case isItem && (dash == nil || bytes.HasPrefix(line, dash)):
			dash, cut = line[:indent+1], true
		case indent == 0:
			cut = dash != nil || string(content) == "---" || string(content) == "items:"
			inItems, dash = string(content) == "items:", nil
		}
		if cut {
			piece(start, offset)
			start = offset
		}
		offset += len(line)
	}
	piece(start, offset)
}

// cutJSON yields the items of each list, and other objects whole. With an error
// it returns how far it came.
func cutJSON(text []byte, piece func(start, end int)) (int, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	offset := func() int { return int(decoder.InputOffset()) }
	var value json.RawMessage
	for end := len(bytes.TrimRight(text, " \t\r\n")); offset() < end; {
		start, items, hasKind := offset(), 0, false
		_, err := decoder.Token()
		for err == nil && decoder.More() {
			var key json.Token
			if key, err = decoder.Token(); err != nil {
				break
			} else if key != "items" {
				err = decoder.Decode(&value)
				hasKind = hasKind || key == "kind" && bytes.HasSuffix(value, []byte(`List"`))
				continue
			}
			items = offset()
			for _, err = decoder.Token(); err == nil && decoder.More(); {
				if err = decoder.Decode(&value); err == nil {
					piece(offset()-len(value), offset())
				}
			}
			if err == nil {
				_, err = decoder.Token()
			}
		}
		if err == nil {
			_, err = decoder.Token()
		}
		switch {
		case err != nil:
			return offset(), fmt.Errorf("the JSON from here on is damaged or cut short (%w); save it again", err)
		case items == 0:
			piece(start, offset())
		case !hasKind:
			return items, errNoList
		}
	}
	return 0, nil
}
