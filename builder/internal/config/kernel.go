package config

import (
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/kargs"
)

// wish is what a config asks for a kernel argument.
type wish int

const (
	// always is spec.kernelArguments, which keeps repeats.
	always wish = iota
	// once is Ignition's shouldExist.
	once
	// never is Ignition's shouldNotExist.
	never
)

// typographic holds what word processors and web pages put for quotes, dashes and spaces.
const typographic = "\u201c\u201d\u2018\u2019\u2013\u2014\u00a0\u200b"

type argument struct {
	text string
	wish wish
	at   document.Cursor
}

func splitArguments[T ~string](entries []T, list document.Cursor, w wish) []argument {
	var arguments []argument
	for i, entry := range entries {
		at := list.Index(i)
		if found := document.Placeholder(string(entry)); found != "" {
			at.Errorf("%s is an unexpanded placeholder; %s", found, document.ExpandFirst)
			continue
		}
		if found := document.Variable(string(entry)); found != "" {
			at.Warnf("%s looks like an unexpanded placeholder, and is kept as written; if it is one, %s", found, document.ExpandFirst)
		}
		if i := strings.IndexAny(string(entry), typographic); i >= 0 {
			at.Warnf("the kernel does not take %+q for a quote, dash or space; type the plain one", []rune(string(entry)[i:])[0])
		}
		for _, text := range kargs.Split(string(entry)) {
			if err := kargs.Check(text); err != nil && w != never {
				at.Errorf("%v", err)
				continue
			}
			arguments = append(arguments, argument{text, w, at})
		}
	}
	return arguments
}

// kernelArguments plays the wishes of all configs in merge order.
func kernelArguments(configs []*machineConfig) []spec.Value {
	var all []spec.Value
	present := map[string][]int{}
	for _, c := range configs {
		for _, a := range c.arguments {
			switch places := present[a.text]; {
			case a.wish == never:
				if len(places) == 0 {
					a.at.Notef("no config before this sets %s; a host's own arguments are not removed", a.text)
				}
				for _, i := range places {
					all[i].Text = ""
				}
				delete(present, a.text)
			case a.wish == always || len(places) == 0:
				present[a.text] = append(places, len(all))
				all = append(all, spec.Value{Text: a.text, Place: a.at.Place})
			}
		}
	}
	return slices.DeleteFunc(all, func(v spec.Value) bool { return v.Text == "" })
}
