package document

import (
	"iter"
	"strconv"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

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
	if to != nil && to.Line > 0 {
		c.Place.Line = to.Line
	}
	return c
}

// Errorf reports an error here.
func (c Cursor) Errorf(format string, args ...any) { c.Problems.Errorf(c.Place, format, args...) }

// Warnf reports a warning here.
func (c Cursor) Warnf(format string, args ...any) { c.Problems.Warnf(c.Place, format, args...) }

// Notef reports a notice here.
func (c Cursor) Notef(format string, args ...any) { c.Problems.Notef(c.Place, format, args...) }
