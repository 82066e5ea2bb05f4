package check

import (
	"bytes"
	"cmp"
	"embed"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
)

// knownSystemd is the release whose keys are in keys/. Systemd still accepts, or
// names as obsolete, those of earlier ones.
const knownSystemd = 257

// Each file lists keys after the sections that have them, as in "[A,B] Key Other:bool".
//
//go:embed keys
var keyFiles embed.FS

// vocabulary is the sections and keys that one program reads.
type vocabulary struct {
	// sections gives each key's kind of value, if that is bool, time or mode.
	sections func() map[string]map[string]string
	// programs are the files, or patterns, that hold the program's own table as "Section.Key".
	programs []string
}

func newVocabulary(name string, programs ...string) *vocabulary {
	return &vocabulary{programs: programs, sections: sync.OnceValue(func() map[string]map[string]string {
		text, _ := keyFiles.ReadFile("keys/" + name + ".txt") // It is embedded.
		all := map[string]map[string]string{}
		var current []map[string]string
		for word := range strings.FieldsSeq(string(text)) {
			if word[0] != '[' {
				key, kind, _ := strings.Cut(word, ":")
				for _, keys := range current {
					keys[key] = kind
				}
				continue
			}
			current = nil
			for section := range strings.SplitSeq(strings.Trim(word, "[]"), ",") {
				if all[section] == nil {
					all[section] = map[string]string{}
				}
				current = append(current, all[section])
			}
		}
		return all
	})}
}

var (
	unitKeys     = newVocabulary("unit", "libsystemd-core-*", "systemd")
	networkKeys  = newVocabulary("network", "systemd-networkd")
	linkKeys     = newVocabulary("link", "systemd-udevd")
	journaldKeys = newVocabulary("journald", "systemd-journald")
	logindKeys   = newVocabulary("logind", "systemd-logind")
	// No version tells what a base's Podman takes, so only plain misspellings count.
	quadletKeys = newVocabulary("quadlet")
)

func (c *checker) libraryDirs() []string {
	dirs := []string{"/usr/lib", "/usr/lib64"}
	for _, name := range c.list("/usr/lib") {
		if strings.Contains(name, "-linux-") {
			dirs = append(dirs, "/usr/lib/"+name)
		}
	}
	return dirs
}

// systemdFiles returns the base's files that match, in the directories of systemd's programs and libraries.
func (c *checker) systemdFiles(pattern string) (found []string) {
	for _, dir := range c.libraryDirs() {
		dir += "/systemd"
		for _, name := range c.list(dir) {
			if matches, _ := path.Match(pattern, name); matches {
				found = append(found, dir+"/"+name)
			}
		}
	}
	return found
}

// hasNewSystemd reports whether the base's systemd is newer than our tables.
func (c *checker) hasNewSystemd() bool {
	if c.newSystemd == nil {
		c.newSystemd = new(slices.ContainsFunc(c.systemdFiles("libsystemd-*-[0-9]*"), func(name string) bool {
			version := strings.FieldsFunc(path.Base(name), func(r rune) bool { return r < '0' || r > '9' })[0]
			number, _ := strconv.Atoi(version)
			return number > knownSystemd
		}))
	}
	return *c.newSystemd
}

// verdict is what the base says of a name that our tables lack.
type verdict int

const (
	cannotTell verdict = iota
	accepted
	refused
)

// ask looks for a key, or with none for a section, in the base's own program. That
// takes a pass over its layer, so it is done only for a systemd that is newer than our tables.
func (c *checker) ask(v *vocabulary, section, key string) verdict {
	switch {
	case c.Base == nil || v.programs == nil:
		return cannotTell
	case v == unitKeys && c.baseUses(section, key):
		return accepted
	case !c.hasNewSystemd():
		return refused
	}
	word := section + "." + key
	if key != "" {
		word += "\x00"
	}
	answer := cannotTell
	for _, pattern := range v.programs {
		for _, name := range c.systemdFiles(pattern) {
			if c.programHolds(name, word) {
				return accepted
			}
			// A program in which no key shows has its table in some other form.
			if c.showsKeys(v, name) {
				answer = refused
			}
		}
	}
	return answer
}

func (c *checker) showsKeys(v *vocabulary, program string) bool {
	section := slices.Max(slices.Collect(maps.Keys(v.sections())))
	return c.programHolds(program, section+"."+slices.Min(slices.Collect(maps.Keys(v.sections()[section])))+"\x00")
}

func (c *checker) programHolds(name, word string) bool {
	if _, read := c.programs[name]; !read {
		c.programs[name] = c.read(name)
	}
	return bytes.Contains(c.programs[name], []byte(word))
}

// baseUses covers the keys that a distribution has added to its systemd.
func (c *checker) baseUses(section, key string) bool {
	return key != "" && sectionsWith(unitKeys, key, nil) == nil && c.inVendorUnits(section+"."+key)
}

