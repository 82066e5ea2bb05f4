package e2e_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (names []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range captures(`(?m)^#+ (.*)$`, regexp.MustCompile("(?ms)^```.*?^```").ReplaceAllString(page, "")) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return names
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(testkit.Checkout(t, "docs/*.md"))
	testkit.Must(t, err)
	top, err := filepath.Glob(testkit.Checkout(t, "*.md"))
	testkit.Must(t, err)
	read := rig.TreeAt(t, "/").Read
	for _, page := range pages {
		if name := filepath.Base(page); !strings.Contains(read(testkit.Checkout(t, "README.md")), "(docs/"+name+")") {
			t.Errorf("the README does not link to %s", name)
		}
	}
	for _, page := range append(pages, top...) {
		for _, link := range captures(`\]\(([^):]+)\)`, read(page)) {
			target := page
			file, anchor, _ := strings.Cut(link, "#")
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", filepath.Base(page), link, err)
			} else if anchor != "" && !slices.Contains(anchors(read(target)), anchor) {
				t.Errorf("%s links to %s, which is no heading", filepath.Base(page), link)
			}
		}
	}
}

func TestPagesThatTheSourceNamesExist(t *testing.T) {
	t.Parallel()
	named := testkit.Run(t, "grep", "-rIoE", `\bdocs/[a-z-]+\.md`,
		testkit.Checkout(t, "builder"), testkit.Checkout(t, "applier"), testkit.Checkout(t, "internal"), testkit.Checkout(t, "examples"))
	for line := range strings.Lines(named.Want(t, 0).Stdout) {
		file, page, _ := strings.Cut(strings.TrimSpace(line), ":docs/")
		if _, err := os.Stat(testkit.Checkout(t, "docs/"+page)); err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
}
