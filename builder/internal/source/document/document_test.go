package document_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

func TestLines(t *testing.T) {
	for _, text := range []string{"# comment\na:\n  - 1\n  - b: x\n", "{\n\"a\":\n[1,\n{\"b\": \"x\"}]}"} {
		at := document.Parse("f", []byte(text), &problem.List{})[0].At("a").Index(1).At("b")
		if want := (problem.Place{File: "f", Line: 4, Field: "a[1].b"}); at.Place != want || at.Value() != "x" {
			t.Errorf("%q: got %+v", text, at.Place)
		}
		if absent := at.At("c"); absent.Node != nil || absent.Place.Line != 4 {
			t.Errorf("%q: got %+v for an absent key", text, absent)
		}
	}
}

// FuzzParse checks that whatever was read, as YAML or JSON, reads again as JSON.
func FuzzParse(f *testing.F) {
	f.Add("a: &a {b: [1, 0644, null]}\nc: {<<: *a, d: !!binary aGk=}\n---\n- |\n  x\n")
	f.Add(`{"a": [1.5, true, "\ud83d\ude00"]} {"b": {}}`)
	f.Add("\xff\xfea\x00:\x00 \x00b\x00")
	f.Fuzz(func(t *testing.T, text string) {
		for _, at := range document.Parse("f", []byte(text), &problem.List{}) {
			data, err := json.Marshal([]*document.Node{at.Node})
			if err != nil {
				t.Fatal(err)
			}
			var problems problem.List
			if len(document.Parse("f", data, &problems)) != 1 && !strings.Contains(problems.All()[0].Message, "limit") {
				t.Errorf("%s: %v", data, problems.All())
			}
		}
	})
}
