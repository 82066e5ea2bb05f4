package compat_test

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// unfixed lists the fields of which only the type is promised: prose, and what depends on the machine.
var unfixed = []string{"message", "reasons", "details", "notes", "warnings", "summary", "withheld", "space", "freed"}

// breaks lists how got breaks a program that was written against want. New
// fields and new elements break nothing. Values count too, but for the fields in loose.
func breaks(path string, want, got any, loose []string, exact bool) (found []string) {
	if reflect.TypeOf(want) != reflect.TypeOf(got) {
		return []string{fmt.Sprintf("%s changed its type: it was %#v, and is %#v", path, want, got)}
	}
	switch want := want.(type) {
	case map[string]any:
		for _, field := range slices.Sorted(maps.Keys(want)) {
			if value, ok := got.(map[string]any)[field]; ok {
				found = append(found, breaks(path+"."+field, want[field], value, loose, exact && !slices.Contains(loose, field))...)
			} else {
				found = append(found, path+"."+field+" is gone")
			}
		}
	case []any:
		rest := got.([]any)
		for i, element := range want {
			against := func(other any) []string { return breaks(fmt.Sprintf("%s[%d]", path, i), element, other, loose, exact) }
			switch at := slices.IndexFunc(rest, func(other any) bool { return against(other) == nil }); {
			case len(rest) == 0:
				return []string{fmt.Sprintf("%s[%d] is gone", path, i)}
			case at < 0:
				return against(rest[0])
			case exact:
				rest = rest[at+1:]
			}
		}
	default:
		if exact && want != got {
			return []string{fmt.Sprintf("%s was %#v, and is %#v", path, want, got)}
		}
	}
	return found
}

func TestTheJSONCheckAllowsOnlyAdditions(t *testing.T) {
	const want = `{"state": "Done", "message": "a", "staged": null, "notes": ["a", "b"], "layers": [{"size": 1}, {"size": 2}]}`
	for _, c := range []struct{ old, changed, complaint string }{
		{`"state"`, `"new": 1, "state"`, ""},
		{`{"size": 1}`, `{"size": 0}, {"size": 1, "new": 1}`, ""},
		{`"message": "a"`, `"message": "b"`, ""},
		{`["a", "b"]`, `["c"]`, ""},
		{`"state": "Done",`, ``, ".state is gone"},
		{`"staged": null,`, ``, ".staged is gone"},
		{`"message"`, `"Message"`, ".message is gone"},
		{`"size": 2`, `"bytes": 2`, ".layers[1].size is gone"},
		{`, {"size": 2}`, ``, ".layers[1] is gone"},
		{`{"size": 1}, {"size": 2}`, `{"size": 2}, {"size": 1}`, ".layers[1] is gone"},
		{`"Done"`, `"Ready"`, `.state was "Done"`},
		{`"size": 1`, `"size": "1"`, ".layers[0].size changed its type"},
		{`"message": "a"`, `"message": ["a"]`, ".message changed its type"},
		{`["a", "b"]`, `[{"text": "a"}]`, ".notes[0] changed its type"},
		{`["a", "b"]`, `null`, ".notes changed its type"},
		{`null`, `{}`, ".staged changed its type"},
	} {
		got := strings.Replace(want, c.old, c.changed, 1)
		found := strings.Join(breaks("", rig.Decode[any](t, want), rig.Decode[any](t, got), unfixed, true), "\n")
		if (found == "") != (c.complaint == "") || !strings.Contains(found, c.complaint) {
			t.Errorf("%s: found %q, want %q", got, found, c.complaint)
		}
	}
}
