package problem

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/spelling"
)

// Ignores lists the warnings and notices to leave out. It can serve as a flag's value.
type Ignores []ignore

type ignore struct {
	check Check
	glob  string
}

// Set adds a rule of the form CHECK or CHECK:GLOB.
func (rules *Ignores) Set(text string) error {
	name, glob, hasGlob := strings.Cut(strings.TrimSpace(text), ":")
	rule := ignore{Check(name), glob}
	info, known := rule.check.info()
	_, err := path.Match(glob, "")
	switch {
	case !known:
		var names []string
		for _, info := range table {
			names = append(names, string(info.Name))
		}
		if near := spelling.Nearest(name, names); near != "" {
			return fmt.Errorf("there is no check %q: did you mean %s?", name, near)
		}
		return fmt.Errorf("there is no check %q: give the name that a problem shows in brackets", name)
	case info.Severity == Error:
		return fmt.Errorf("%s finds errors, which cannot be ignored: fix what it reports", name)
	case err != nil || hasGlob && glob == "":
		return fmt.Errorf("%q is no pattern: write one such as %s:/etc/app/*, or leave out the colon", glob, name)
	}
	*rules = append(*rules, rule)
	return nil
}

func (rules *Ignores) String() string {
	var texts []string
	for _, rule := range *rules {
		texts = append(texts, strings.TrimSuffix(string(rule.check)+":"+rule.glob, ":"))
	}
	return strings.Join(texts, ",")
}

// Type names the value in a flag's help.
func (*Ignores) Type() string { return "stringArray" }

// covers matches a glob against the path on the host and the user's file, each
// also by its last part, and against the config's name.
func (rules *Ignores) covers(p Problem) bool {
	// With no slash in sight, a * matches across directories.
	flat := func(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
	return p.Severity != Error && slices.ContainsFunc(*rules, func(rule ignore) bool {
		return rule.check == p.Check && (rule.glob == "" ||
			slices.ContainsFunc([]string{p.Path, path.Base(p.Path), p.File, path.Base(p.File), p.Config}, func(name string) bool {
				matches, _ := path.Match(flat(strings.TrimPrefix(rule.glob, "./")), flat(strings.TrimPrefix(name, "./")))
				return matches
			}))
	})
}
