package review

import (
	"fmt"
	"strings"

	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// maxComment is below the 65,536 characters of a GitHub comment, with room for
// a pipeline's own lines.
const maxComment = 60000

// marker lets a pipeline find its earlier comment.
const marker = "<!-- hostlayer diff -->\n"

// Markdown is a pull-request comment of at most maxComment bytes, or one of as many
// parts of such a comment. All text from an image is inside code fences, where it
// can neither mention, link nor command.
func (d *Diff) Markdown(parts int) string {
	const roomForEnd = 300
	var out strings.Builder
	fmt.Fprintf(&out, "%s### hostlayer: %s\n\nAction: **%s**. Download: %s.\n", marker, d.headline(), d.Action, d.Download)
	room := func() int { return maxComment/parts - roomForEnd - out.Len() }

	var linesLeft, diffsLeft int
	for _, s := range d.sections() {
		// No list may crowd out all that follows it.
		block, shown := listBlock(s, room()/2)
		out.WriteString(block)
		linesLeft += len(s.lines) - shown
	}
	const open, end = "\n<details open><summary>File contents</summary>\n", "\n</details>\n"
	var diffs strings.Builder
	for _, diff := range d.unified() {
		if block := "\n" + fenced("diff", diff); len(open)+diffs.Len()+len(block)+len(end) <= room() {
			diffs.WriteString(block)
		} else {
			diffsLeft++
		}
	}
	if diffs.Len() > 0 {
		out.WriteString(open + diffs.String() + end)
	}
	if linesLeft+diffsLeft > 0 {
		fmt.Fprintf(&out, "\n**Left out to fit a comment:** %s and %s. The text and JSON formats have them all.\n",
			notice.Count(linesLeft, "line"), notice.Count(diffsLeft, "diff"))
	}
	return out.String()
}

// listBlock returns as many of a section's first lines as fit in room bytes.
func listBlock(s section, room int) (block string, shown int) {
	title := "\n**" + s.title + "**\n\n"
	var body strings.Builder
	ticks := 0
	for _, line := range s.lines {
		line = textdiff.Inert(textdiff.Line(line)) + "\n"
		ticks = max(ticks, fenceLength(line))
		if len(title)+body.Len()+len(line)+2*ticks+len("text\n\n") > room {
			break
		}
		body.WriteString(line)
		shown++
	}
	if shown == 0 {
		return "", 0
	}
	return title + fenced("text", body.String()), shown
}

// fenced takes text that ends in a line break.
func fenced(language, text string) string {
	fence := strings.Repeat("`", fenceLength(text))
	return fence + language + "\n" + textdiff.Inert(text) + fence + "\n"
}

// fenceLength is more than any run of backticks in text, so that none ends the block.
func fenceLength(text string) int {
	length, run := 3, 0
	for _, char := range text {
		if run++; char != '`' {
			run = 0
		}
		length = max(length, run+1)
	}
	return length
}
