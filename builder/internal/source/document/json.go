package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// jsonParser exists because the YAML parser refuses some JSON: surrogate
// pairs, and several values in a row.
type jsonParser struct {
	decoder *json.Decoder
	text    []byte
	// line is the line at offset.
	line, offset int
}

func parseJSON(text []byte) ([]*Node, *fault) {
	p := jsonParser{decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
	p.decoder.UseNumber()
	var nodes []*Node
	for end := len(bytes.TrimRight(text, " \t\r\n")); p.offset < end; {
		node, err := p.value(0)
		if f, ok := errors.AsType[*fault](err); ok {
			return nil, f
		} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, &fault{p.line, "the JSON ends too early; check that the file is complete"}
		} else if err != nil {
			return nil, &fault{p.line, fmt.Sprintf("not valid JSON: %v; check the quotes, commas and brackets here", err)}
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func (p *jsonParser) token() (json.Token, error) {
	token, err := p.decoder.Token()
	offset := int(p.decoder.InputOffset())
	p.line += bytes.Count(p.text[p.offset:offset], []byte("\n"))
	p.offset = offset
	return token, err
}

func (p *jsonParser) value(depth int) (*Node, error) {
	if depth > maxDepth {
		return nil, tooDeep(p.line)
	}
	token, err := p.token()
	if err != nil {
		return nil, err
	}
	node := &Node{Line: p.line}
	switch token := token.(type) {
	case string:
		node.Kind, node.Text = Quoted, token
	case json.Number, bool:
		node.Kind, node.Text = Plain, fmt.Sprint(token)
	case json.Delim:
		node.Kind = List
		if token == '{' {
			node.Kind = Map
		}
		err = p.children(node, depth)
	}
	return node, err
}

func (p *jsonParser) children(node *Node, depth int) error {
	for p.decoder.More() {
		var key json.Token
		var err error
		if node.Kind == Map {
			if key, err = p.token(); err != nil {
				return err
			}
		}
		line := p.line
		child, err := p.value(depth + 1)
		if err != nil {
			return err
		}
		if name, ok := key.(string); ok {
			child.Key, child.Line = name, line
		}
		node.Children = append(node.Children, child)
	}
	_, err := p.token()
	return err
}
