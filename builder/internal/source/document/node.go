// Package document reads YAML and JSON into one kind of tree that keeps line numbers.
package document

import (
	"cmp"
	"encoding/json"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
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
	// TextLine is the line on which Text starts, if each of its lines is one of the file. Otherwise it is 0.
	TextLine int32
	// Key is set on the children of a Map, and Line is then the key's line.
	Key      string
	Line     int
	Text     string
	Children []*Node
	// Origin is set where the node is not what the user wrote at its place in the tree.
	Origin *Origin
}

// Origin leads from a node that Butane's translation or kustomize has made to
// what the user wrote. It holds for the node's children too.
type Origin struct {
	// File is the one that Line counts in. If empty, that is the parent's.
	File string
	// Field takes the place of the node's path in messages, if Renamed is true.
	Field   string
	Renamed bool
	// Embedded marks a data URL whose contents, not its own text, start at TextLine.
	Embedded bool
	// ForInstaller marks a file that is written with the disks, and not to the image.
	ForInstaller bool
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
	n.Line, n.TextLine = line, 0
	for _, child := range n.Children {
		child.MoveTo(line)
	}
}

// Shift moves all of a tree down by some lines: those above it in the file that includes it.
func (n *Node) Shift(lines int) {
	n.Line += lines
	if n.TextLine > 0 {
		n.TextLine += int32(lines)
	}
	for _, child := range n.Children {
		child.Shift(lines)
	}
}

// Clone copies a tree.
func (n *Node) Clone() *Node {
	clone := *n
	clone.Children = slices.Clone(n.Children)
	for i, child := range n.Children {
		clone.Children[i] = child.Clone()
	}
	return &clone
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

// Equal reports whether two trees are written alike.
func (n *Node) Equal(other *Node) bool {
	return n.Key == other.Key && n.Text == other.Text && slices.EqualFunc(n.Children, other.Children, (*Node).Equal)
}

// Cursor is a spot in a document, and reports problems there. Node is nil
// where the document has nothing; the line is then that of the nearest parent.
type Cursor struct {
	*Node
	Place    problem.Place
	Problems *problem.List
}

// At moves down through maps.
func (c Cursor) At(keys ...string) Cursor {
	for _, key := range keys {
		c = c.field(key, c.Get(key))
	}
	return c
}

// Index moves to an item of a list.
func (c Cursor) Index(i int) Cursor {
	var item *Node
	if c.Is(List) && i < len(c.Children) {
		item = c.Children[i]
	}
	return c.move("["+strconv.Itoa(i)+"]", item)
}

// Items yields the items of a list, and nothing for any other node.
func (c Cursor) Items() iter.Seq2[int, Cursor] {
	return func(yield func(int, Cursor) bool) {
		for i := 0; c.Is(List) && i < len(c.Children); i++ {
			if !yield(i, c.Index(i)) {
				return
			}
		}
	}
}

// Field moves to one of a map's children.
func (c Cursor) Field(child *Node) Cursor { return c.field(child.Key, child) }

func (c Cursor) field(key string, child *Node) Cursor {
	if c.Place.Field != "" {
		c.Place.Field += "." + key
		key = ""
	}
	return c.move(key, child)
}

func (c Cursor) move(step string, to *Node) Cursor {
	c.Node = to
	c.Place.Field += step
	if to == nil {
		return c
	}
	if to.Line > 0 {
		c.Place.Line = to.Line
	}
	if origin := to.Origin; origin != nil {
		c.Place.File = cmp.Or(origin.File, c.Place.File)
		if origin.Renamed {
			c.Place.Field = origin.Field
		}
	}
	return c
}

// Root returns the cursor at the top of a document.
func Root(file string, node *Node, problems *problem.List) Cursor {
	return Cursor{Place: problem.Place{File: file}, Problems: problems}.move("", node)
}

// Within moves to the line of the text that has the byte at offset, if the file shows its lines.
func (c Cursor) Within(offset int) Cursor {
	if c.TextLine > 0 && offset >= 0 {
		c.Place.Line = int(c.TextLine) + strings.Count(c.Text[:offset], "\n")
	}
	return c
}

// Start tells where the user wrote the text that is here.
func (c Cursor) Start() spec.TextStart {
	if c.Node == nil || c.TextLine == 0 {
		return spec.TextStart{}
	}
	return spec.TextStart{File: c.Place.File, Line: int(c.TextLine)}
}

// Errorf reports an error here.
func (c Cursor) Errorf(format string, args ...any) { c.Problems.Errorf(c.Place, format, args...) }

// Warnf reports a warning here.
func (c Cursor) Warnf(format string, args ...any) { c.Problems.Warnf(c.Place, format, args...) }

// Notef reports a notice here.
func (c Cursor) Notef(format string, args ...any) { c.Problems.Notef(c.Place, format, args...) }
