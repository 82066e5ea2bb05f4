// Package bind fills structs from a document by their json tags. Unlike
// encoding/json it goes on after a fault, and reports each with its line.
package bind

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
)

// Check is called with a pointer to each struct that was filled, children first.
type Check func(value any, at document.Cursor)

// Into fills the struct that target points to. A field of type *document.Node
// takes any value, unread. check may be nil.
func Into(target any, at document.Cursor, check Check) {
	fill(reflect.ValueOf(target).Elem(), at, check)
}

var rawType = reflect.TypeFor[*document.Node]()

// fill reports whether it set the value.
func fill(to reflect.Value, at document.Cursor, check Check) bool {
	if at.Is(document.Null) {
		return false
	}
	isScalar := at.Is(document.Plain) || at.Is(document.Quoted)
	switch to.Kind() {
	case reflect.Pointer:
		if to.Type() == rawType {
			to.Set(reflect.ValueOf(at.Node))
		} else if value := reflect.New(to.Type().Elem()); fill(value.Elem(), at, check) {
			to.Set(value)
		}
		return !to.IsNil()
	case reflect.String:
		to.SetString(at.Text)
		return isScalar || mismatch(at, "text", "put it in quotes, or in a | block")
	case reflect.Bool:
		value, ok := at.Bool()
		to.SetBool(value)
		return ok || mismatch(at, "true or false", "write one of the two")
	case reflect.Int:
		value, ok := at.Int()
		to.SetInt(int64(value))
		return ok || mismatch(at, "a whole number", "write one such as 1000, or 0644 for a mode")
	case reflect.Slice:
		return fillList(to, at, check, isScalar)
	case reflect.Map:
		return fillMap(to, at)
	default:
		return fillStruct(to, at, check)
	}
}

func fillList(to reflect.Value, at document.Cursor, check Check, isScalar bool) bool {
	if isScalar && at.Text != "" && to.Type().Elem().Kind() == reflect.String {
		at.Warnf("this should be a list, and is read as one item; start the item with \"- \"")
		to.Set(reflect.MakeSlice(to.Type(), 1, 1))
		return fill(to.Index(0), at, check)
	}
	if !at.Is(document.List) {
		return mismatch(at, "a list", "start each item with \"- \"")
	}
	if len(at.Children) > 0 {
		to.Set(reflect.MakeSlice(to.Type(), len(at.Children), len(at.Children)))
	}
	for i, item := range at.Items() {
		if to.Type().Elem().Kind() == reflect.Struct && item.Empty() {
			item.Warnf("the item is empty; remove it")
			continue
		}
		fill(to.Index(i), item, check)
	}
	return true
}

// fillMap fills a map[string]string.
func fillMap(to reflect.Value, at document.Cursor) bool {
	if !at.Is(document.Map) {
		return mismatch(at, "a map", "write \"key: value\" lines, without \"- \"")
	}
	values := make(map[string]string, len(at.Children))
	for _, child := range at.Children {
		var text string
		fill(reflect.ValueOf(&text).Elem(), at.Field(child), nil)
		values[child.Key] = text
	}
	to.Set(reflect.ValueOf(values))
	return true
}

func fillStruct(to reflect.Value, at document.Cursor, check Check) bool {
	fields := fieldsOf(to.Type())
	if !at.Is(document.Map) {
		return mismatch(at, "a map", "indent its keys below it, without \"- \"; they are "+strings.Join(fields.names, ", "))
	}
	for _, child := range at.Children {
		here := at.Field(child)
		i := slices.IndexFunc(fields.names, func(name string) bool { return strings.EqualFold(name, child.Key) })
		if i < 0 {
			stray(here, at.Node, fields.names)
			continue
		}
		if first := at.Get(child.Key); first != child {
			here.Errorf("the key is also on line %d, as %q, so one value would be lost; join the two", first.Line, first.Key)
			continue
		}
		if name := fields.names[i]; name != child.Key {
			here.Warnf("the key is read as %q; did you mean to spell it so?", name)
		}
		fill(to.FieldByIndex(fields.indexes[i]), here, check)
	}
	if check != nil {
		check(to.Addr().Interface(), at)
	}
	return true
}

// mismatch reports a value of the wrong type, and returns false. An empty one counts as absent.
func mismatch(at document.Cursor, want, cure string) bool {
	if at.Text == "" && len(at.Children) == 0 {
		return false
	}
	if found := document.Variable(at.Text); found != "" && !strings.Contains(at.Text, "\n") {
		at.Errorf("%s is an unexpanded placeholder; %s", found, document.ExpandFirst)
		return false
	}
	got := "text"
	switch at.Kind {
	case document.List:
		got = "a list"
	case document.Map:
		got = "a map"
	case document.Plain:
		got = at.Text
	}
	at.Errorf("this must be %s, not %s; %s", want, got, cure)
	return false
}

// fields lists a struct's keys, those of embedded structs included.
type fields struct {
	names   []string
	indexes [][]int
}

var fieldCache sync.Map

func fieldsOf(t reflect.Type) *fields {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(*fields)
	}
	found := &fields{}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			found.names = append(found.names, name)
			found.indexes = append(found.indexes, field.Index)
		}
	}
	fieldCache.Store(t, found)
	return found
}
