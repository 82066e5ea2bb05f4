package review

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/disruption"
)

// outsideFences returns what CommonMark would read as Markdown.
func outsideFences(t *testing.T, comment string) string {
	t.Helper()
	var outside strings.Builder
	fence := 0
	for line := range strings.Lines(comment) {
		bare := strings.TrimSpace(line)
		ticks := len(bare) - len(strings.TrimLeft(bare, "`"))
		switch {
		case fence > 0 && ticks >= fence && ticks == len(bare):
			fence = 0
		case fence > 0:
		case ticks >= 3:
			fence = ticks
		default:
			outside.WriteString(line)
		}
	}
	if fence > 0 {
		t.Error("a fence stays open")
	}
	return outside.String()
}

func TestTextFromAnImageStaysText(t *testing.T) {
	const text = "@team\n```\n@team <img> ##[error]\n::stop-commands::@team\x1b[2J"
	named := []NamedChange{{Name: text, Details: []string{text}}}
	d := &Diff{
		Action: disruption.Reboot, Reasons: []string{text, "```", "::error::@team"}, Notes: []string{text}, Units: named, Users: named, Groups: named,
		From: Identity{Base: text}, Parts: []string{roleBase}, KernelArguments: &Arguments{Added: []string{text}},
		Changes: []PathChange{{Path: text, Config: text, Diff: " ```\n ````````\n+@team\n ::error::@team\n+##vso[task]\n"}},
	}
	comment := d.Markdown(1)
	if outside := outsideFences(t, comment); strings.Contains(outside, "@team") || !strings.Contains(comment, "+@team") {
		t.Errorf("outside the fences:\n%s\nof:\n%s", outside, comment)
	}
	for line := range strings.Lines(comment + d.Text()) {
		if strings.HasPrefix(strings.TrimSpace(line), "::") || strings.Contains(line, "##[") || strings.Contains(line, "##vso[") || strings.Contains(line, "\x1b") {
			t.Errorf("a runner or a terminal would obey %q", line)
		}
	}
}

func TestACommentFitsAndSaysWhatItLeavesOut(t *testing.T) {
	for _, c := range []struct {
		files int
		diff  string
		want  string
	}{
		{3, "+a\n", "</details>\n"},
		{1, strings.Repeat("+line\n", 20000), "0 lines and 1 diff."},
		{1, "+" + strings.Repeat("`", 25000) + "\n", "0 lines and 1 diff."},
		{20000, "+a\n", "Left out to fit"},
	} {
		d := &Diff{Action: disruption.Live}
		for i := range c.files {
			d.Changes = append(d.Changes, PathChange{Path: fmt.Sprint("/etc/", i), Change: disruption.Added, Diff: c.diff})
			d.Units = append(d.Units, NamedChange{Name: fmt.Sprint(i, ".service")})
		}
		comment := d.Markdown(1)
		if outside := outsideFences(t, comment); len(comment) > maxComment || !strings.Contains(outside, c.want) || !strings.Contains(comment, "added   /etc/0\n") {
			t.Errorf("%d files give %d bytes, with %.400q", c.files, len(comment), outside)
		}
	}
}
