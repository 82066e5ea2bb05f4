// Package accounts reads and writes passwd, group, shadow and gshadow.
package accounts

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/hostlayer/hostlayer/internal/tree"
)

// The account files. Bases made by rpm-ostree keep system accounts in the last two.
const (
	PasswdPath    = "/etc/passwd"
	GroupPath     = "/etc/group"
	ShadowPath    = "/etc/shadow"
	GShadowPath   = "/etc/gshadow"
	LibPasswdPath = "/usr/lib/passwd"
	LibGroupPath  = "/usr/lib/group"
)

// The columns of a Row.
const (
	// Name and Password are in all four files.
	Name     = 0
	Password = 1

	PasswdUID   = 2
	PasswdGID   = 3
	PasswdGecos = 4
	PasswdHome  = 5
	PasswdShell = 6

	GroupGID = 2
	// Members is in group and in gshadow.
	Members = 3

	ShadowChanged = 2
	ShadowExpires = 7

	GShadowAdmins = 2
)

// MaxID is the highest user or group ID; the next means "no ID" to the kernel.
const MaxID = 1<<32 - 2

const maxNameLength = 32

// DB holds a tree's account files. A missing file is an empty Table.
type DB struct {
	Passwd, Group, Shadow, GShadow *Table
	LibPasswd, LibGroup            *Table
}

// Paths returns the account files of /etc.
func Paths() []string { return []string{PasswdPath, GroupPath, ShadowPath, GShadowPath} }

// Load reads the account files of fsys.
func Load(fsys tree.FS) (*DB, error) {
	var failures error
	read := func(name string) *Table {
		data, err := tree.Read(fsys, name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, fmt.Errorf("read %s: %w", name, err))
		}
		return Parse(data)
	}
	db := &DB{
		Passwd: read(PasswdPath), Group: read(GroupPath), Shadow: read(ShadowPath), GShadow: read(GShadowPath),
		LibPasswd: read(LibPasswdPath), LibGroup: read(LibGroupPath),
	}
	if failures != nil {
		return nil, failures
	}
	return db, nil
}

// Tables returns the tables of /etc by their paths.
func (db *DB) Tables() map[string]*Table {
	return map[string]*Table{PasswdPath: db.Passwd, GroupPath: db.Group, ShadowPath: db.Shadow, GShadowPath: db.GShadow}
}

// FindUser returns a user's row from /etc/passwd, or else from /usr/lib/passwd.
func (db *DB) FindUser(name string) (Row, bool) { return first(name, db.Passwd, db.LibPasswd) }

// FindGroup is FindUser for groups.
func (db *DB) FindGroup(name string) (Row, bool) { return first(name, db.Group, db.LibGroup) }

func first(name string, local, lib *Table) (Row, bool) {
	if row, ok := local.Get(name); ok {
		return row, true
	}
	return lib.Get(name)
}

// UID returns a user's ID.
func (db *DB) UID(name string) (int, bool) {
	row, _ := db.FindUser(name)
	return row.ID(PasswdUID)
}

// GID returns a group's ID.
func (db *DB) GID(name string) (int, bool) {
	row, _ := db.FindGroup(name)
	return row.ID(GroupGID)
}

// CheckName refuses a user or group name that useradd would refuse.
func CheckName(name string) error {
	body := strings.TrimSuffix(name, "$")
	switch {
	case len(name) > maxNameLength:
		return fmt.Errorf("the name %q is longer than %d characters: shorten it", name, maxNameLength)
	case strings.ContainsFunc(body, notInName) || strings.HasPrefix(body, "-"):
		return fmt.Errorf("%q is not an account name: use letters, digits, dots, underscores and hyphens, and start with a letter", name)
	case strings.Trim(body, "0123456789") == "" || body == "." || body == "..":
		return fmt.Errorf("%q would be read as an ID or a path, not as an account name: start it with a letter", name)
	}
	return nil
}

func notInName(c rune) bool {
	return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '.' && c != '_' && c != '-'
}
