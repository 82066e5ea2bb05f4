package review

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/textdiff"
	"github.com/hostlayer/hostlayer/layers"
)

// maxReasons keeps a change of many files from listing them all twice.
const maxReasons = 10

// section is a titled list. Its lines come from an image, and are not yet escaped.
type section struct {
	title string
	lines []string
}

// headline holds no text from an image.
func (d *Diff) headline() string {
	switch {
	case d.Empty():
		return "no changes"
	case d.ApplierOnly:
		return "applier only"
	}
	var parts []string
	for _, list := range []struct {
		noun string
		size int
	}{{"path", len(d.Changes)}, {"unit", len(d.Units)}, {"user", len(d.Users)}, {"group", len(d.Groups)}} {
		if list.size > 0 {
			parts = append(parts, notice.Count(list.size, list.noun))
		}
	}
	if d.KernelArguments != nil {
		parts = append(parts, "kernel arguments")
	}
	for _, part := range d.Parts {
		switch part {
		case partPin:
			part = "the osImageURL config"
		case layers.RoleRegenerated:
			part = "regenerated files"
		}
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		parts = []string{"layers"}
	}
	return "changes to " + strings.Join(parts, ", ")
}

func (d Download) String() string {
	text := fmt.Sprintf("%s in %s", space.Format(d.Bytes), notice.Count(d.Layers, "layer"))
	if d.Saved > 0 {
		text += fmt.Sprintf(" (deltas save %s)", space.Format(d.Saved))
	}
	return text
}

// sections has what matters most first, since a comment may be cut short.
func (d *Diff) sections() []section {
	var steps, paths, arguments, base, keys []string
	if d.Drain {
		steps = append(steps, "drain the node first, which hostlayer leaves to the cluster")
	}
	for _, step := range d.Steps {
		if step.Optional {
			steps = append(steps, step.String()+", if the host runs it")
		} else {
			steps = append(steps, step.String())
		}
	}
	reasons := slices.Clone(d.Reasons)
	if more := len(reasons) - maxReasons; more > 1 {
		reasons = append(reasons[:maxReasons], fmt.Sprintf("and %d more", more))
	}
	if slices.Contains(d.Parts, roleBase) {
		base = append([]string{"from " + d.From.baseName(), "to   " + d.To.baseName()}, differs("kernel", d.From.Kernel, d.To.Kernel)...)
	}
	if args := d.KernelArguments; args != nil {
		for _, arg := range args.Removed {
			arguments = append(arguments, changeLine(disruption.Removed, arg))
		}
		for _, arg := range args.Added {
			arguments = append(arguments, changeLine(disruption.Added, arg))
		}
		if len(arguments) == 0 {
			arguments = differs("order", strings.Join(args.From, " "), strings.Join(args.To, " "))
		}
	}
	for _, change := range d.Changes {
		details := slices.Clone(change.Details)
		if change.Withheld != "" {
			details = append(details, "contents left out: "+change.Withheld)
		}
		if change.Config != "" {
			details = append(details, "in "+change.Config)
		}
		paths = append(paths, changeLine(change.Change, change.Path, details...))
	}
	for _, key := range d.SSHKeys {
		keys = append(keys, key.line())
	}
	return []section{
		{"Notes", d.Notes}, {"Platforms", d.platformLines()}, {"Why", reasons}, {"Steps", steps},
		{"Base", base}, {"osImageURL config", namedLines(d.Pin)}, {"Kernel arguments", arguments},
		{"Units", namedLines(d.Units)}, {"Users", namedLines(d.Users)}, {"Groups", namedLines(d.Groups)},
		{"SSH keys", keys}, {"Packages", d.packageLines()}, {"Paths", paths},
	}
}

// baseName takes an image that names no base for a base itself.
func (id Identity) baseName() string { return cmp.Or(id.Base, id.Image, id.Digest.String()) }

func changeLine(kind disruption.Kind, name string, details ...string) string {
	line := fmt.Sprintf("%-7s %s", kind, name)
	if len(details) > 0 {
		line += " (" + strings.Join(details, "; ") + ")"
	}
	return line
}

func namedLines(changes []NamedChange) (lines []string) {
	for _, change := range changes {
		lines = append(lines, changeLine(change.Change, change.Name, change.Details...))
	}
	return lines
}

// unified returns the diffs of contents.
func (d *Diff) unified() (diffs []string) {
	for _, change := range d.Changes {
		diffs = append(diffs, change.Diff)
	}
	for _, change := range d.Pin {
		diffs = append(diffs, change.Diff)
	}
	return slices.DeleteFunc(diffs, func(diff string) bool { return diff == "" })
}

// Text is for a terminal or a log.
func (d *Diff) Text() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s\naction: %s\ndownload: %s\n", d.headline(), d.Action, d.Download)
	writeSections(&out, d.sections())
	for _, diff := range d.unified() {
		out.WriteString("\n" + diff)
	}
	return textdiff.Inert(out.String())
}

func writeSections(out *strings.Builder, sections []section) {
	for _, s := range sections {
		if len(s.lines) > 0 {
			fmt.Fprintf(out, "\n%s:\n", s.title)
		}
		for _, line := range s.lines {
			fmt.Fprintf(out, "  %s\n", textdiff.Line(line))
		}
	}
}

func stepWords(steps []layers.Step) string {
	words := make([]string, len(steps))
	for i, step := range steps {
		words[i] = strings.TrimSpace(string(step.Type) + " " + step.Unit)
	}
	return strings.Join(words, ", ")
}
