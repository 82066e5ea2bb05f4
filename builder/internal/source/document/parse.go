package document

import (
	"bytes"
	"fmt"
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
	// maxAliasNodes and maxAliasBytes bound what aliases may expand to.
	maxAliasNodes = 200_000
	maxAliasBytes = 64 << 20

	aliasNodesPerByte = 10
	aliasBytesPerByte = 100
)

// fault is a reason to give up on a document.
type fault struct {
	line    int
	message string
}

func (f *fault) Error() string { return f.message }

func tooDeep(line int) *fault {
	return &fault{line, fmt.Sprintf("values nest deeper than the limit of %d levels; flatten them, and let no alias refer to itself", maxDepth)}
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
	text, valid, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		line := 0
		if err != nil {
			line = 1 + bytes.Count(data[:valid], []byte("\n"))
		}
		return nil, []*fault{{line, "the file is not UTF-8 text, nor UTF-16 with a byte order mark; save it as UTF-8"}}
	}
	if Marks(text) > MaxMarks {
		return nil, []*fault{{0, fmt.Sprintf("the file is past the limit of %d keys and list items; pass only MachineConfigs, with large contents in base64", MaxMarks)}}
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
			case first.equal(child):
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
