package packages

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// dracutSettings is written by the scripts, for the installation alone.
const dracutSettings = "/etc/dracut.conf.d/zz-hostlayer.conf"

// leftOut are patterns for what the layer leaves as the base has it, with all below them.
var leftOut = []string{
	// The build machine's, and the container's.
	"/dev", "/proc", "/sys", "/run", "/tmp", "/var/tmp", "/root", "/var/roothome",
	"/etc/resolv.conf", "/etc/hosts", "/etc/hostname", "/etc/mailname",
	// What every host must make for itself.
	"/etc/machine-id", "/var/lib/dbus/machine-id", "/var/lib/systemd/random-seed", "/var/lib/systemd/credential.secret",
	"/etc/ssh/ssh_host_*", "/etc/ssl/private/ssl-cert-snakeoil.key", "/etc/ssl/certs/ssl-cert-snakeoil.pem",
	// The package manager's downloads, history and logins.
	"/var/cache/apt", "/var/lib/apt/lists", "/var/cache/dnf", "/var/cache/libdnf5", "/var/cache/yum", "/var/lib/dnf",
	"/usr/lib/sysimage/libdnf5/transaction_history.sqlite*", "/var/lib/rhsm", "/var/log/rhsm", "/etc/yum.repos.d/redhat.repo",
	"/var/lib/dpkg/*-old", "/etc/*-", "/etc/.pwd.lock",
	// Boot entries are the host's to write.
	"/boot/loader",
	// The scripts' own.
	"/usr/sbin/policy-rc.d", dracutSettings,
	layers.Dir,
}

// usbRules is filled by Debian's usbguard with the devices of the machine that installs it.
const usbRules = "/etc/usbguard/rules.conf"

// filesLeftOut keep their directories, which services expect.
var filesLeftOut = []string{"/var/log", "/var/cache"}

func isLeftOut(name string, file tarball.File) bool {
	if file.Type != layers.TypeDir && slices.ContainsFunc(filesLeftOut, func(dir string) bool { return tree.Within(name, dir) }) {
		return true
	}
	return matchesOrBelow(leftOut, name)
}

// matchesOrBelow reports whether a pattern matches name or a directory above it.
func matchesOrBelow(patterns []string, name string) bool {
	for ; name != "/"; name = path.Dir(name) {
		for _, pattern := range patterns {
			if matched, _ := path.Match(pattern, name); matched {
				return true
			}
		}
	}
	return false
}

// clean takes out what belongs to this machine or to this run.
func (c *changes) clean(mounts []Mount) {
	var points []string
	for _, name := range append([]string{"/etc/resolv.conf", dracutSettings}, mountPaths(mounts)...) {
		// A mount follows symlinks, as /etc/resolv.conf often is one.
		if resolved, err := tree.Resolve(c.base, name); err == nil {
			points = append(points, resolved)
		}
	}
	maps.DeleteFunc(c.files, isLeftOut)
	if rules, ok := c.files[usbRules]; ok && !exists(c.base, usbRules) {
		rules.Data = nil
		c.files[usbRules] = rules
	}
	for _, name := range points {
		c.forget(name)
		for dir := path.Dir(name); dir != "/" && c.files[dir].Type == layers.TypeDir && len(c.Names(dir)) == 0; dir = path.Dir(dir) {
			delete(c.files, dir)
		}
	}
}

func mountPaths(mounts []Mount) (paths []string) {
	for _, mount := range mounts {
		paths = append(paths, mount.Path)
	}
	return paths
}

var privateKey = regexp.MustCompile(`(?m)^-----BEGIN [A-Z ]*PRIVATE KEY-----`)

// privateKeys lists those in the places where a package's script would make one.
func (c *changes) privateKeys() (names []string) {
	for name, file := range c.files {
		if (tree.Within(name, "/etc") || layers.IsState(name)) && privateKey.Match(file.Data) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// tmpfilesPath sorts last, so that a package's own line for a path wins.
const tmpfilesPath = "/usr/lib/tmpfiles.d/zz-hostlayer-packages.conf"

// plainWord needs no quoting in a tmpfiles.d line, and holds no specifier.
var plainWord = regexp.MustCompile(`^[\w./@+-]+$`)

// declareStateDirs has systemd make the packages' new directories in /var. An
// image's /var reaches a host only when that is installed.
func (c *changes) declareStateDirs() error {
	db, err := accounts.Load(c)
	if err != nil {
		return err
	}
	var lines strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		dir := c.files[name]
		if _, existed := c.base.Node(name); !existed && dir.Type == layers.TypeDir && tree.Within(name, "/var") && plainWord.MatchString(name) {
			fmt.Fprintf(&lines, "d %s %04o %s %s -\n", name, dir.Mode, nameOf(dir.UID, db.Passwd, db.LibPasswd), nameOf(dir.GID, db.Group, db.LibGroup))
		}
	}
	if lines.Len() > 0 {
		c.files[tmpfilesPath] = tarball.Regular(tmpfilesPath, 0o644, []byte(lines.String()))
	}
	return nil
}

// nameOf prefers the name, since a host may have given the account another ID.
func nameOf(id int, tables ...*accounts.Table) string {
	const idColumn = 2
	for _, table := range tables {
		if table == nil {
			continue
		}
		for _, row := range table.Rows() {
			if has, ok := row.ID(idColumn); ok && has == id && plainWord.MatchString(row.Field(accounts.Name)) {
				return row.Field(accounts.Name)
			}
		}
	}
	return strconv.Itoa(id)
}
