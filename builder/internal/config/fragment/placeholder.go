package fragment

import (
	"regexp"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
)

// refusePlaceholder reports whether a value that cannot hold a placeholder has one.
func refusePlaceholder(at document.Cursor) bool {
	found := document.Placeholder(at.Value())
	if strings.HasPrefix(at.Value(), "$") {
		found = document.Variable(at.Value())
	}
	if found != "" {
		at.Errorf("%s is an unexpanded placeholder; %s", found, document.ExpandFirst)
	}
	return found != ""
}

// suspectPlaceholder is for values that are valid with a placeholder in them.
func suspectPlaceholder(at document.Cursor) {
	if found := document.Variable(at.Value()); document.IsTag(found) {
		refusePlaceholder(at)
	} else if found != "" {
		at.Warnf("%s looks like an unexpanded placeholder, and is kept as written; if it is one, %s", found, document.ExpandFirst)
	}
}

// In a unit ${X} is systemd's own, and {{.X}} may be a format for podman or oc.
var (
	templateInUnit = regexp.MustCompile(`\{\{+-? *[\w.$"].*?\}\}+|\{%[ -].*?%\}`)
	literalInUnit  = regexp.MustCompile(`^\s*[#;]|(?i:format|template|inspect|tag=)|\s-f[\s=]*["']?\{\{`)
	blankInUnit    = regexp.MustCompile(`(?m)^[^#;\n]*?(<[A-Z][A-Z_]{2,}>)`)
	continuation   = strings.NewReplacer("\\\n", " ")
)

// checkUnitText refuses a template's tags in the text of a unit.
func checkUnitText(at document.Cursor) {
	if !strings.ContainsAny(at.Value(), "{<") {
		return
	}
	for line := range strings.Lines(continuation.Replace(at.Value())) {
		if found := templateInUnit.FindString(line); found != "" && !literalInUnit.MatchString(line) {
			at.Errorf("%.80s is an unexpanded placeholder; %s, or, if it is meant as text, declare the unit's file under storage.files", found, document.ExpandFirst)
			return
		}
	}
	if found := blankInUnit.FindStringSubmatch(at.Value()); found != nil {
		at.Warnf("%s looks like an unexpanded placeholder, and is kept as written; if it is one, %s", found[1], document.ExpandFirst)
	}
}
