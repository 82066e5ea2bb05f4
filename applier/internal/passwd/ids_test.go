package passwd_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/passwd"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

func (s system) with(name, text string) system {
	s = s.edit()
	s.files[name] = text
	return s
}

func mergeWhole(t *testing.T, old, local, next system) *passwd.Merged {
	t.Helper()
	merged, err := passwd.Merge(passwd.Update{Old: old, Host: local, New: next, OldSummary: old.summary, NewSummary: next.summary}, &passwd.Ledger{})
	testkit.Must(t, err)
	return merged
}

func TestMergeOfSubordinateIDs(t *testing.T) {
	const file = "/etc/subuid"
	ann := base.add("ann", 1000, "*", false)
	for name, c := range map[string]struct{ old, local, next, want string }{
		"a user of an older builder gets a range": {"", "", "ann:100000:10\n", "ann:100000:10\n"},
		"a range that was removed stays so":       {"ann:100000:10\n", "", "ann:100000:10\n", ""},
		"a range that the image drops stays":      {"ann:100000:10\n", "ann:100000:10\n", "", "ann:100000:10\n"},
		"an edited range stays":                   {"ann:100000:10\n", "ann:300000:50\n", "ann:100000:20\n", "ann:300000:50\n"},
		"a range grows in its place":              {"ann:100000:10\n", "ann:300000:10\n", "ann:100000:20\n", "ann:300000:20\n"},
		"a second range arrives":                  {"ann:100000:10\n", "ann:100000:10\n", "ann:100000:10\nann:200000:5\n", "ann:100000:10\nann:200000:5\n"},
		"a range by number is in the way":         {"", "2000:100005:10\n", "ann:100000:10\n", "2000:100005:10\nann:100015:10\n"},
		"no gap is left":                          {"", "all:100000:600000000\n", "ann:100000:10\n", "all:100000:600000000\n"},
	} {
		t.Run(name, func(t *testing.T) {
			merged := mergeWhole(t, ann.with(file, c.old), ann.with(file, c.local), ann.with(file, c.next))
			if got := string(merged.Files[file]); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if warned := len(merged.Warnings) > 0; warned != strings.HasPrefix(c.local, "all") {
				t.Errorf("the warnings are %q", merged.Warnings)
			}
		})
	}
}

func TestClashes(t *testing.T) {
	fixed := func(id int) system {
		return base.add("nfs", id, "*", false).declare(layers.User{Name: "nfs", Fields: []string{layers.FieldID}})
	}
	local := base.add("local", 1500, "*", false)
	both := local.add("nfs", 1001, "*", false)
	for name, c := range map[string]struct {
		old, local, next system
		// want has the holder, the ID that nfs gets, and whether the host has lived with that.
		want string
	}{
		"a free ID":                   {base, local, fixed(1501), ""},
		"a taken ID":                  {base, local, fixed(1500), "local 1000 false"},
		"renumbered by the release":   {fixed(1500), both, fixed(1500), "local 1001 true"},
		"the config moves to a taken": {fixed(1001), both, fixed(1500), "local 1001 false"},
		"the config moves to a free":  {fixed(1001), both, fixed(1600), " 1001 false"},
	} {
		t.Run(name, func(t *testing.T) {
			var got string
			for _, clash := range mergeWhole(t, c.old, c.local, c.next).Clashes {
				got += fmt.Sprintf("%s %d %t", clash.Holder, clash.Gets, clash.Known)
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
