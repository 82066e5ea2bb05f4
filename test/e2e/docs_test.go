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
	for _, heading := range captures(`(?m)^#+ (.*)$`, page) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return names
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(testkit.Checkout(t, "docs/*.md"))
	testkit.Must(t, err)
	read := rig.TreeAt(t, "/").Read
	for _, page := range append(pages, testkit.Checkout(t, "README.md")) {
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

func TestEveryCommandAndFlagIsInTheReference(t *testing.T) {
	t.Parallel()
	docs := rig.TreeAt(t, testkit.Checkout(t, "docs"))
	for program, reference := range map[string]string{
		rig.Builder(t): docs.Read("building.md") + docs.Read("project.md") + docs.Read("review.md") + docs.Read("testing.md"),
		rig.Applier(t): docs.Read("applier.md"),
	} {
		words := append(captures("`((?:--)?[a-z][a-z-]*)", reference), "--help", "help", "completion")
		commands := captures(`(?m)^  ([a-z]+)  +[A-Z]`, testkit.Run(t, program, "--help").Want(t, 0).Stdout)
		if len(commands) == 0 {
			t.Errorf("%s --help lists no command", program)
		}
		for _, command := range commands {
			flags := captures(`(?m)^ +(?:-\w, )?(--[a-z-]+)`, testkit.Run(t, program, command, "--help").Want(t, 0, "--help").Stdout)
			for _, word := range append(flags, command) {
				if !slices.Contains(words, word) {
					t.Errorf("the docs lack %s, of %s %s", word, filepath.Base(program), command)
				}
			}
		}
	}
}
