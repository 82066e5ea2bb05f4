package source

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// maxExportBytes is far above the limit of a config's file, since the MCO never
// removes a rendered config, and an old cluster lists hundreds.
const maxExportBytes = 1 << 30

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
	if start := bytes.TrimSpace(text); len(start) == 0 || start[0] != '{' {
		cutYAML(text, piece)
	} else if offset, err := cutJSON(text, piece); err != nil {
		problems.Errorf(problem.Place{File: name, Line: lineAt(offset) + 1}, "the JSON from here on is damaged or cut short (%v); save it again", err)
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
		start, isList := offset(), false
		_, err := decoder.Token()
		for err == nil && decoder.More() {
			var key json.Token
			if key, err = decoder.Token(); err != nil {
				break
			} else if key != "items" {
				err = decoder.Decode(&value)
				continue
			}
			isList = true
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
		if err != nil {
			return offset(), err
		}
		if !isList {
			piece(start, offset())
		}
	}
	return 0, nil
}
