package document

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

var (
	yamlError     = Pattern(`^yaml: (?:line (\d+): )?`)
	unknownAnchor = Pattern(`^unknown anchor '(.*)' referenced`)
	// markerAsValue finds a placeholder that no YAML value may start with.
	markerAsValue = Pattern(`(?:^|[\s,\[{])(%%?\w[\w.-]{0,60}%%?|%\{\w{1,60}\}|%\(\w{1,60}\)s|@@?\w[\w.-]{0,60}@@?)`)
	templateTag   = Pattern(`\{\{|\{%[ +-]|\{# `)
)

func isYAMLFile(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	return extension == ".yaml" || extension == ".yml"
}

func parseYAML(text []byte) (nodes []*Node, faults []*fault) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	c := newConverter(text)
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nodes, faults
		} else if err != nil {
			return nodes, append(faults, syntaxFault(text, err))
		}
		for _, root := range document.Content {
			if node, f := c.convert(root, 0, false); f != nil {
				faults = append(faults, f)
			} else {
				nodes = append(nodes, node)
			}
		}
	}
}

// FromYAML converts a value that another program has parsed, and whose aliases it has expanded.
func FromYAML(from *yaml.Node) (*Node, error) {
	node, f := new(converter).convert(from, 0, false)
	if f != nil {
		return nil, f
	}
	return node, nil
}

func syntaxFault(text []byte, err error) *fault {
	line, message := 0, err.Error()
	if match := yamlError().FindStringSubmatch(message); match != nil {
		line, _ = strconv.Atoi(match[1]) // No number gives 0.
		message = message[len(match[0]):]
	}
	if strings.Contains(message, "exceeded max depth") {
		return tooDeep(line)
	}
	if line == 0 {
		if f := unplacedFault(text, message); f != nil {
			return f
		}
		line = 1 // The parser counts from 0, and leaves that number out.
	}
	f := &fault{line, fmt.Sprintf("not valid YAML: %s; check the indentation (spaces only) and the quotes near this line", message)}
	if template := templateFault(text, line); template != nil {
		template.message = fmt.Sprintf("%s (as YAML it fails near line %d: %s)", template.message, line, message)
		return template
	}
	number := 0
	for row := range bytes.Lines(text) {
		number++
		if found := markerAsValue().FindSubmatch(row); found != nil && number >= line-2 && number <= line+1 {
			return &fault{number, Unexpanded(string(found[1]))}
		}
		for _, mistake := range mistakes {
			// The parser may name the line before or after the cause.
			if number >= line-2 && number <= line+1 && mistake.pattern().Match(row) {
				return &fault{number, "not valid YAML: " + mistake.message}
			}
		}
	}
	return f
}