// inVendorUnits reports whether one of the base's units has a Section.Key, or a Key=value.
func (c *checker) inVendorUnits(text string) bool {
	if c.vendorLines == nil && c.Base != nil {
		c.vendorLines = map[string]bool{}
		for _, dir := range []string{"/usr/lib/systemd/system", "/usr/lib/systemd/user"} {
			tree.Each(c.Base, dir, func(name string, node tree.Node) {
				// The index has the bytes of these.
				if node.Size == 0 || units.CheckName(path.Base(name)) != nil && !tree.Within(name, "/usr/lib/systemd/system") {
					return
				}
				data, err := c.Base.ReadFile(name)
				c.err = cmp.Or(c.err, err)
				lines, _ := units.Parse(string(data))
				for _, line := range lines {
					c.vendorLines[line.Section+"."+line.Key], c.vendorLines[line.Key+"="+line.Value] = true, true
				}
			})
		}
	}
	return c.vendorLines[text]
}

func sectionsWith(v *vocabulary, key string, among []string) (sections []string) {
	for section, keys := range v.sections() {
		if _, ok := keys[key]; ok && (among == nil || slices.Contains(among, section)) {
			sections = append(sections, section)
		}
	}
	slices.Sort(sections)
	return sections
}

// dialect is one kind of file in systemd's syntax.
type dialect struct {
	// sections is nil for all that the vocabulary has.
	sections []string
	// keys is nil where only the sections are known.
	keys *vocabulary
	// The names under which mistakes are reported.
	syntax, section, key problem.Check
}

func settingsOf(keys *vocabulary, sections ...string) dialect {
	return dialect{sections, keys, problem.FileSyntax, problem.FileSyntax, problem.FileSyntax}
}

// checkDialect parses a file, reports its stray lines and unknown names, and
// returns the assignments that its reader takes.
func (c *checker) checkDialect(f *file, d dialect) (taken units.Text) {
	text, fault := units.Parse(f.text)
	// The first line of a unit in the systemd section has been looked at when it was read.
	startChecked := strings.Contains(f.Field, "systemd.units[")
	if fault != nil && (len(text) > 0 || !startChecked) {
		c.report(d.syntax, f, fault.Line, "systemd refuses the file, since this line %s", fault.Reason)
	}
	sections := d.sections
	if sections == nil {
		sections = slices.Sorted(maps.Keys(d.keys.sections()))
	}
	for i, line := range text {
		known := slices.Contains(sections, line.Section)
		switch {
		case line.Section == "" && !line.Header:
			if i == 0 && !startChecked {
				c.report(d.syntax, f, line.Number, "what comes before the first section is ignored: start with a line such as [%s]", sections[0])
			}
		case strings.HasPrefix(line.Section, "X-") || strings.HasPrefix(line.Key, "X-"):
		case line.Header && !known:
			c.checkSection(f, d, sections, line)
		case line.Header || !known:
		case line.Key == "":
			c.report(d.syntax, f, line.Number, "the line has no =, and is ignored: write Key=value, or end the line before with a backslash")
		case d.keys == nil || c.checkKey(f, d, sections, line):
			taken = append(taken, line)
		}
	}
	return taken
}

func (c *checker) checkSection(f *file, d dialect, sections []string, line units.Line) {
	near := c.nearest(line.Section, sections, 2)
	// Only the network's files gain sections from release to release.
	if d.sections == nil {
		if answer := c.ask(d.keys, line.Section, ""); answer == accepted || answer == cannotTell && c.nearest(line.Section, sections, 1) == "" {
			return
		}
	}
	advice := "remove it"
	if d.sections != nil {
		advice = "this file takes [" + strings.Join(sections, "], [") + "]"
	}
	if near != "" {
		advice = meant("["+near+"]", "")
	}
	c.report(d.section, f, line.Number, "the section [%s] is unknown, so all of it is ignored: %s", shown(line.Section), advice)
}

func (c *checker) checkKey(f *file, d dialect, sections []string, line units.Line) bool {
	v := d.keys
	if v == quadletKeys && v.sections()[line.Section] == nil {
		v = unitKeys
	}
	keys, listed := v.sections()[line.Section]
	if _, ok := keys[line.Key]; ok || f.said[d.key] == maxPerFile {
		return true
	}
	names, homes := slices.Sorted(maps.Keys(keys)), sectionsWith(v, line.Key, sections)
	switch c.ask(v, line.Section, line.Key) {
	case accepted:
		return true
	case cannotTell:
		if misplaced := listed && len(homes) > 0 && v == unitKeys; !misplaced && c.nearest(line.Key, names, 1) == "" {
			return true
		}
	}
	advice := "remove it"
	if near := c.nearest(line.Key, names, 3); near != "" && len(homes) == 0 {
		advice = meant(near+"=", "")
	} else if len(homes) > 0 {
		advice = "move it to [" + homes[0] + "]"
	}
	key := shown(line.Key)
	if key == "..." || len(homes) == 0 && strings.Trim(line.Value, "=") == "" {
		key = "such key"
	} else {
		key += "="
	}
	c.report(d.key, f, line.Number, "[%s] has no %s, so the line is ignored: %s", line.Section, key, advice)
	return false
}
