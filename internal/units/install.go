package units

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tree"
)

// dependencies are the settings that put a link in another unit's directory.
var dependencies = []struct{ key, dirSuffix string }{
	{"WantedBy", ".wants"}, {"RequiredBy", ".requires"}, {"UpheldBy", ".upholds"},
}

// install is the sum of the [Install] sections of a unit and its drop-ins.
type install struct {
	located
	tree *Tree
	// lists holds Alias and the dependencies, with their specifiers unexpanded.
	lists           map[string][]string
	also            []name
	defaultInstance string
	faults          []string
}

func (t *Tree) load(unit located) *install {
	in := &install{located: unit, tree: t, lists: map[string][]string{}}
	for _, file := range append([]string{unit.path}, t.dropIns(fileNames(unit.name))...) {
		data, err := tree.Read(t.fsys, file)
		if !t.check(err) {
			continue // A masked or dangling drop-in.
		}
		text, refused := Parse(string(data))
		if refused != nil {
			in.faultf("%s: %v", file, refused)
		}
		for _, line := range text {
			if line.Section == "Install" {
				in.set(line)
			}
		}
	}
	return in
}

func (in *install) faultf(format string, args ...any) {
	in.faults = append(in.faults, in.name.String()+": "+fmt.Sprintf(format, args...))
}

func (in *install) set(s Line) {
	switch s.Key {
	case "Alias", "WantedBy", "RequiredBy", "UpheldBy":
		if s.Key == "Alias" && !slices.Contains(aliasTypes, in.name.suffix) {
			return
		}
		if s.Value == "" {
			delete(in.lists, s.Key)
		}
		words, closed := quotedWords(s.Value)
		if !closed {
			in.faultf("%s=%.300s has a quote that is not closed", s.Key, s.Value)
		}
		in.lists[s.Key] = append(in.lists[s.Key], words...)
	case "Also":
		// systemctl takes these as it reads, so an empty Also= resets nothing.
		for _, word := range escapedWords(s.Value) {
			if other, ok := in.unitName(s.Key, word); ok {
				in.also = append(in.also, other)
			}
		}
	case "DefaultInstance":
		if !in.name.isTemplate() {
			return
		}
		instance, err := in.expand(s.Value)
		if err == nil {
			err = CheckName(in.name.with(instance).String())
		}
		if err != nil {
			in.faultf("DefaultInstance=%.300s: %v", s.Value, err)
			return
		}
		in.defaultInstance = instance
	}
}

// unitName expands and checks a word, and records a fault where it names no unit.
func (in *install) unitName(key, word string) (name, bool) {
	text, err := in.expand(word)
	var n name
	if err == nil {
		if n, err = parseName(text); err != nil {
			err = fmt.Errorf("not a unit name: %w", err)
		}
	}
	if err != nil {
		in.faultf("%s=%.300s: %v", key, word, err)
	}
	return n, err == nil
}

// effective is the name that is enabled: a template's default instance, if it has one.
func (in *install) effective() name {
	if in.name.isTemplate() {
		return in.name.with(in.defaultInstance)
	}
	return in.name
}

var osReleaseKeys = map[byte]string{
	'o': "ID", 'w': "VERSION_ID", 'W': "VARIANT_ID", 'B': "BUILD_ID", 'M': "IMAGE_ID", 'A': "IMAGE_VERSION",
}

// expand replaces the specifiers that [Install] allows.
func (in *install) expand(word string) (string, error) {
	var out strings.Builder
	n := in.effective()
	for i := 0; i < len(word); i++ {
		if out.Len() > 2*maxName {
			return "", errors.New("too long for a unit name")
		}
		if word[i] != '%' || i == len(word)-1 {
			out.WriteByte(word[i])
			continue
		}
		i++
		switch c := word[i]; c {
		case 'n':
			out.WriteString(n.String())
		case 'N':
			out.WriteString(n.stem())
		case 'p':
			out.WriteString(n.prefix)
		case 'i':
			out.WriteString(n.instance)
		case 'j':
			out.WriteString(n.prefix[strings.LastIndexByte(n.prefix, '-')+1:])
		case 'u', 'g':
			out.WriteString("root")
		case 'U', 'G':
			out.WriteByte('0')
		case '%':
			out.WriteByte('%')
		case 'o', 'w', 'W', 'B', 'M', 'A':
			out.WriteString(in.tree.osRelease(osReleaseKeys[c]))
		case 'a', 'b', 'H', 'l', 'm', 'q', 'v':
			return "", fmt.Errorf("%%%c depends on the machine, and one image serves many: write the value out", c)
		default:
			return "", fmt.Errorf("[Install] has no specifier %q: use %%n, %%N, %%p, %%i or %%j", word[i-1:i+1])
		}
	}
	return out.String(), nil
}

// osRelease returns a field of the tree's os-release, or nothing.
func (t *Tree) osRelease(key string) string {
	data, err := tree.Read(t.fsys, "/etc/os-release")
	if !t.check(err) {
		data, err = tree.Read(t.fsys, "/usr/lib/os-release")
		t.check(err)
	}
	value := ""
	for line := range strings.Lines(string(data)) {
		if text, ok := strings.CutPrefix(strings.TrimSpace(line), key+"="); ok {
			value = strings.Trim(text, `"'`)
		}
	}
	return value
}
