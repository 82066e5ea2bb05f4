package fragment

import (
	"regexp"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
)

// In a unit ${X} is systemd's own, and {{.X}} may be a format for podman or oc.
var (
	templateInUnit = regexp.MustCompile(`\{\{+-? *[\w.$"].*?\}\}+|\{%[ -].*?%\}`)
	literalInUnit  = regexp.MustCompile(`^\s*[#;]|(?i:format|template|inspect|tag=)|\s-f[\s=]*["']?\{\{`)
	blankInUnit    = regexp.MustCompile(`(?m)^[^#;\n]*?(<[A-Z][A-Z_]{2,}>)`)
	continuation   = strings.NewReplacer("\\\n", " ")
)

// checkUnitStart looks at the first line that counts, which must open a section.
func checkUnitStart(at document.Cursor) {
	for line := range strings.Lines(strings.TrimPrefix(at.Value(), "\ufeff")) {
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#' || line[0] == ';':
			continue
		case line[0] == '[' && strings.IndexByte(line, ']') == len(line)-1, line[0] == '{':
		case line == strings.TrimSpace(at.Value()) && line == document.Variable(line):
			refusePlaceholder(at)
		case line[0] == '[':
			at.Warnf("the section header is not alone on its line, so systemd will not load this; keep the line breaks with contents: |")
		case fetch.Scheme(line) == "data":
			at.Warnf("a unit's contents are plain text, so this URL is not decoded; write the text itself, below contents: |")
		default:
			at.Warnf("systemd ignores what comes before the first section; start the text with a line such as [Unit] or [Service]")
		}
		return
	}
}

// checkUnitText refuses a template's tags in the text of a unit.
func checkUnitText(at document.Cursor) {
	checkUnitStart(at)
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
