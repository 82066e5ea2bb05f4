package fragment

import (
	"io/fs"
	"regexp"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

// checkMode unsets a mode that it refuses.
func (c *checker) checkMode(field **int, entry document.Cursor) {
	if *field == nil {
		return
	}
	mode, at := **field, entry.At("mode")
	digits, _ := strconv.Atoi(strings.TrimSpace(at.Value())) // 0o644 gives 0, which is not usual.
	meant, err := strconv.ParseInt(strconv.Itoa(mode), 8, 0)
	octalDigits := err == nil && !strings.HasPrefix(strings.TrimSpace(at.Value()), "0") && meant <= 0o7777
	mistake := octalDigits && usual(int(meant)) && (!usual(mode) || mode > 0o7777)
	switch {
	case mistake && mode > 0o777:
		at.Errorf("mode %d is decimal, and means %#o; write %#o in YAML, or %d in JSON", mode, mode, meant, meant)
		*field = nil
	case mistake:
		at.Warnf("mode %d is decimal, and means %#o; if you meant %#o, write that in YAML, or %d in JSON", mode, mode, meant, meant)
	case !usual(mode) && digits > 0 && digits <= 0o777 && usual(digits):
		at.Warnf("mode %#o is octal, and means %s; if you meant the decimal %d, write %#o", mode, fs.FileMode(mode).String()[1:], digits, digits)
	case mode < 0 || mode > 0o7777:
		at.Errorf("mode %s is out of range; write one from 0 to 07777, such as 0644", at.Value())
		*field = nil
	case mode > 0o777 && c.version < "3.6.0":
		at.Warnf("mode %#o has a setuid, setgid or sticky bit, which is kept, though Ignition drops it before spec 3.6.0; raise %s if you mean it", mode, c.versionKey)
	}
}

// checkDirectoryMode warns of a file's mode on a directory.
func checkDirectoryMode(mode *int, entry document.Cursor) {
	if mode != nil && *mode&0o444 != 0 && *mode&0o111 == 0 {
		entry.At("mode").Warnf("mode %#o lets only root enter the directory; write %#o", *mode, *mode|*mode&0o444>>2)
	}
}

// usual reports whether people choose such permissions: the owner reads, each
// class has no more than the one before, and nobody writes without reading.
func usual(mode int) bool {
	owner, group, other := mode>>6&7, mode>>3&7, mode&7
	return owner&4 != 0 && group&^owner == 0 && other&^group == 0 && group&6 != 2 && other&6 != 2
}

var (
	publicKey = regexp.MustCompile(`^\s*(#|$)|(^|\s)(ssh|ecdsa|sk)-\S+\s+\S`)
	// cryptHash matches what crypt(3) writes, old DES included, and the marks that lock an account.
	cryptHash = regexp.MustCompile(`^(x?$|[*!$]|[./0-9A-Za-z]{13}$)`)
)

func (c *checker) checkUser(user *types.PasswdUser, at document.Cursor) {
	c.needs("3.2.0", at, "shouldExist")
	c.checkName(&user.Name, nil, at)
	for _, key := range at.At("sshAuthorizedKeys").Items() {
		switch text := key.Value(); {
		case strings.Contains(text, " AAAA"): // The comment of a real key may hold anything.
		case document.Variable(text) != "":
			suspectPlaceholder(key)
		case !publicKey.MatchString(text):
			key.Warnf("this is no SSH public key, so it lets nobody in; paste the line from the .pub file")
		}
	}
	checkHash(user.PasswordHash, at)
	user.SSHAuthorizedKeys, user.Groups = distinct(user.SSHAuthorizedKeys), distinct(user.Groups)
}

// checkHash drops the line break that ends a YAML block.
func checkHash(hash *string, account document.Cursor) {
	if hash == nil {
		return
	}
	*hash = strings.TrimSpace(*hash)
	switch at := account.At("passwordHash"); {
	// A real hash is full of $x.
	case document.Placeholder(*hash) != "", strings.HasPrefix(*hash, "$") && strings.Count(*hash, "$") == 1:
		suspectPlaceholder(at)
	case !cryptHash.MatchString(*hash):
		at.Warnf("this is no password hash, so no password will match it; make one with openssl passwd -6")
	}
}

// distinct drops empty and repeated items, which change nothing in a set.
func distinct[T ~string](items []T) []T {
	seen := map[T]bool{"": true}
	var kept []T
	for _, item := range items {
		if !seen[item] {
			seen[item] = true
			kept = append(kept, item)
		}
	}
	return kept
}

// In a unit ${X} is systemd's own, and {{.X}} may be a format for podman or oc.
var (
	templateInUnit = regexp.MustCompile(`\{\{+-? *[\w.$"].*?\}\}+|\{%[ -].*?%\}`)
	literalInUnit  = regexp.MustCompile(`^\s*[#;]|(?i:format|template|inspect|tag=)|\s-f[\s=]*["']?\{\{`)
	blankInUnit    = regexp.MustCompile(`(?m)^[^#;\n]*?(<[A-Z][A-Z_]{2,}>)`)
	continuation   = strings.NewReplacer("\\\n", " ")
)

// checkUnitStart looks at the first line that counts, which must open a section.
func checkUnitStart(at document.Cursor) {
	offset := 0
	for line := range strings.Lines(at.Value()) {
		start := offset
		offset += len(line)
		if line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		switch at = at.Within(start); {
		case line[0] == '[' && strings.IndexByte(line, ']') == len(line)-1, line[0] == '{':
		case line == strings.TrimSpace(at.Value()) && line == document.Variable(line):
			refusePlaceholder(at)
		case line[0] == '[':
			at.Warnf("the section header is not alone on its line, so systemd will not load this; keep the line breaks with contents: |")
		case fetch.Scheme(line) == "data":
			at.Warnf("a unit's contents are plain text, so this URL is not decoded; write the text itself, below contents: |")
		default:
			at.Warnf("systemd ignores what comes before the first section; start the text with a line such as [Unit] or [Service]")
		}
		return
	}
}

// checkUnitText refuses a template's tags in the text of a unit.
func checkUnitText(at document.Cursor) {
	checkUnitStart(at)
	at.SuspectMarker()
	if !strings.ContainsAny(at.Value(), "{<") {
		return
	}
	for line := range strings.Lines(continuation.Replace(at.Value())) {
		if found := templateInUnit.FindString(line); found != "" && !literalInUnit.MatchString(line) {
			at.Within(strings.Index(at.Text, found)).Errorf("%.80s is an unexpanded placeholder; %s, or, if it is meant as text, declare the unit's file under storage.files", found, document.ExpandFirst)
			return
		}
	}
	if found := blankInUnit.FindStringSubmatch(at.Value()); found != nil {
		at.Within(strings.Index(at.Text, found[0])).WarnOfPlaceholder(found[1])
	}
}
