// Package units works out what `systemctl enable`, `disable` and `mask` would do
// to a tree, without running them. It only reads: the caller makes the changes.
//
// The parser is our own, since go-systemd's loses settings that systemd accepts.
package units

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// maxName is the limit of both a unit's name and a file's.
const maxName = 255

var (
	types      = []string{"service", "socket", "device", "mount", "automount", "swap", "target", "path", "timer", "slice", "scope"}
	aliasTypes = []string{"service", "socket", "device", "target", "path", "timer"}
)

// name is a valid unit name: prefix[@[instance]].suffix.
type name struct {
	prefix, instance, suffix string
	at                       bool
}

func parseName(text string) (name, error) {
	dot := strings.LastIndexByte(text, '.')
	switch {
	case len(text) > maxName:
		return name{}, fmt.Errorf("it is longer than %d bytes", maxName)
	case dot < 0 || !slices.Contains(types, text[dot+1:]):
		return name{}, errors.New("it must end in one of ." + strings.Join(types, " ."))
	case strings.HasPrefix(text, ".wh."):
		return name{}, errors.New(`in a layer, a name that starts with ".wh." deletes a file`)
	}
	for _, r := range text {
		if !isAlphanumeric(r) && !strings.ContainsRune(`:-_.\@`, r) {
			return name{}, fmt.Errorf(`it holds %q; use letters, digits and : - _ . \ @ only (see systemd-escape)`, r)
		}
	}
	n := name{suffix: text[dot+1:]}
	if n.prefix, n.instance, n.at = strings.Cut(text[:dot], "@"); n.prefix == "" {
		return name{}, errors.New("it needs a name before the type and any @")
	}
	return n, nil
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

func (n name) String() string { return n.stem() + "." + n.suffix }

func (n name) stem() string {
	if n.at {
		return n.prefix + "@" + n.instance
	}
	return n.prefix
}

func (n name) isTemplate() bool { return n.at && n.instance == "" }
func (n name) isInstance() bool { return n.instance != "" }
func (n name) template() name   { return n.with("") }

// with sets the instance of a template or an instance. A plain name stays.
func (n name) with(instance string) name {
	if n.at {
		n.instance = instance
	}
	return n
}

// mayAlias reports whether n can be a second name of target.
func (n name) mayAlias(target name) bool {
	return n.suffix == target.suffix && slices.Contains(aliasTypes, n.suffix) && n.at == target.at &&
		(n.instance == target.instance || target.isTemplate())
}

// CheckName refuses what is not a unit's name. One that passes is safe as a
// file's name and as a word of a preset line.
func CheckName(unit string) error {
	if _, err := parseName(unit); err != nil {
		return fmt.Errorf("%.300q is not a unit name: %w", unit, err)
	}
	return nil
}

// IsTemplate reports whether unit has the form of getty@.service.
func IsTemplate(unit string) bool {
	n, err := parseName(unit)
	return err == nil && n.isTemplate()
}

// Template returns the template of an instance, and any other name as it is.
func Template(unit string) string {
	if n, err := parseName(unit); err == nil {
		return n.template().String()
	}
	return unit
}

// Types returns the suffixes of unit names, without the dot.
func Types() []string { return slices.Clone(types) }

// NameFor returns the name that a unit of a path must have, as systemd-escape --path does.
func NameFor(where, suffix string) string {
	var out []byte
	for i, c := range []byte(strings.Trim(path.Clean(where), "/")) {
		switch {
		case c == '/':
			out = append(out, '-')
		case isAlphanumeric(rune(c)) || c == ':' || c == '_' || c == '.' && i > 0:
			out = append(out, c)
		default:
			out = fmt.Appendf(out, `\x%02x`, c)
		}
	}
	return cmp.Or(string(out), "-") + suffix
}

// PathOf is the reverse of NameFor.
func PathOf(unit string) string {
	stem := strings.ReplaceAll(strings.TrimSuffix(unit, path.Ext(unit)), "-", "/")
	if plain, err := strconv.Unquote(`"` + stem + `"`); err == nil {
		stem = plain
	}
	return path.Clean("/" + stem)
}
