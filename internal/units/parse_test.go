package units

import (
	"fmt"
	"slices"
	"strings"
	"testing"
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
		got, err := parseInstall(c.text)
		if fmt.Sprint(got) != c.want || (err != nil) != (c.fault != "") || !strings.Contains(fmt.Sprint(err), c.fault) {
			t.Errorf("%s: got %v, %v; want %s, %q", c.name, got, err, c.want, c.fault)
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
