package check

import (
	"bytes"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// This file decides what a host will surely lack. All else may come at run time.

// volatile has the directories that a host fills by itself.
var volatile = []string{"/run", "/tmp", "/dev", "/proc", "/sys", "/boot", "/efi", "/sysroot", "/media", "/etc/credstore", "/etc/credstore.encrypted"}

// within reports whether name is one of dirs, or lies in one.
func within(name string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return tree.Within(name, dir) })
}

// lacks reports whether no host will have an absolute path.
func (c *checker) lacks(name string) bool {
	resolved, _, found := tree.Find(c.host, name)
	switch {
	case found, c.Base == nil, resolved == "", strings.ContainsAny(name, "%$*?["):
		return false
	case layers.IsState(resolved), within(resolved, volatile...), within(resolved, c.Rendered.Mounts...):
		return false
	case resolved == layers.ApplierPath, within(resolved, layers.Dir):
		return false // The rendered tree leaves the applier's programs out.
	case within(resolved, "/etc"):
		// Unlike the rest it can be written, so a script that names the path may make it.
		return !c.UnderMCO && !c.isMentioned(name) && (path.Dir(name) == "/etc" || !c.isMentioned(path.Dir(name)))
	}
	return !c.hasExtensions()
}

// hasExtensions reports whether hosts may have a system extension, which adds to /usr and /opt.
func (c *checker) hasExtensions() bool {
	return c.isMentioned("/var/lib/extensions") || len(c.list("/var/lib/extensions"))+len(c.list("/etc/extensions")) > 0
}

// These start the mention of a path on a line that hands files to a container, or that changes a mode.
const (
	volumeMark = "volume:"
	chmodMark  = "chmod:"
)

// isInVolume reports whether a container is given the file, or a directory of it below the top ones.
func (c *checker) isInVolume(name string) bool {
	for ; path.Dir(name) != "/"; name = path.Dir(name) {
		if c.isMentioned(volumeMark + name) {
			return true
		}
	}
	return false
}

var programDirs = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// searchPath finds a program as systemd does.
func (c *checker) searchPath(name string) (string, bool) {
	for _, dir := range programDirs {
		if _, node, _ := tree.Find(c.host, dir+"/"+name); node.Type == layers.TypeFile {
			return dir + "/" + name, true
		}
	}
	return "", false
}

// lacksProgram is lacks for a bare name. Where /usr/local is machine state, it may be there.
func (c *checker) lacksProgram(name string) bool {
	return !slices.ContainsFunc(programDirs, func(dir string) bool { return !c.lacks(dir + "/" + name) })
}

// isMentioned reports whether a declared file names a path, a service or an account, other
// than as what a unit needs.
func (c *checker) isMentioned(word string) bool {
	if c.mentions == nil {
		c.mentions = map[string]bool{}
		for _, f := range c.files {
			c.noteMentions(f)
		}
	}
	return c.mentions[word]
}

func (c *checker) noteMentions(f *file) {
	for _, line := range f.lines("#", true) {
		key, value, _ := strings.Cut(line, "=")
		if key = strings.TrimSpace(key); key == "EnvironmentFile" || key == "WorkingDirectory" {
			continue
		}
		hasChmod := strings.Contains(line, "chmod")
		if slices.Contains(execKeys, key) {
			words := strings.Fields(value)
			words = words[min(1+scriptArgument(words), len(words)):]
			line = strings.Join(words, " ")
		}
		makesAccount := slices.ContainsFunc([]string{"useradd", "adduser", "groupadd", "addgroup"}, func(tool string) bool { return strings.Contains(line, tool) })
		hasVolume := key == "Volume" || key == "Mount" || slices.ContainsFunc([]string{" -v ", " --volume", " --mount"}, func(flag string) bool { return strings.Contains(line, flag) })
		for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(" \t\"'=;:,<>()|&`{}[]", r) }) {
			if word[0] == '/' {
				word = path.Clean(word)
				c.mentions[word] = true
				if hasChmod {
					c.mentions[chmodMark+word] = true
				}
				if hasVolume {
					c.mentions[volumeMark+word] = true
				}
				if tree.Within(word, "/var/lib/extensions") {
					c.mentions["/var/lib/extensions"] = true
				}
			} else if makesAccount || path.Ext(word) == ".service" && key != "After" && key != "Before" && key != "Conflicts" {
				c.mentions[word] = true
			}
		}
	}
}

