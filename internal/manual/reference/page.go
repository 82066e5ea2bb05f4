// Package reference writes the pages docs/reference-*.md from the code: help
// texts, tables, and the doc comments of types that users read or write. Each page
// belongs to a test, which fails if the page is stale. `make docs` rewrites them.
package reference

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

var update = flag.Bool("update-docs", false, "rewrite the generated pages in docs/")

// Page is a page in the making.
type Page struct {
	t        *testing.T
	text     strings.Builder
	packages map[string]*source
	// linked holds the types that the page refers to, in order. The first described have their section.
	linked    []*declaration
	described int
}

// New starts a page.
func New(t *testing.T, title string) *Page {
	p := &Page{t: t, packages: map[string]*source{}}
	p.Printf("<!-- Generated from the code by `make docs`. Do not edit. -->")
	p.Printf("# %s", title)
	return p
}

// Printf adds a block of Markdown.
func (p *Page) Printf(format string, args ...any) {
	if block := strings.Trim(fmt.Sprintf(format, args...), "\n"); block != "" {
		p.text.WriteString(block + "\n\n")
	}
}

// Table adds a table, whose first row is its head.
func (p *Page) Table(rows [][]string) {
	p.t.Helper()
	if len(rows) < 2 {
		p.t.Fatalf("the table %q is empty", rows)
	}
	inCell := strings.NewReplacer("|", `\|`, "\n", " ")
	for i, row := range rows {
		for _, cell := range row {
			p.text.WriteString("| " + inCell.Replace(cell) + " ")
		}
		p.text.WriteString("|\n")
		if i == 0 {
			p.text.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	p.text.WriteString("\n")
}

// Check compares the page with the file of that name in docs/.
func (p *Page) Check(name string) {
	p.t.Helper()
	Check(p.t, name, strings.TrimSuffix(p.text.String(), "\n"))
}

// Check holds a generated file in docs/ to want.
func Check(t *testing.T, name, want string) {
	t.Helper()
	file := testkit.Checkout(t, "docs/"+name)
	if *update {
		testkit.Must(t, os.WriteFile(file, []byte(want), 0o644))
	} else if got, err := os.ReadFile(file); err != nil || string(got) != want {
		t.Errorf("docs/%s is out of date: run `make docs`", name)
	}
}

// Code sets each word as code, with commas between them.
func Code(words ...string) string {
	if len(words) == 0 {
		return ""
	}
	return "`" + strings.Join(words, "`, `") + "`"
}

// markdown converts a help text or a doc comment. Indented lines become code, but for lists.
func markdown(text string) string {
	escape := strings.NewReplacer("*", `\*`, "<", `\<`)
	paragraphs := strings.Split(strings.Trim(text, "\n"), "\n\n")
	for i, paragraph := range paragraphs {
		switch {
		case strings.HasPrefix(paragraph, "# "):
			paragraphs[i] = "#" + paragraph
		case strings.HasPrefix(paragraph, "\t"), strings.HasPrefix(paragraph, "  ") && !strings.HasPrefix(paragraph, "  - "):
			// YAML that is copied from the page may not start with the comment's tab.
			paragraphs[i] = "```" + strings.ReplaceAll("\n"+paragraph, "\n\t", "\n") + "\n```"
		default:
			spans := strings.Split(paragraph, "`")
			for j := 0; j < len(spans); j += 2 {
				spans[j] = escape.Replace(spans[j])
			}
			paragraphs[i] = strings.Join(spans, "`")
		}
	}
	return strings.Join(paragraphs, "\n\n")
}
