package merge

import (
	"iter"

	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

// mark tells who set something last, and in which step of the fold. Step 0 is never.
type mark struct {
	spec.Origin
	step int
}

type entry[T any] struct {
	mark
	key   string
	value T
}

// table is a map that keeps the order of first insertion.
type table[T any] struct {
	byKey map[string]*entry[T]
	// order also has stale entries, which byKey no longer points to.
	order []*entry[T]
}

func (t *table[T]) get(key string) *entry[T] { return t.byKey[key] }

func (t *table[T]) remove(key string) { delete(t.byKey, key) }

// entry returns the key's entry, which is new unless found.
func (t *table[T]) entry(key string) (e *entry[T], found bool) {
	if e = t.byKey[key]; e != nil {
		return e, true
	}
	if t.byKey == nil {
		t.byKey = map[string]*entry[T]{}
	}
	e = &entry[T]{key: key}
	t.byKey[key] = e
	t.order = append(t.order, e)
	return e, false
}

func (t *table[T]) moveToEnd(key string) *entry[T] {
	moved := new(*t.byKey[key])
	t.byKey[key] = moved
	t.order = append(t.order, moved)
	return moved
}

func (t *table[T]) all() iter.Seq[*entry[T]] {
	return func(yield func(*entry[T]) bool) {
		for _, e := range t.order {
			if t.byKey[e.key] == e && !yield(e) {
				return
			}
		}
	}
}
