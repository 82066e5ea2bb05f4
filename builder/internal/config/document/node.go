// Package document reads YAML and JSON into one kind of tree that keeps line numbers.
package document

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// Kind is the shape of a Node.
type Kind uint8

// Plain is a scalar without quotes, which may be meant as a number or a boolean.
const (
	Null Kind = iota
	Plain
	Quoted
	List
	Map
)

// Node is a value, with aliases and merge keys expanded. A nil Node reads as Null.
type Node struct {
	Kind Kind
	// Key is set on the children of a Map, and Line is then the key's line.
	Key      string
	Line     int
	Text     string
	Children []*Node
}

// Is reports whether the node has that kind.
func (n *Node) Is(kind Kind) bool {
	if n == nil {
		return kind == Null
	}
	return n.Kind == kind
}

// Get follows keys through maps, or returns nil. Like Ignition, it ignores their case.
func (n *Node) Get(keys ...string) *Node {
	for _, key := range keys {
		if !n.Is(Map) {
			return nil
		}
		i := slices.IndexFunc(n.Children, func(child *Node) bool { return strings.EqualFold(child.Key, key) })
		if i < 0 {
			return nil
		}
		n = n.Children[i]
	}
	return n
}

// Remove takes a key out of a map, and returns its value or nil.
func (n *Node) Remove(key string) *Node {
	found := n.Get(key)
	if found != nil {
		n.Children = slices.DeleteFunc(n.Children, func(child *Node) bool { return child == found })
	}
	return found
}

// Set puts a value into a map, in place of any earlier one.
func (n *Node) Set(key string, value *Node) {
	n.Remove(key)
	value.Key = key
	n.Children = append(n.Children, value)
}

// Value returns a scalar's text, and "" for anything else.
func (n *Node) Value() string {
	if n == nil {
		return ""
	}
	return n.Text
}

// Bool reads the booleans of YAML 1.1, as Kubernetes does.
func (n *Node) Bool() (value, ok bool) {
	switch strings.ToLower(strings.TrimSpace(n.Value())) {
	case "true", "yes", "on", "y":
		return true, true
	case "false", "no", "off", "n":
		return false, true
	}
	return false, false
}

// Int reads an integer of 32 bits, signed or not. 0644 and 0o644 are octal, quoted or not.
func (n *Node) Int() (int, bool) {
	text := strings.TrimSpace(n.Value())
	if whole, fraction, found := strings.Cut(text, "."); found && strings.Trim(fraction, "0") == "" {
		text = whole
	}
	value, err := strconv.ParseInt(text, 0, 33)
	return int(value), err == nil
}

// Empty reports whether there is no text anywhere in the node.
func (n *Node) Empty() bool {
	return n.Find(func(n *Node) bool { return n.Text != "" }) == nil
}

// Find returns the first node that matches, parents first, or nil.
func (n *Node) Find(match func(*Node) bool) *Node {
	if n == nil || match(n) {
		return n
	}
	for _, child := range n.Children {
		if found := child.Find(match); found != nil {
			return found
		}
	}
	return nil
}

// MoveTo gives all of a tree one line: that of the place which includes it.
func (n *Node) MoveTo(line int) {
	n.Line = line
	for _, child := range n.Children {
		child.MoveTo(line)
	}
}

// MarshalJSON types plain scalars as YAML 1.2 does.
func (n *Node) MarshalJSON() ([]byte, error) {
	switch n.Kind {
	case Null:
		return []byte("null"), nil
	case List:
		return json.Marshal(append([]*Node{}, n.Children...))
	case Map:
		fields := make(map[string]*Node, len(n.Children))
		for _, child := range n.Children {
			fields[child.Key] = child
		}
		return json.Marshal(fields)
	case Plain:
		if value, ok := n.Int(); ok {
			return json.Marshal(value)
		}
		if lower := strings.ToLower(n.Text); lower == "true" || lower == "false" {
			return []byte(lower), nil
		}
	}
	return json.Marshal(n.Text)
}

func (n *Node) equal(other *Node) bool {
	return n.Key == other.Key && n.Text == other.Text && slices.EqualFunc(n.Children, other.Children, (*Node).equal)
}
