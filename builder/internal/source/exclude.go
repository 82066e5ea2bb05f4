package source

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

// ErrPattern marks the error for a pattern of Options.Exclude that is none.
var ErrPattern = errors.New("cannot exclude")

func (r *reader) checkPatterns() (ok bool) {
	ok = true
	for _, pattern := range r.Exclude {
		if pattern == "" || !doublestar.ValidatePattern(pattern) {
			r.problems.Errorf(problem.Place{}, "%v %q: it is not a pattern; write one such as tests, '*.tmpl.yaml' or 'charts/**'", ErrPattern, pattern)
			ok = false
		}
	}
	return ok
}

// excluded reports whether a pattern matches the last names of a path, or an absolute one all of it.
func (r *reader) excluded(path string) bool {
	return slices.ContainsFunc(r.Exclude, func(pattern string) bool {
		pattern, name := filepath.Clean(pattern), filepath.Clean(path)
		if filepath.IsAbs(pattern) {
			name, _ = filepath.Abs(name) // With no working directory, nothing matches.
		} else {
			pattern = "**/" + pattern
		}
		return doublestar.MatchUnvalidated(pattern, name)
	})
}

// excludedBelow also asks about the folders of a file, up to the one that holds dir too.
func (r *reader) excludedBelow(dir, path string) bool {
	if len(r.Exclude) == 0 {
		return false
	}
	for top := realPath(dir) + "/"; path != filepath.Dir(path) && !strings.HasPrefix(top, realPath(path)+"/"); path = filepath.Dir(path) {
		if r.excluded(path) {
			return true
		}
	}
	return false
}
