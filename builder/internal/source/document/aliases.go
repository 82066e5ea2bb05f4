package document

import (
	"bytes"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// Limits on what the aliases of one file may expand to. The allowance grows with
// the file, so that many small files cannot add up to a bomb.
const (
	maxAliasNodes = 200_000
	maxAliasBytes = 64 << 20

	aliasNodesPerByte = 10
	aliasBytesPerByte = 100
)

// converter has what the aliases of one file may still expand to.
type converter struct{ nodes, bytes int }

func newConverter(text []byte) *converter {
	return &converter{nodes: min(aliasNodesPerByte*len(text), maxAliasNodes), bytes: min(aliasBytesPerByte*len(text), maxAliasBytes)}
}

func (c *converter) expand(node *yaml.Node) *fault {
	c.nodes--
	c.bytes -= len(node.Value)
	if c.nodes < 0 || c.bytes < 0 {
		return &fault{node.Line, fmt.Sprintf("aliases expand past the limit of %d values, %d MiB or %d times the file; write the values out", maxAliasNodes, maxAliasBytes>>20, aliasBytesPerByte)}
	}
	return nil
}

// alias finds what may be one, in UTF-16 too.
var alias = Pattern(`\*\x00?[\w-]`)

// CheckAliases returns the error, and its line, if the aliases in data are past a limit.
// It is for text that kustomize will expand. So it splits documents as kustomize
// does, and unlike Parse it goes on past every other fault.
func CheckAliases(data []byte) (line int, err error) {
	if bytes.IndexByte(data, '&') < 0 || bytes.IndexByte(data, '*') < 0 || !alias().Match(data) {
		return 0, nil
	}
	if Marks(data) > MaxMarks {
		return 0, tooManyMarks()
	}
	c := newConverter(data)
	for text := range bytes.SplitSeq(data, []byte("\n---")) {
		var document yaml.Node
		if yaml.Unmarshal(text, &document) == nil {
			if f := c.follow(&document, -1, false); f != nil {
				return line + f.line, f
			}
		}
		line += 1 + bytes.Count(text, []byte("\n"))
	}
	return 0, nil
}

// follow applies the limits of convert, to keys as to values, and builds nothing.
func (c *converter) follow(node *yaml.Node, depth int, aliased bool) *fault {
	if depth > maxDepth {
		return tooDeep(node.Line)
	}
	if aliased {
		if f := c.expand(node); f != nil {
			return f
		}
	}
	if node.Kind == yaml.AliasNode {
		return c.follow(node.Alias, depth+1, true)
	}
	for _, child := range node.Content {
		if f := c.follow(child, depth+1, aliased); f != nil {
			return f
		}
	}
	return nil
}
