package document

import (
	"regexp"
	"strings"
)

// ExpandFirst is the fix for a placeholder or a template.
const ExpandFirst = "expand it first (envsubst, helm template, Jinja or oc process) and pass the result"

var (
	placeholder = regexp.MustCompile(`\$\{[^{}\n]{1,60}\}|\$\(\w[^()\n]{0,60}\)|\{\{[^\n]{0,60}?\}\}+|\{%[ -][^\n]{0,60}?%\}|<[A-Za-z][\w .-]{0,60}>`)
	variable    = regexp.MustCompile(`\$[A-Za-z_]\w{0,60}`)
)

// Placeholder returns the first ${X}, $(X), {{ x }}, {% x %} or <X> in text, or "".
func Placeholder(text string) string {
	if !strings.ContainsAny(text, "{<(") {
		return ""
	}
	return placeholder.FindString(text)
}

// IsTag reports whether a placeholder is a template's, which nobody means as written.
func IsTag(placeholder string) bool { return strings.HasPrefix(placeholder, "{") }

// Variable is Placeholder, but also finds a bare $x, which is more often meant as written.
func Variable(text string) string {
	if found := Placeholder(text); found != "" || !strings.Contains(text, "$") {
		return found
	}
	return variable.FindString(text)
}
