package derived

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// Of the lines that make a path, systemd-tmpfiles heeds the first. Of those that set its mode, the last prevails.
const (
	firstTmpfiles = "/etc/tmpfiles.d/00-hostlayer-paths.conf"
	lastTmpfiles  = "/etc/tmpfiles.d/zz-hostlayer-modes.conf"
)

// tmpfilesLine is the type, with its modifiers, and the path or pattern of a line in tmpfiles.d.
type tmpfilesLine struct {
	kind, path string
	// prefix is what comes before the first wildcard.
	prefix string
}

func (l tmpfilesLine) isOneOf(types string) bool { return strings.ContainsAny(l.kind[:1], types) }

func (l tmpfilesLine) replaces(name string) bool {
	return l.path == name && (l.isOneOf("F") || strings.Contains(l.kind, "=") || l.isOneOf("fLpcb") && strings.Contains(l.kind, "+"))
}

func (l tmpfilesLine) adjusts(name string) bool {
	if !strings.HasPrefix(name, l.prefix) {
		return false
	}
	recursive := l.isOneOf("ZA")
	for ; name != "/"; name = path.Dir(name) {
		if match, _ := path.Match(l.path, name); match || l.path == name || !recursive {
			return (match || l.path == name) && l.isOneOf("fFdDevqQCzZaA")
		}
	}
	return false
}

// tmpfilesOverrides returns the files for tmpfiles.d that keep view's other ones
// from undoing, at each boot, what the configs declare. It names only the paths
// that those reach, so that drift elsewhere is still reported, and not repaired.
func tmpfilesOverrides(image, view tree.FS, managed []layers.Managed) (map[string][]byte, error) {
	managed = slices.DeleteFunc(slices.Clone(managed), func(m layers.Managed) bool {
		return m.Implied || m.Type == layers.TypeAbsent || m.Type == layers.TypeHardlink || !layers.IsState(m.Path) && !tree.Within(m.Path, "/etc")
	})
	if len(managed) == 0 {
		return nil, nil
	}
	lines, err := readTmpfiles(view)
	if len(lines) == 0 || err != nil {
		return nil, err
	}
	hostIDs := sync.OnceValues(func() (passwd.IDMap, error) { return passwd.MapIDs(image, view) })
	files := map[string][]byte{}
	for _, m := range managed {
		replaced := slices.ContainsFunc(lines, func(l tmpfilesLine) bool { return l.replaces(m.Path) })
		adjusted := m.Type != layers.TypeSymlink && slices.ContainsFunc(lines, func(l tmpfilesLine) bool { return l.adjusts(m.Path) })
		if !replaced && !adjusted {
			continue
		}
		ids, err := hostIDs()
		if err != nil {
			return nil, err
		}
		uid, gid, err := ids.OwnerOf(m.Entry, image)
		if err == nil && !layers.IsState(m.Path) {
			// The layers show these with the host's IDs already.
			var node tree.Node
			node, err = tree.Lookup(image, m.Path)
			uid, gid = node.UID, node.GID
		}
		if err != nil {
			return nil, err
		}
		if replaced {
			line := fmt.Sprintf("%s %s %04o %d %d\n", map[layers.Type]string{layers.TypeFile: "f", layers.TypeDir: "d"}[m.Type], quote(m.Path), m.Mode, uid, gid)
			if m.Type == layers.TypeSymlink {
				line = fmt.Sprintf("L %s - - - - %s\n", quote(m.Path), escape(m.Target))
			}
			files[firstTmpfiles] = append(files[firstTmpfiles], line...)
		}
		if adjusted {
			files[lastTmpfiles] = fmt.Appendf(files[lastTmpfiles], "z %s %04o %d %d\n", quote(literal.Replace(m.Path)), m.Mode, uid, gid)
		}
	}
	return files, nil
}

func readTmpfiles(view tree.FS) (lines []tmpfilesLine, err error) {
	seen := map[string]bool{}
	for _, dir := range []string{"/etc/tmpfiles.d", "/usr/local/lib/tmpfiles.d", "/usr/lib/tmpfiles.d"} {
		names, errList := view.List(dir)
		err = cmp.Or(err, errList)
		for _, name := range names {
			if seen[name] || path.Ext(name) != ".conf" {
				continue
			}
			seen[name] = true
			text, errRead := tree.Read(view, dir+"/"+name)
			err = cmp.Or(err, tree.IgnoreMissing(errRead))
			for line := range strings.Lines(string(text)) {
				if fields := strings.Fields(line); len(fields) > 1 && fields[0][0] != '#' {
					name := firstWord(strings.TrimSpace(line)[len(fields[0]):])
					name = path.Clean(strings.ReplaceAll(name, "%%", "%"))
					lines = append(lines, tmpfilesLine{fields[0], name, name[:strings.IndexAny(name+"*", `*?[\`)]})
				}
			}
		}
	}
	return lines, err
}

// firstWord reads a field, which may be in quotes. text is not blank.
func firstWord(text string) string {
	if text = strings.TrimSpace(text); text[0] == '"' || text[0] == '\'' {
		word, _, _ := strings.Cut(text[1:], text[:1])
		return word
	}
	return strings.Fields(text)[0]
}

// literal keeps a path from being read as a pattern.
var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`)

// quote makes a path one field. Older versions of systemd read no \x there, so a space stays as it is.
func quote(name string) string { return `"` + escape(name) + `"` }

// escape keeps text on its line, and free of specifiers.
func escape(text string) string {
	var out []byte
	for _, c := range []byte(text) {
		switch {
		case c == '%':
			out = append(out, "%%"...)
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c < ' ':
			out = fmt.Appendf(out, `\x%02x`, c)
		default:
			out = append(out, c)
		}
	}
	return string(out)
}
