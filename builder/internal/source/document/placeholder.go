package document

import (
	"regexp"
	"strings"
	"sync"
)

// ExpandFirst is the fix for a placeholder or a template.
const ExpandFirst = "expand it first (envsubst, helm template, Jinja or oc process) and pass the result"

var (
	placeholder = Pattern(`\$\{[^{}\n]{1,60}\}|\$\(\w[^()\n]{0,60}\)|\{\{[^\n]{0,60}?\}\}+|\{%[ -][^\n]{0,60}?%\}|<[A-Za-z][\w .-]{0,60}>`)
	// A unit's date +%%FT%%T is too short for a marker.
	marker   = Pattern(`(?m)^[^#;\n]*?(%%[A-Z][A-Z0-9_]{2,60}%%|@@[A-Z][A-Z0-9_]{2,60}@@)`)
	variable = Pattern(`\$[A-Za-z_]\w{0,60}|%%[A-Z][A-Z0-9_]{0,60}%%|@@[A-Z][A-Z0-9_]{0,60}@@`)
)

// Pattern compiles a regular expression on its first use, which most runs never reach.
func Pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// Placeholder returns the first ${X}, $(X), {{ x }}, {% x %} or <X> in text, or "".
func Placeholder(text string) string {
	if !strings.ContainsAny(text, "{<(") {
		return ""
	}
	return placeholder().FindString(text)
}

// Unexpanded is the message for a placeholder that a value cannot hold.
func Unexpanded(placeholder string) string {
	return placeholder + " is an unexpanded placeholder; " + ExpandFirst
}

// RefusePlaceholder reports an error for a placeholder that was found here.
func (c Cursor) RefusePlaceholder(found string) { c.Errorf("%s", Unexpanded(found)) }

// WarnOfPlaceholder is for one that may be meant as written.
func (c Cursor) WarnOfPlaceholder(found string) {
	c.Warnf("%s looks like an unexpanded placeholder, and is kept as written; if it is one, %s", found, ExpandFirst)
}

func hasMarks(text string) bool { return strings.Contains(text, "%%") || strings.Contains(text, "@@") }

// SuspectMarker warns of the first %%NAME%% or @@NAME@@ in the text of a file or unit, outside comments.
func (c Cursor) SuspectMarker() {
	if !hasMarks(c.Value()) {
		return
	}
	if found := marker().FindStringSubmatchIndex(c.Text); found != nil {
		c.Within(found[2]).WarnOfPlaceholder(c.Text[found[2]:found[3]])
	}
}

// IsTag reports whether a placeholder is a template's, which nobody means as written.
func IsTag(placeholder string) bool { return strings.HasPrefix(placeholder, "{") }

// Variable is Placeholder, but also finds $x, %%X%% and @@X@@, which are more often meant as written.
func Variable(text string) string {
	if found := Placeholder(text); found != "" || !strings.Contains(text, "$") && !hasMarks(text) {
		return found
	}
	return variable().FindString(text)
}
