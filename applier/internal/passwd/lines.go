package passwd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// lists have a line for each user or login shell, in no order. Packages and
// administrators both add to them.
var lists = []string{"/etc/shells", "/etc/ftpusers", "/etc/cron.allow", "/etc/cron.deny", "/etc/at.allow", "/etc/at.deny"}

// Paths returns the files that are merged line by line.
func Paths() []string { return slices.Concat(accounts.Paths(), accounts.RangePaths(), lists) }

// mergeLineFiles adds to files the lists and the subordinate IDs that the host and the new image both have.
// Where only one of them has a list, there is nothing to merge.
func (m *merger) mergeLineFiles(u Update, files map[string][]byte) error {
	for _, name := range slices.Concat(accounts.RangePaths(), lists) {
		old, errOld := tree.Read(u.Old, name)
		local, errLocal := tree.Read(u.Host, name)
		next, errNext := u.New.ReadFile(name)
		err := errors.Join(tree.IgnoreMissing(errOld), tree.IgnoreMissing(errLocal), tree.IgnoreMissing(errNext))
		switch deleted := errOld == nil && errLocal != nil; {
		case err != nil, errNext != nil, deleted, u.OldManaged[name], u.NewManaged[name]:
		case slices.Contains(accounts.RangePaths(), name):
			files[name], err = m.mergeRanges(name, old, local, next, u.New)
		case errOld == nil && string(local) == string(old):
			// The host may have a copy for the sake of its mode.
			files[name] = next
		case errLocal == nil:
			files[name] = mergeLines(old, local, next, func(string) bool { return true })
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// mergeLines returns local with those of the selected lines added or dropped that the images add or drop.
func mergeLines(old, local, next []byte, selected func(line string) bool) []byte {
	split := func(data []byte) (lines []string) {
		for line := range strings.Lines(string(data)) {
			lines = append(lines, strings.TrimSuffix(line, "\n")+"\n")
		}
		return lines
	}
	was, is := split(old), split(next)
	lines := slices.DeleteFunc(split(local), func(line string) bool {
		return selected(line) && slices.Contains(was, line) && !slices.Contains(is, line)
	})
	for _, line := range is {
		if selected(line) && !slices.Contains(was, line) && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return []byte(strings.Join(lines, ""))
}

func isNIS(line string) bool { return line[0] == '+' || line[0] == '-' }

// mergeRanges merges subordinate IDs user by user. A user keeps its ranges, since
// its containers' files have those IDs, unless the image changes how many it has.
func (m *merger) mergeRanges(file string, old, local, next []byte, image tree.FS) ([]byte, error) {
	sizes := func(data []byte) map[string]int {
		total := map[string]int{}
		for _, r := range accounts.ParseRanges(data) {
			total[r.Name] += r.Count
		}
		return total
	}
	was, have, is := sizes(old), sizes(local), sizes(next)
	follows := func(name string) bool {
		_, here := m.host.FindUser(name)
		if !here && m.next.hasUser(name) {
			return false
		}
		// One that the image drops is locked and keeps its range. One that comes back gets it again.
		return is[name] > 0 && (have[name] == was[name] && is[name] != was[name] || have[name] == 0 && m.arrived[name])
	}
	defs, err := accounts.LoadLoginDefs(image)
	if err != nil {
		return nil, err
	}
	var past, arriving []accounts.Range
	for _, g := range slices.Backward(m.ledger.Given[file]) {
		past = append(past, accounts.Range{Name: g.Name, Start: g.ID, Count: g.Count})
	}
	kept := accounts.ParseRanges(accounts.EditRanges(local, follows, nil))
	for _, want := range accounts.ParseRanges(next) {
		if !follows(want.Name) {
			continue
		}
		// The user's present places come first, then those that it had, then the image's.
		var choices []accounts.Range
		taken := slices.Concat(kept, arriving)
		for _, r := range accounts.ParseRanges(local) {
			if r.Name == want.Name {
				choices = append(choices, accounts.Range{Name: r.Name, Start: r.Start, Count: want.Count})
			}
		}
		for _, r := range past {
			if r.Name != want.Name {
				taken = append(taken, r)
			} else if r.Count == want.Count {
				choices = append(choices, r)
			}
		}
		choices = append(choices, want)
		if i := slices.IndexFunc(choices, func(r accounts.Range) bool { return !slices.ContainsFunc(taken, r.Overlaps) }); i >= 0 {
			arriving = append(arriving, choices[i])
		} else if free, ok := defs.FreeRange(file, want, slices.Concat(taken, accounts.ParseRanges(next))); ok {
			arriving = append(arriving, free)
		} else {
			m.warnings = append(m.warnings, fmt.Sprintf("%s has no room for a range of %q: raise its limit in /etc/login.defs, and add one with usermod", file, want.Name))
		}
	}
	return accounts.EditRanges(local, follows, arriving), nil
}
