package units

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestParseInstall(t *testing.T) {
	for _, c := range []struct{ name, text, want, fault string }{
		{"other sections", "A=0\n[Unit]\nB=1\n[Install]\nC=2\n[install]\nD=3\n[Install]\nE=4", "[{C 2} {E 4}]", ""},
		{"blanks", " [Install] \n\tA = x y \nno assignment\nB=\n", "[{A x y} {B }]", ""},
		{"BOM and CRLF", "\uFEFF[Install]\r\nA=x\\\r\ny\r\n", "[{A x y}]", ""},
		{"CR and NUL", "[Install]\rA=x\x00B=y", "[{A x} {B y}]", ""},
		{"comment inside a continuation", "[Install]\nA=x\\\n # c\n;d\ny", "[{A x y}]", ""},
		{"a comment does not continue", "[Install]\n#c\\\nA=x # y", "[{A x # y}]", ""},
		{"a blank line ends a continuation", "[Install]\nA=x\\\n\nB=y\\", "[{A x} {B y}]", ""},
		{"escaped backslash", "[Install]\nA=x\\\\\nB=y", `[{A x\\} {B y}]`, ""},
		{"a continuation swallows a header", "[Service]\nExecStart=x \\\n[Install]\nA=x", "[]", ""},
		{"long line", "[Service]\nA=" + strings.Repeat("x", 500_000) + "\n[Install]\nB=y", "[{B y}]", ""},
		{"too long", "[Install]\nA=x\nB=" + strings.Repeat("x", maxLine), "[{A x}]", "line 3 is longer"},
		{"bad header", "[Install] # c\nA=x", "[]", "line 1 is not a valid section header"},
		{"not UTF-8", "# \xff\n[Install]\nA=\xff", "[]", "line 3 is not UTF-8"},
	} {
		text, err := Parse(c.text)
		var got []struct{ key, value string }
		for _, line := range text {
			if line.Section == "Install" && line.Key != "" {
				got = append(got, struct{ key, value string }{line.Key, line.Value})
			}
		}
		if fmt.Sprint(got) != c.want || (err != nil) != (c.fault != "") || !strings.Contains(fmt.Sprint(err), c.fault) {
			t.Errorf("%s: got %v, %v; want %s, %q", c.name, got, err, c.want, c.fault)
		}
	}
}

func TestLineNumbers(t *testing.T) {
	got, _ := Parse("stray\r\n\r\n[A]\n#c\nB=x\\\n#c\ny\nC=z")
	if want := (Text{{Number: 1}, {3, true, "A", "", ""}, {5, false, "A", "B", "x y"}, {8, false, "A", "C", "z"}}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestNamesOfPaths(t *testing.T) {
	escape := testkit.NeedProgram(t, "systemd-escape")
	for _, where := range []string{"/", "/var/my-data", "/.a/.b c/é", `/a\b:c_d"e`} {
		want := strings.TrimSpace(testkit.Run(t, escape, "--path", "--suffix=mount", where).Want(t, 0).Stdout)
		if got := NameFor(where, ".mount"); got != want || PathOf(got) != where {
			t.Errorf("%s: got %s, which stands for %s; want %s", where, got, PathOf(got), want)
		}
	}
}

func TestWords(t *testing.T) {
	if got, closed := quotedWords(`a "b c"d 'e"' f\x2d "open`); closed || !slices.Equal(got, []string{"a", "b cd", `e"`, `f\x2d`}) {
		t.Errorf("quotedWords gave %q, %v", got, closed)
	}
	if got := escapedWords(` "a"  b\\x2d c\ d`); !slices.Equal(got, []string{`"a"`, `b\x2d`, "c d"}) {
		t.Errorf("escapedWords gave %q", got)
	}
}
