package review

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/hostlayer/hostlayer/internal/disruption"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/textdiff"
	"github.com/hostlayer/hostlayer/layers"
)

// Globs names the private files whose contents a diff shows all the same.
type Globs []string

// Check refuses a glob that could match nothing.
func (g Globs) Check() error {
	for _, glob := range g {
		if _, err := path.Match(glob, ""); err != nil || glob == "" {
			return errdefs.Errorf(errdefs.BadInput, "%q is no pattern: write one such as '/etc/sudoers.d/*'", glob)
		}
	}
	return nil
}

// match tries each name and the directories above it, whole and by their last part.
func (g Globs) match(names ...string) bool {
	// With no slash in sight, a * matches across directories.
	matches := func(glob, name string) bool {
		flat := strings.NewReplacer("/", "\x00")
		matched, _ := path.Match(flat.Replace(glob), flat.Replace(name))
		return matched
	}
	return slices.ContainsFunc(g, func(glob string) bool {
		glob = strings.TrimSuffix(glob, "/")
		for _, name := range names {
			for ; len(name) > 1; name = path.Dir(name) {
				if matches(glob, name) || matches(glob, name[1:]) || matches(glob, path.Base(name)) {
					return true
				}
			}
		}
		return false
	})
}

// KeyChange is an SSH key that one side has and the other lacks, or has with
// other options or another comment.
type KeyChange struct {
	Change disruption.Kind `json:"change"`
	// User is empty for a file that is no declared user's, and Path for keys that the MCO writes.
	User string `json:"user,omitempty"`
	Path string `json:"path,omitempty"`
	// Type and Fingerprint are as ssh-keygen -l has them, and empty for a line that is no key.
	Type        string `json:"type"`
	Fingerprint string `json:"fingerprint"`
	Comment     string `json:"comment"`
	// Options are named without their values, which may hold secrets.
	Options []string `json:"options,omitempty"`

	// id tells keys apart, and rest the ways in which one key is listed.
	id, rest string
}

func (k KeyChange) line() string {
	name, details := strings.TrimSpace(k.Fingerprint+" "+k.Comment), []string{k.Type}
	if k.Fingerprint == "" {
		name, details = "a line that is no valid key", nil
	}
	if len(k.Options) > 0 {
		details = append(details, "options "+strings.Join(k.Options, ","))
	}
	if k.User != "" {
		return changeLine(k.Change, name, append(details, "for "+k.User)...)
	}
	return changeLine(k.Change, name, append(details, "in "+k.Path)...)
}

// parseKeys reads an authorized_keys file.
func parseKeys(text string) (keys []KeyChange) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		key, comment, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
		if err != nil {
			keys = append(keys, KeyChange{id: line})
			continue
		}
		k := KeyChange{Type: key.Type(), Fingerprint: ssh.FingerprintSHA256(key), Comment: comment, rest: fmt.Sprintf("%q %q", options, comment)}
		k.id = k.Fingerprint
		for _, option := range options {
			name, _, _ := strings.Cut(option, "=")
			k.Options = append(k.Options, name)
		}
		keys = append(keys, k)
	}
	return keys
}

// compareKeys lists the removed keys first.
func compareKeys(before, after, user, file string) (changes []KeyChange) {
	a, b := parseKeys(before), parseKeys(after)
	// only returns the keys that others lacks as they are, and the IDs of those.
	only := func(keys, others []KeyChange) ([]KeyChange, map[string]bool) {
		listed, ids := map[[2]string]bool{}, map[string]bool{}
		for _, k := range others {
			listed[[2]string{k.id, k.rest}] = true
		}
		return slices.DeleteFunc(slices.Clone(keys), func(k KeyChange) bool {
			same := listed[[2]string{k.id, k.rest}]
			ids[k.id] = ids[k.id] || !same
			return same
		}), ids
	}
	removed, wasListed := only(a, b)
	added, isListed := only(b, a)
	for _, k := range removed {
		if k.Change, k.User, k.Path = disruption.Removed, user, file; !isListed[k.id] {
			changes = append(changes, k)
		}
	}
	for _, k := range added {
		if k.Change, k.User, k.Path = disruption.Added, user, file; wasListed[k.id] {
			k.Change = disruption.Changed
		}
		changes = append(changes, k)
	}
	return changes
}

// isKeyFile knows the usual places of sshd's AuthorizedKeysFile.
func isKeyFile(name string) bool {
	return strings.HasPrefix(path.Base(name), "authorized_keys") || strings.HasPrefix(path.Base(path.Dir(name)), "authorized_keys")
}

// addKeys lists the keys that differ in a changed path, if that holds any.
func (d *Diff) addKeys(change disruption.Change[layers.Managed], from, to *Image) error {
	user := ""
	for _, u := range slices.Concat(from.contents.Summary.Users, to.contents.Summary.Users) {
		if u.KeyFile == change.Name {
			user = u.Name
		}
	}
	if user == "" && !isKeyFile(change.Name) {
		return nil
	}
	var texts [2]string
	for i, file := range []textdiff.File{from.text("a", change.Before), to.text("b", change.After)} {
		if file.Read == nil {
			continue
		}
		if file.Size > textdiff.MaxSize {
			d.Notes = append(d.Notes, change.Name+" is too large for its SSH keys to be listed")
			return nil
		}
		data, err := file.Read()
		if err != nil {
			return err
		}
		texts[i] = string(data)
	}
	d.SSHKeys = append(d.SSHKeys, compareKeys(texts[0], texts[1], user, change.Name)...)
	return nil
}

// HidesPrivate reports whether Globs could show more.
func (d *Diff) HidesPrivate() bool {
	return slices.ContainsFunc(d.Changes, func(c PathChange) bool {
		return c.Withheld == textdiff.Private && !slices.ContainsFunc(d.SSHKeys, func(k KeyChange) bool { return k.Path == c.Path })
	})
}
