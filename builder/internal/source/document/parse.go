package document

import (
	"bytes"
	"fmt"
	"io"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

// Limits on one file. A MachineConfig nests about ten deep.
const (
	maxDepth = 100
	// MaxMarks bounds the memory of parsing; see Marks.
	MaxMarks = 1_000_000
)

// Limits on the input. A cluster refuses a MachineConfig of more than 1.5 MiB.
const (
	MaxFileBytes  = 64 << 20
	MaxInputBytes = 256 << 20
	maxInputMarks = 4 * MaxMarks
)

// The errors of a Budget.
var (
	ErrFileSize  = fmt.Errorf("the file is larger than the limit of %d MiB; split it, or serve large contents over https", MaxFileBytes>>20)
	ErrInputSize = fmt.Errorf("with this file the input is past the limit of %d MiB, or of %d keys and list items; pass only the folders with MachineConfigs", MaxInputBytes>>20, maxInputMarks)
)

// Budget bounds all that one run reads. It is safe for concurrent use.
type Budget struct{ bytes, marks atomic.Int64 }

// Spent reports whether the input is past a limit.
func (b *Budget) Spent() bool {
	return b.bytes.Load() > MaxInputBytes || b.marks.Load() > maxInputMarks
}

// Read reads a file to its end. size is what it is expected to have.
func (b *Budget) Read(from io.Reader, size int64) ([]byte, error) {
	if size > MaxFileBytes {
		return nil, ErrFileSize
	}
	buffer := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	size, err := buffer.ReadFrom(io.LimitReader(from, MaxFileBytes+1))
	switch {
	case err != nil:
		return nil, err
	case size > MaxFileBytes:
		return nil, ErrFileSize
	case b.bytes.Add(size) > MaxInputBytes:
		return nil, ErrInputSize
	}
	return buffer.Bytes(), nil
}

// ReadDocuments is Read for a file that will be parsed.
func (b *Budget) ReadDocuments(from io.Reader, size int64) ([]byte, error) {
	data, err := b.Read(from, size)
	if err == nil && b.marks.Add(int64(min(Marks(data), MaxMarks))) > maxInputMarks {
		return nil, ErrInputSize
	}
	return data, err
}

// UTF8 decodes text by its byte order mark. After an error, valid bytes of it were UTF-8.
func UTF8(data []byte) (text []byte, valid int, err error) {
	return transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
}

// fault is a reason to give up on a document.
type fault struct {
	line    int
	message string
}

func (f *fault) Error() string { return f.message }

func tooDeep(line int) *fault {
	return &fault{line, fmt.Sprintf("values nest deeper than the limit of %d levels; flatten them, and let no alias refer to itself", maxDepth)}
}

func tooManyMarks() *fault {
	return &fault{0, fmt.Sprintf("the file is past the limit of %d keys and list items; pass only MachineConfigs, with large contents in base64", MaxMarks)}
}

// Marks counts the punctuation that can start a value. The YAML parser builds
// a whole tree before any limit can look at it, and this bounds that tree.
func Marks(data []byte) int {
	count := 0
	for _, mark := range []string{",", ":", "[", "{", "?", "---", "- ", "-\t", "-\n", "-\r"} {
		count += bytes.Count(data, []byte(mark))
	}
	return count
}

// Parse returns the documents of a file that are not empty, and reports those it cannot read.
func Parse(file string, data []byte, problems *problem.List) []Cursor {
	root := Cursor{Place: problem.Place{File: file}, Problems: problems}
	nodes, faults := parse(data, root)
	for _, f := range faults {
		problems.Errorf(problem.Place{File: file, Line: f.line}, "%s", f.message)
	}
	var documents []Cursor
	for _, node := range nodes {
		if !node.Is(Null) {
			documents = append(documents, root.move("", node))
			dropRepeatedKeys(node, root)
		}
	}
	return documents
}

func parse(data []byte, root Cursor) ([]*Node, []*fault) {
	text, valid, err := UTF8(data)
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		line := 0
		if err != nil {
			line = 1 + bytes.Count(data[:valid], []byte("\n"))
		}
		return nil, []*fault{{line, "the file is not UTF-8 text, nor UTF-16 with a byte order mark; save it as UTF-8"}}
	}
	if Marks(text) > MaxMarks {
		return nil, []*fault{tooManyMarks()}
	}
	if start := bytes.TrimSpace(text); len(start) == 0 || (start[0] != '{' && start[0] != '[') {
		return parseYAML(text)
	}
	nodes, jsonFault := parseJSON(text)
	if jsonFault == nil {
		return nodes, nil
	}
	// YAML's flow style starts like JSON, and allows comments and trailing commas.
	nodes, faults := parseYAML(text)
	if len(faults) > 0 && templateFault(text, 0) == nil && !isYAMLFile(root.Place.File) {
		return nil, []*fault{jsonFault}
	}
	return nodes, faults
}

// dropRepeatedKeys keeps the first of equal keys, so that later stages see each once.
func dropRepeatedKeys(n *Node, at Cursor) {
	if n.Kind == Map && len(n.Children) > 1 {
		seen := make(map[string]*Node, len(n.Children))
		kept := n.Children[:0]
		for _, child := range n.Children {
			switch first := seen[child.Key]; {
			case first == nil:
				seen[child.Key] = child
				kept = append(kept, child)
			case first.Equal(child):
				at.Field(child).Warnf("the key repeats line %d; remove one", first.Line)
			default:
				at.Field(child).Errorf("the key is also on line %d, so one value would be lost; join the two, or add the missing \"- \" or \"---\" between them", first.Line)
			}
		}
		n.Children = kept
	}
	for _, child := range n.Children {
		dropRepeatedKeys(child, at)
	}
}
