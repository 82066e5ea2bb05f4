package drift

import (
	"fmt"
	"io"
	"strings"

	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// Print writes a line for each finding, and the diff of its contents.
func Print(w io.Writer, findings []Finding) {
	for _, f := range findings {
		fmt.Fprintln(w, f.String())
		fmt.Fprint(w, f.Diff)
	}
}

// String is the finding in one line, without its diff.
func (f Finding) String() string {
	head := f.Path
	if f.Config != "" {
		head += " (MachineConfig " + f.Config + ")"
	}
	parts := make([]string, len(f.Changes))
	for i, change := range f.Changes {
		parts[i] = f.describe(change)
	}
	return textdiff.Line(head + ": " + strings.Join(parts, "; "))
}

func (f Finding) describe(c Change) string {
	switch c.Kind {
	case Missing:
		return "missing"
	case Present:
		return "present, but absent from the image"
	case Contents:
		if f.Withheld != "" {
			return "contents differ (not shown: " + f.Withheld + ")"
		}
		return "contents differ"
	case ACL:
		return "its ACL differs"
	case Capabilities:
		return "its capabilities differ"
	case Enabled, Disabled, Masked, Unmasked:
		return fmt.Sprintf("%s is %s on the host", f.Unit, c.Kind)
	default:
		return fmt.Sprintf("%s is %s, and %s in the image", c.Kind, c.Host, c.Image)
	}
}
