package fragment

import (
	"io/fs"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/config/document"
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
	slip := octalDigits && usual(int(meant)) && (!usual(mode) || mode > 0o7777)
	switch {
	case slip && mode > 0o777:
		at.Errorf("mode %d is decimal, and means %#o; write %#o in YAML, or %d in JSON", mode, mode, meant, meant)
		*field = nil
	case slip:
		at.Warnf("mode %d is decimal, and means %#o; if you meant %#o, write that in YAML, or %d in JSON", mode, mode, meant, meant)
	case !usual(mode) && digits > 0 && digits <= 0o777 && usual(digits):
		at.Warnf("mode %#o is octal, and means %s; if you meant the decimal %d, write %#o", mode, fs.FileMode(mode).String()[1:], digits, digits)
	case mode < 0 || mode > 0o7777:
		at.Errorf("mode %s is out of range; write one from 0 to 07777, such as 0644", at.Value())
		*field = nil
	case mode > 0o777 && c.version < "3.6.0":
		at.Warnf("mode %#o has a setuid, setgid or sticky bit, which is kept, though Ignition drops it before spec 3.6.0; raise ignition.version if you mean it", mode)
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