func (c *checker) isOpenShift() bool {
	release := c.read("/usr/lib/os-release")
	return slices.ContainsFunc([]string{"OPENSHIFT_VERSION=", "ID=\"rhcos\"", "ID=rhcos", "ID=\"scos\"", "ID=scos"}, func(mark string) bool {
		return bytes.Contains(release, []byte(mark))
	})
}

// accountNames holds the users and groups that a host has once it has booted.
type accountNames struct {
	users, groups map[string]bool
	// open is set where a directory service may have more.
	open bool
}

func (c *checker) accountNames() *accountNames {
	if c.accounts != nil {
		return c.accounts
	}
	// Systemd knows root and nobody in any case, and Ignition makes core.
	a := &accountNames{users: map[string]bool{"root": true, "nobody": true}, groups: map[string]bool{"root": true, "nobody": true, "nogroup": true}}
	a.users["core"], a.groups["core"] = c.Rendered.Ostree, c.Rendered.Ostree
	c.accounts = a
	db, err := accounts.Load(c.host)
	if err != nil {
		c.err, a.open = err, true
		return a
	}
	for _, row := range slices.Concat(db.Passwd.Rows(), db.LibPasswd.Rows()) {
		a.users[row.Field(accounts.Name)] = true
	}
	for _, row := range slices.Concat(db.Group.Rows(), db.LibGroup.Rows()) {
		a.groups[row.Field(accounts.Name)] = true
	}
	for _, top := range []string{"/etc", "/usr/local/lib", "/usr/lib"} {
		for _, name := range c.list(top + "/sysusers.d") {
			if path.Ext(name) == ".conf" {
				a.addSysusers(string(c.read(top + "/sysusers.d/" + name)))
			}
		}
		for _, name := range c.list(top + "/userdb") {
			a.users[strings.TrimSuffix(name, ".user")], a.groups[strings.TrimSuffix(name, ".group")] = true, true
		}
	}
	// Red Hat's images list sss whether or not it is set up.
	a.open = c.Base == nil || c.has("/etc/sssd/sssd.conf") || len(c.list("/etc/sssd/conf.d")) > 0
	for line := range strings.Lines(string(c.read("/etc/nsswitch.conf"))) {
		if sources, ok := strings.CutPrefix(line, "passwd:"); ok {
			a.open = a.open || slices.ContainsFunc(strings.Fields(sources), func(source string) bool {
				return isLetter(rune(source[0])) && !slices.Contains([]string{"files", "altfiles", "compat", "systemd", "sss", "usrfiles", "mymachines"}, source)
			})
		}
	}
	return a
}

func (a *accountNames) addSysusers(text string) {
	for line := range strings.Lines(text) {
		switch fields := append(strings.Fields(strings.ReplaceAll(line, `"`, "")), "", "", ""); fields[0] {
		case "u", "u!":
			a.users[fields[1]], a.groups[fields[1]] = true, true
		case "g":
			a.groups[fields[1]] = true
		case "m":
			a.users[fields[1]], a.groups[fields[2]] = true, true
		}
	}
}

// lacksAccount says what to do about a user or group that no host will have, or returns "".
func (c *checker) lacksAccount(kind, name string) string {
	a := c.accountNames()
	known := a.users
	if kind == "group" {
		known = a.groups
	}
	if known[name] || a.open || isNumber(name) || accounts.CheckName(name) != nil || c.isMentioned(name) {
		return ""
	}
	defined := slices.DeleteFunc(slices.Sorted(maps.Keys(known)), func(name string) bool { return !known[name] })
	return "nothing defines the " + kind + " " + name + ": " + meant(c.nearest(name, defined, 2), "declare it under passwd."+kind+"s")
}
