package textdiff_test

import (
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/textdiff"
)

func file(text string, public bool) textdiff.File {
	return textdiff.File{Label: "f", Size: int64(len(text)), Public: public, Read: func() ([]byte, error) { return []byte(text), nil }}
}

func TestFiles(t *testing.T) {
	const head = "--- f\n+++ f\n"
	plain := file("a\n", true)
	for name, c := range map[string]struct {
		before, after textdiff.File
		want          textdiff.Diff
	}{
		"equal":          {plain, plain, textdiff.Diff{}},
		"edit":           {plain, file("\tü\n", true), textdiff.Diff{Unified: head + "@@ -1 +1 @@\n-a\n+\tü\n"}},
		"added":          {textdiff.File{Label: "f"}, plain, textdiff.Diff{Unified: head + "@@ -0,0 +1 @@\n+a\n"}},
		"controls":       {plain, file("\x1b[2J\r\xff\u202e\n", true), textdiff.Diff{Unified: head + "@@ -1 +1 @@\n-a\n" + `+\x1b[2J\r\xff\u202e` + "\n"}},
		"private before": {file("key\n", false), plain, textdiff.Diff{Withheld: "not world-readable"}},
		"private after":  {plain, file("key\n", false), textdiff.Diff{Withheld: "not world-readable"}},
		"binary":         {plain, file("a\x00", true), textdiff.Diff{Withheld: "binary"}},
		"huge":           {file(strings.Repeat("a", textdiff.MaxSize+1), true), plain, textdiff.Diff{Withheld: "too large"}},
	} {
		if got, err := textdiff.Files(c.before, c.after); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestLineStaysOneLine(t *testing.T) {
	if got := textdiff.Line("a b\nc"); got != `a b\nc` {
		t.Errorf("got %q", got)
	}
}
