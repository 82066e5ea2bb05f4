package fragment

import (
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