// unplacedFault finds the line of the faults for which the parser gives none.
func unplacedFault(text []byte, message string) *fault {
	offset, fix := -1, ""
	if match := unknownAnchor().FindStringSubmatch(message); match != nil {
		offset, fix = bytes.Index(text, []byte("*"+match[1])), "define the anchor first, or quote a value that starts with *"
	} else if strings.Contains(message, "control characters") {
		offset = bytes.IndexFunc(text, func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\r\n\u0085", r) })
		fix = "remove it, or put such contents in base64"
	}
	if offset < 0 {
		return nil
	}
	return &fault{1 + bytes.Count(text[:offset], []byte("\n")), "not valid YAML: " + message + "; " + fix}
}

// mistakes are what copying from a page or an editor does, in words that the parser lacks.
var mistakes = []struct {
	pattern func() *regexp.Regexp
	message string
}{
	{Pattern("^```"), "the line is a Markdown fence; remove it"},
	{Pattern(`^ *\t`), "the line is indented with a tab; use spaces"},
	{Pattern(`(^ *|[:-])\x{a0}`), "the line has a no-break space; type a plain space instead"},
	{Pattern(`^\s*(//|/\*)`), "neither it nor JSON has such comments; remove the line"},
}

// templateFault blames the first template tag from a line on, or else the first of all.
func templateFault(text []byte, from int) *fault {
	number := 0
	for line := range bytes.Lines(text) {
		if number++; number >= from && templateTag().Match(line) {
			return &fault{number, "the file is an unexpanded template; " + ExpandFirst}
		}
	}
	if from > 0 {
		return templateFault(text, 0)
	}
	return nil
}

func (c *converter) convert(from *yaml.Node, depth int, aliased bool) (*Node, *fault) {
	if depth > maxDepth {
		return nil, tooDeep(from.Line)
	}
	if aliased {
		if f := c.expand(from); f != nil {
			return nil, f
		}
	}
	if strings.HasPrefix(from.Tag, "!") && !strings.HasPrefix(from.Tag, "!!") && from.Tag != "!" {
		return nil, &fault{from.Line, fmt.Sprintf("the tag %s belongs to another tool; run that tool first and pass its output", from.Tag)}
	}
	switch from.Kind {
	case yaml.AliasNode:
		return c.convert(from.Alias, depth+1, true)
	case yaml.MappingNode:
		return c.mapping(from, depth, aliased)
	case yaml.SequenceNode:
		node := &Node{Kind: List, Line: from.Line, Children: make([]*Node, len(from.Content))}
		for i, item := range from.Content {
			var f *fault
			if node.Children[i], f = c.convert(item, depth+1, aliased); f != nil {
				return nil, f
			}
		}
		return node, nil
	}
	return scalar(from)
}

func scalar(from *yaml.Node) (*Node, *fault) {
	node := &Node{Kind: Plain, Line: from.Line, Text: from.Value}
	switch from.Tag {
	case "!!null":
		node.Kind, node.Text = Null, ""
	case "!!str":
		node.Kind = Quoted
		if from.Style&yaml.LiteralStyle != 0 {
			node.TextLine = int32(from.Line) + 1
		}
	case "!!binary":
		data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(from.Value), ""))
		if err != nil {
			return nil, &fault{from.Line, "the !!binary value is not base64; encode it again"}
		}
		node.Kind, node.Text = Quoted, string(data)
	}
	return node, nil
}

func (c *converter) mapping(from *yaml.Node, depth int, aliased bool) (*Node, *fault) {
	node := &Node{Kind: Map, Line: from.Line, Children: make([]*Node, 0, len(from.Content)/2)}
	var inherited []*Node
	for i := 0; i+1 < len(from.Content); i += 2 {
		key := from.Content[i]
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		if aliased || key != from.Content[i] {
			if f := c.expand(key); f != nil {
				return nil, f
			}
		}
		if key.Kind != yaml.ScalarNode {
			// YAML reads {{ x }} as a map whose key is a map.
			return nil, &fault{key.Line, "the file is an unexpanded template, or has a list or map as a key; " + ExpandFirst}
		}
		value, f := c.convert(from.Content[i+1], depth+1, aliased)
		switch {
		case f != nil:
			return nil, f
		case key.Tag != "!!merge":
			value.Key, value.Line = key.Value, key.Line
			node.Children = append(node.Children, value)
		case value.Kind == List:
			inherited = append(inherited, value.Children...)
		default:
			inherited = append(inherited, value)
		}
	}
	return node, inherit(node, inherited)
}

// inherit carries out `<<`: a map's own keys win, then those of earlier parents.
func inherit(node *Node, parents []*Node) *fault {
	if len(parents) == 0 {
		return nil
	}
	has := map[string]bool{}
	for _, child := range node.Children {
		has[child.Key] = true
	}
	for _, parent := range parents {
		if parent.Kind != Map {
			return &fault{parent.Line, "<< takes only maps; point it at the anchor of a map"}
		}
		for _, child := range parent.Children {
			if !has[child.Key] {
				has[child.Key] = true
				node.Children = append(node.Children, child)
			}
		}
	}
	return nil
}
