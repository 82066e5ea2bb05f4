package accounts

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tree"
)

// The files of subordinate IDs, which rootless containers need.
const (
	SubUIDPath = "/etc/subuid"
	SubGIDPath = "/etc/subgid"
)

// RangePaths returns both files of subordinate IDs.
func RangePaths() []string { return []string{SubUIDPath, SubGIDPath} }

// Range is a line of such a file. A user may have several.
type Range struct {
	Name         string
	Start, Count int
}

// parseRange is false for a comment, and for whatever else is no range.
func parseRange(line string) (Range, bool) {
	row := Row(strings.Split(strings.TrimSpace(line), ":"))
	start, hasStart := row.ID(1)
	count, hasCount := row.ID(2)
	return Range{row[Name], start, count}, isAccount(row) && hasStart && hasCount
}

// ParseRanges returns the ranges of a file.
func ParseRanges(data []byte) (ranges []Range) {
	for line := range strings.Lines(string(data)) {
		if r, ok := parseRange(line); ok {
			ranges = append(ranges, r)
		}
	}
	return ranges
}

// EditRanges returns a file without the lines of the users that drop selects, and with more at its end.
func EditRanges(data []byte, drop func(name string) bool, more []Range) []byte {
	edited := []byte{}
	for line := range strings.Lines(string(data)) {
		if r, ok := parseRange(line); !ok || !drop(r.Name) {
			edited = append(append(edited, strings.TrimSuffix(line, "\n")...), '\n')
		}
	}
	for _, r := range more {
		edited = fmt.Appendf(edited, "%s:%d:%d\n", r.Name, r.Start, r.Count)
	}
	return edited
}

// Overlaps reports whether two ranges share an ID.
func (r Range) Overlaps(other Range) bool {
	return r.Start < other.Start+other.Count && other.Start < r.Start+r.Count
}

// LoginDefs holds the numbers that login.defs(5) sets.
type LoginDefs map[string]int

// LoadLoginDefs starts from the defaults of useradd.
func LoadLoginDefs(fsys tree.FS) (LoginDefs, error) {
	defs := LoginDefs{
		"UID_MIN": 1000, "UID_MAX": 60000,
		"SUB_UID_MIN": 100000, "SUB_UID_MAX": 600100000, "SUB_UID_COUNT": 65536,
		"SUB_GID_MIN": 100000, "SUB_GID_MAX": 600100000, "SUB_GID_COUNT": 65536,
	}
	data, err := tree.Read(fsys, "/etc/login.defs")
	for line := range strings.Lines(string(data)) {
		if words := strings.Fields(line); len(words) > 1 {
			if number, err := strconv.ParseUint(strings.Trim(words[1], `"`), 0, 32); err == nil {
				defs[words[0]] = int(number)
			}
		}
	}
	return defs, tree.IgnoreMissing(err)
}

func (d LoginDefs) forRanges(file, key string) int {
	if file == SubGIDPath {
		return d["SUB_GID_"+key]
	}
	return d["SUB_UID_"+key]
}

// RangeSize returns how many IDs a new user gets in one of RangePaths.
func (d LoginDefs) RangeSize(file string) int { return d.forRanges(file, "COUNT") }

// FreeRange moves want to the lowest gap that holds it, and is false if there is none.
func (d LoginDefs) FreeRange(file string, want Range, taken []Range) (Range, bool) {
	want.Start = d.forRanges(file, "MIN")
	for _, r := range slices.SortedFunc(slices.Values(taken), func(a, b Range) int { return cmp.Compare(a.Start, b.Start) }) {
		if want.Overlaps(r) {
			want.Start = r.Start + r.Count
		}
	}
	return want, want.Start+want.Count-1 <= d.forRanges(file, "MAX")
}
