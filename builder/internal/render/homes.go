package render

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/hostlayer/hostlayer/builder/internal/spec"
	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// keyDirMarkers are the files that make CoreOS's sshd read authorized_keys.d.
var keyDirMarkers = []string{
	"/usr/libexec/ssh-key-dir",
	"/etc/ssh/sshd_config.d/40-ssh-key-dir.conf",
	"/etc/ssh/sshd_config.d/40-authorized-keys-file.conf",
	"/etc/ssh/sshd_config.d/40-rhcos-defaults.conf",
}

var (
	coreOSRelease = regexp.MustCompile(`(?m)^(ID=["']?(rhcos|scos)|VARIANT_ID=["']?coreos)["']?$`)
	keyLine       = regexp.MustCompile(`^#|(^|\s)(ssh|ecdsa|sk)-\S+\s+\S`)
)

// makeHomes adds home directories and SSH keys to their users' layers.
func (r *renderer) makeHomes(declared []*entry, p *passwd) {
	applied := map[string]bool{}
	for _, user := range p.users {
		applied[user.Name] = !user.Absent
	}
	keyFile := ".ssh/authorized_keys"
	if r.readsKeyDir() {
		keyFile = ".ssh/authorized_keys.d/ignition"
	}
	for _, user := range r.spec.Users {
		if !applied[user.Name] {
			continue
		}
		row, _ := p.FindUser(user.Name)
		if p.made[user.Name] && !user.NoCreateHome {
			r.makeHome(user, row, p)
		}
		if err := r.writeKeys(user, row, keyFile, p); err != nil {
			r.problems.Errorf(user.Place, "the SSH keys of %s are refused: %v", user.Name, err)
		}
	}
	// A home that is only the parent of a declared file is its user's all the same.
	homes := map[int]userHome{}
	for _, row := range p.Passwd.Rows() {
		uid, _ := row.ID(accounts.PasswdUID)
		if applied[row[accounts.Name]] || uid == 0 || uid >= firstUserID && uid <= lastUserID {
			if home, err := tree.Resolve(r.view, row.Field(accounts.PasswdHome)); err == nil {
				r.adopt(home, row, p)
				if uid != 0 && layers.IsState(home) && !slices.Contains(layers.StateRoots(), home) {
					homes[uid] = userHome{home, row}
				}
			}
		}
	}
	// So are the directories between it and the user's own file, such as ~/.config.
	for _, e := range declared {
		home, ok := homes[e.UID]
		for dir := path.Dir(e.Path); ok && dir != home.dir && tree.Within(dir, home.dir); dir = path.Dir(dir) {
			if parent := r.view.entries[dir]; parent != nil && parent.Implied && parent.User == "" {
				p.own(parent, home.row)
			}
		}
	}
}

type userHome struct {
	dir string
	row accounts.Row
}

func (r *renderer) readsKeyDir() bool {
	release, _ := tree.Read(r.view.below, "/etc/os-release")
	return coreOSRelease.Match(release) ||
		slices.ContainsFunc(keyDirMarkers, func(name string) bool { return exists(r.view, name) })
}

// makeHome passes over a home that no image can hold, such as /dev/null.
func (r *renderer) makeHome(user spec.User, row accounts.Row, p *passwd) {
	home, err := tree.Resolve(r.view, row[accounts.PasswdHome])
	if err != nil || checkPath(home, "") != nil || home == "/nonexistent" || slices.Contains(layers.StateRoots(), home) {
		return
	}
	if !exists(r.view, home) {
		e := entryOf(tarball.Dir(home, 0o755), noLayer)
		e.Implied = true
		if err := r.view.put(e); err != nil {
			r.problems.Errorf(user.Place, "the home directory of %s is refused: %v", user.Name, err)
			return
		}
	}
	if e := r.adopt(home, row, p); e != nil && e.rank == noLayer {
		e.rank, e.Implied = user.Rank, layers.IsState(home)
	}
}

// adopt gives a directory to a user, unless the base or a config has decided on it.
func (r *renderer) adopt(dir string, row accounts.Row, p *passwd) *entry {
	e := r.view.entries[dir]
	shared := dir != "/root" && slices.Contains(layers.StateRoots(), dir)
	if e == nil || !e.Implied || e.User != "" && e.User != row[accounts.Name] || shared {
		return nil
	}
	e.Mode = 0o700
	p.own(e, row)
	return e
}

func (p *passwd) own(e *entry, row accounts.Row) {
	e.UID, _ = row.ID(accounts.PasswdUID)
	e.GID, _ = row.ID(accounts.PasswdGID)
	e.User, e.Group = row[accounts.Name], p.gids.holder[e.GID]
}

func (r *renderer) writeKeys(user spec.User, row accounts.Row, keyFile string, p *passwd) error {
	data, err := keyLines(user.SSHAuthorizedKeys)
	if err != nil || len(data) == 0 {
		return err
	}
	home := row.Field(accounts.PasswdHome)
	if !path.IsAbs(home) {
		return errors.New("the user has no home directory: set homeDir")
	}
	e := entryOf(tarball.Regular(path.Join(home, keyFile), 0o600, data), user.Rank)
	e.at, e.Overrides = user.Place, user.Overrides
	p.own(e, row)
	spelled := e.Path
	if err := r.resolve(e); err != nil {
		return err
	}
	p.keyFiles[user.Name] = e.Path
	old, _ := r.view.Node(e.Path)
	switch other := r.view.entries[e.Path]; {
	case other != nil && other.node != nil && other.Type == layers.TypeFile:
		// Neither source of keys may lock the other's owners out.
		if len(other.data) > 0 && other.data[len(other.data)-1] != '\n' {
			data = append([]byte{'\n'}, data...)
		}
		other.data = slices.Concat(other.data, data)
	case other != nil || old.Type == layers.TypeDir:
		return fmt.Errorf("something else is at %s: remove that, or give the user a homeDir of its own", e.Path)
	default:
		if err := r.view.put(e); err != nil {
			return err
		}
	}
	for dir := path.Dir(spelled); dir != path.Clean(home); dir = path.Dir(dir) {
		if resolved, err := tree.Resolve(r.view, dir); err == nil {
			r.adopt(resolved, row, p)
		}
	}
	return nil
}

// keyLines takes several keys in one entry, as OpenShift's installer writes
// them, but no further line that is not a key of its own.
func keyLines(keys []string) ([]byte, error) {
	var data []byte
	for i, key := range keys {
		lines := strings.FieldsFunc(key, func(c rune) bool { return c == '\n' || c == '\r' })
		lines = slices.DeleteFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "" })
		for _, line := range lines {
			line = strings.TrimSpace(line)
			if strings.ContainsFunc(line, func(c rune) bool { return c != '\t' && unicode.IsControl(c) }) {
				return nil, fmt.Errorf("key %d holds a control character: remove it", i+1)
			}
			if len(lines) > 1 && !keyLine.MatchString(line) {
				return nil, fmt.Errorf("key %d has a line break, and a line that is no public key: put each key on one line", i+1)
			}
			data = append(append(data, line...), '\n')
		}
	}
	return data, nil
}
