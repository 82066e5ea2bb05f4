package document

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/hostlayer/hostlayer/builder/internal/spelling"
)

// Check is called with a pointer to each struct that was filled, children first.
type Check func(value any, at Cursor)

// Bind fills the struct that target points to, by its json tags. Unlike
// encoding/json it goes on after an error, and reports each with its line.
// A field of type *Node takes any value, unread. check may be nil.
func Bind(target any, at Cursor, check Check) {
	fill(reflect.ValueOf(target).Elem(), at, check)
}

var rawType = reflect.TypeFor[*Node]()

// fill reports whether it set the value.
func fill(to reflect.Value, at Cursor, check Check) bool {
	if at.Is(Null) {
		return false
	}
	isScalar := at.Is(Plain) || at.Is(Quoted)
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

func fillList(to reflect.Value, at Cursor, check Check, isScalar bool) bool {
	if isScalar && at.Text != "" && to.Type().Elem().Kind() == reflect.String {
		at.Warnf("this should be a list, and is read as one item; start the item with \"- \"")
		to.Set(reflect.MakeSlice(to.Type(), 1, 1))
		return fill(to.Index(0), at, check)
	}
	if !at.Is(List) {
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
func fillMap(to reflect.Value, at Cursor) bool {
	if !at.Is(Map) {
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

func fillStruct(to reflect.Value, at Cursor, check Check) bool {
	fields := fieldsOf(to.Type())
	if !at.Is(Map) {
		return mismatch(at, "a map", "indent its keys below it, without \"- \"; they are "+strings.Join(fields.names, ", "))
	}
	for _, child := range at.Children {
		here := at.Field(child)
		i := slices.IndexFunc(fields.names, func(name string) bool { return strings.EqualFold(name, child.Key) })
		if i < 0 {
			unknownKey(here, at.Node, fields.names)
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
func mismatch(at Cursor, want, fix string) bool {
	if at.Text == "" && len(at.Children) == 0 {
		return false
	}
	if found := Variable(at.Text); found != "" && !strings.Contains(at.Text, "\n") {
		at.RefusePlaceholder(found)
		return false
	}
	got := "text"
	switch at.Kind {
	case List:
		got = "a list"
	case Map:
		got = "a map"
	case Plain:
		got = at.Text
	}
	at.Errorf("this must be %s, not %s; %s", want, got, fix)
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

// homes says where each key belongs whose loss would lose or garble content.
var homes = map[string]string{
	"spec":              "at the top of the MachineConfig",
	"labels":            "under metadata",
	"config":            "under spec",
	"kernelArguments":   "under spec",
	"kernelType":        "under spec",
	"extensions":        "under spec",
	"fips":              "under spec",
	"osImageURL":        "under spec",
	"ignition":          "under spec.config",
	"storage":           "under spec.config, level with ignition",
	"systemd":           "under spec.config, level with ignition",
	"passwd":            "under spec.config, level with ignition",
	"files":             "under spec.config.storage",
	"directories":       "under spec.config.storage",
	"links":             "under spec.config.storage",
	"disks":             "under spec.config.storage",
	"filesystems":       "under spec.config.storage",
	"raid":              "under spec.config.storage",
	"luks":              "under spec.config.storage",
	"units":             "under spec.config.systemd",
	"users":             "under spec.config.passwd",
	"groups":            "under spec.config.passwd, or in a user",
	"merge":             "under spec.config.ignition.config",
	"replace":           "under spec.config.ignition.config",
	"shouldExist":       "under spec.config.kernelArguments, or in a user or group",
	"shouldNotExist":    "under spec.config.kernelArguments",
	"contents":          "in a file, unit or drop-in, level with its path or name",
	"append":            "in a file, level with its path",
	"mode":              "in a file or directory, level with its path",
	"user":              "in a file, directory or link, level with its path",
	"group":             "in a file, directory or link, level with its path",
	"target":            "in a link, level with its path",
	"source":            "under a file's contents",
	"compression":       "under a file's contents",
	"verification":      "under a file's contents",
	"hash":              "under a file's contents.verification",
	"dropins":           "in a unit, level with its name",
	"enabled":           "in a unit, level with its name",
	"mask":              "in a unit, level with its name",
	"sshAuthorizedKeys": "in a user, level with its name",
	"passwordHash":      "in a user or group, level with its name",
}

// harmlessTypos are the keys of homes that have a usable default, so that a
// misspelling draws only a warning.
var harmlessTypos = map[string]bool{"mode": true, "user": true, "group": true, "labels": true, "verification": true}

// butaneKeys hold content in Butane, and mean nothing to Ignition.
var butaneKeys = map[string]bool{
	"inline": true, "local": true, "contents_local": true, "trees": true,
	"ssh_authorized_keys_local": true, "boot_device": true, "with_mount_unit": true,
}

// unknownKey reports a key that its map does not have.
func unknownKey(at Cursor, parent *Node, known []string) {
	meant, hint := Suggest(at.Key, known)
	insteadOfSource := meant == "" && slices.Contains(known, "source") && parent.Get("source").Empty()
	switch {
	case strings.ContainsRune(at.Key, '\u00a0'):
		at.Errorf("the key has a no-break space, which YAML does not take for indentation; type plain spaces instead")
	case at.Empty() && at.Key != "inline":
		at.Warnf("unknown key, with no value; %s", hint)
	case butaneKeys[at.Key]:
		at.Errorf("%q is Butane's, and its content would be lost; make this a Butane file, or write Ignition's form, such as source: data:;base64,...", at.Key)
	case homes[at.Key] != "":
		at.Errorf("%q is at the wrong depth, and would be lost; it belongs %s", at.Key, homes[at.Key])
	case homes[meant] != "" && !harmlessTypos[meant], insteadOfSource, at.Find(holdsContent) != nil:
		at.Errorf("unknown key, whose content would be lost; %s", hint)
	default:
		at.Warnf("unknown key, ignored; %s", hint)
	}
}

// Suggest returns the known key that an unknown one is likely meant as, or "", and advice.
func Suggest(key string, known []string) (meant, hint string) {
	if meant = spelling.Nearest(key, known); meant != "" {
		return meant, "did you mean \"" + meant + "\"?"
	}
	return "", "remove it, or use one of " + strings.Join(known, ", ")
}

func holdsContent(n *Node) bool {
	return homes[n.Key] != "" && !harmlessTypos[n.Key] && !n.Empty() || strings.HasPrefix(n.Text, "data:")
}
