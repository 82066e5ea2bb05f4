package check

import (
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/units"
)

// reader is what one program asks of the files that it finds by their place.
type reader struct {
	who string
	// dirs have files of any name, and files are single ones. A relative path is
	// below /etc, /usr/lib or /usr/local/lib.
	dirs, files []string
	// endings are those that a name in dirs must have, if any.
	endings []string
	// runParts is for a reader that passes over names with a dot on Debian, and noDots for one that does so anywhere.
	runParts, noDots bool
	// forbidden has the mode bits for which a file is refused, and mode is one that will do.
	forbidden, mode uint32
	// ofRoot says that root must own the file, and runs that it must be a program.
	ofRoot, runs bool
	// needs has the paths of the reader's program, of which an image has one.
	needs  []string
	takes  encodings
	syntax func(*checker, *file)
}

func list(words string) []string { return strings.Fields(words) }

func dialectOf(keys *vocabulary, sections ...string) func(*checker, *file) {
	return func(c *checker, f *file) { c.checkDialect(f, settingsOf(keys, sections...)) }
}

func daemon(name, section string, keys *vocabulary) reader {
	return reader{
		who: "systemd", dirs: list("systemd/" + name + ".conf.d"), files: list("systemd/" + name + ".conf"), endings: conf,
		takes: takesBOM | takesCRLF, syntax: dialectOf(keys, section),
	}
}

// journald has the two kinds of value that people set most.
func journald() reader {
	r := daemon("journald", "Journal", journaldKeys)
	r.syntax = func(c *checker, f *file) {
		for _, line := range c.checkDialect(f, settingsOf(journaldKeys, "Journal")) {
			var fault string
			switch stores := list("auto persistent volatile none"); {
			case line.Value == "":
			case line.Key == "Storage" && !slices.Contains(stores, line.Value):
				fault = c.choiceFault(line.Value, stores, "write one of "+strings.Join(stores, ", "))
			case slices.ContainsFunc(list("MaxUse KeepFree MaxFileSize"), func(end string) bool { return strings.HasSuffix(line.Key, end) }) && !size().MatchString(line.Value):
				fault = "write a size such as 512M or 2G"
			}
			if fault != "" {
				c.report(problem.FileSyntax, f, line.Number, "journald cannot read the value of %s=: %s", line.Key, fault)
			}
		}
	}
	return r
}

var conf = list(".conf")

func readers() []reader {
	networkManager := list("/usr/sbin/NetworkManager /usr/bin/NetworkManager")
	const dispatcher = "NetworkManager/dispatcher.d"
	return []reader{
		{who: "systemd-sysctl", dirs: list("sysctl.d"), files: list("/etc/sysctl.conf"), endings: conf, takes: takesCRLF, syntax: (*checker).checkSysctl},
		{who: "modprobe", dirs: list("modprobe.d"), endings: conf, syntax: (*checker).checkModprobe},
		{who: "systemd-modules-load", dirs: list("modules-load.d"), endings: conf, takes: takesCRLF, syntax: (*checker).checkModulesLoad},
		{who: "systemd-tmpfiles", dirs: list("tmpfiles.d"), endings: conf, takes: takesCRLF, syntax: (*checker).checkTmpfiles},
		{who: "systemd-sysusers", dirs: list("sysusers.d"), endings: conf, takes: takesCRLF, syntax: (*checker).checkSysusers},
		{who: "udev", dirs: list("udev/rules.d"), endings: list(".rules"), takes: takesCRLF, syntax: (*checker).checkUdev},
		{who: "systemd-hwdb", dirs: list("udev/hwdb.d"), endings: list(".hwdb")},
		{who: "systemd", dirs: list("binfmt.d environment.d"), endings: conf},
		{who: "systemd", dirs: list("systemd/system-preset systemd/user-preset"), endings: list(".preset")},
		{who: "systemd", dirs: list("systemd/system-generators /usr/lib/systemd/system-shutdown /usr/lib/systemd/system-sleep"), runs: true},
		{who: "systemd-networkd", dirs: list("systemd/network"), takes: takesBOM | takesCRLF, syntax: (*checker).checkNetwork},
		journald(), daemon("logind", "Login", logindKeys), daemon("system", "Manager", nil), daemon("user", "Manager", nil),
		daemon("resolved", "Resolve", nil), daemon("timesyncd", "Time", nil), daemon("coredump", "Coredump", nil),
		{who: "mount", files: list("/etc/fstab"), takes: takesCRLF, syntax: (*checker).checkFstab},
		{who: "the resolver", files: list("/etc/hosts"), takes: takesCRLF, syntax: (*checker).checkHosts},
		{who: "systemd", files: list("/etc/hostname"), takes: takesCRLF, syntax: (*checker).checkHostname},
		{who: "systemd", files: list("/etc/rc.local /etc/rc.d/rc.local"), runs: true},
		{who: "ldconfig", dirs: list("/etc/ld.so.conf.d"), endings: conf},
		{who: "dracut", dirs: list("/etc/dracut.conf.d /usr/lib/dracut/dracut.conf.d"), endings: conf, syntax: (*checker).checkShell, takes: takesCRLF},
		{who: "the shell", dirs: list("/etc/profile.d"), endings: list(".sh .csh .local .zsh .fish"), syntax: (*checker).checkProfile, takes: takesCRLF},
		{who: "the health check", dirs: list("/etc/hostlayer/health.d"), runs: true},
		{who: "hostlayer", dirs: list("/etc/hostlayer/writable.d"), endings: conf, takes: takesBOM | takesCRLF},

		{who: "sshd", dirs: list("/etc/ssh/sshd_config.d"), files: list(sshdConfig), endings: conf, takes: takesCRLF, syntax: (*checker).checkSSHD},
		{who: "ssh", dirs: list("/etc/ssh/ssh_config.d"), endings: conf, forbidden: 0o002, mode: 0o644},
		{who: "sshd", files: list("/etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_ecdsa_key /etc/ssh/ssh_host_ed25519_key"), forbidden: 0o007, mode: 0o600},
		{
			who: "sudo", dirs: list("/etc/sudoers.d"), files: list("/etc/sudoers"), noDots: true, forbidden: 0o002, mode: 0o440, ofRoot: true,
			needs: list("/usr/bin/sudo /usr/bin/sudo-rs"), takes: takesCRLF, syntax: (*checker).checkSudoers,
		},
		{who: "PAM", dirs: list("/etc/pam.d"), takes: takesCRLF, syntax: (*checker).checkPAM},
		{who: "pam_limits", dirs: list("/etc/security/limits.d"), files: list("/etc/security/limits.conf"), endings: conf, takes: takesCRLF, syntax: (*checker).checkLimits},
		{who: "polkit", dirs: list("/etc/polkit-1/rules.d"), endings: list(".rules")},
		{who: "augenrules", dirs: list("/etc/audit/rules.d"), endings: list(".rules"), takes: takesCRLF, syntax: (*checker).checkAudit},
		{who: "update-ca-certificates", dirs: list("/usr/local/share/ca-certificates"), endings: list(".crt"), takes: takesBOM | takesCRLF, syntax: (*checker).checkCertificate},

		{
			who: "cron", dirs: list("/etc/cron.d"), files: list("/etc/crontab"), runParts: true, forbidden: 0o022, mode: 0o644, ofRoot: true,
			needs: list("/usr/sbin/cron /usr/sbin/crond /usr/lib/systemd/system-generators/systemd-crontab-generator"), syntax: (*checker).checkCrontab,
		},
		{who: "run-parts", dirs: list("/etc/cron.hourly /etc/cron.daily /etc/cron.weekly /etc/cron.monthly /etc/update-motd.d"), runParts: true, runs: true},
		{who: "logrotate", dirs: list("/etc/logrotate.d"), forbidden: 0o022, mode: 0o644, ofRoot: true},
		{who: "rsyslog", dirs: list("/etc/rsyslog.d"), endings: conf},
		{who: "chronyd", dirs: list("/etc/chrony/conf.d"), files: list("/etc/chrony.conf /etc/chrony/chrony.conf"), endings: conf, takes: takesCRLF, syntax: (*checker).checkChrony},
		{who: "chronyd", dirs: list("/etc/chrony/sources.d"), endings: list(".sources")},
		{who: "dnf", dirs: list("/etc/yum.repos.d /etc/yum/repos.d"), endings: list(".repo")},
		{who: "apt", dirs: list("/etc/apt/sources.list.d"), endings: list(".list .sources")},

		{
			who: "NetworkManager", dirs: list("NetworkManager/conf.d"), files: list("/etc/NetworkManager/NetworkManager.conf"), endings: conf,
			takes: takesCRLF, syntax: (*checker).checkKeyfile,
		},
		{
			who: "NetworkManager", dirs: list("NetworkManager/system-connections"), forbidden: 0o077, mode: 0o600, ofRoot: true, needs: networkManager,
			takes: takesCRLF, syntax: (*checker).checkKeyfile,
		},
		{who: "NetworkManager", dirs: []string{dispatcher, dispatcher + "/pre-up.d", dispatcher + "/pre-down.d", dispatcher + "/no-wait.d"}, runs: true, forbidden: 0o4022, mode: 0o755, ofRoot: true},
		{who: "nmstate", dirs: list("/etc/nmstate /etc/nmstate/openshift /etc/netplan"), takes: takesBOM | takesCRLF, syntax: (*checker).checkYAMLFile},

		{
			who: "Podman", dirs: list("/etc/containers/registries.conf.d /etc/containers/containers.conf.d"), endings: conf, takes: takesBOM | takesCRLF,
			files: list("/etc/containers/registries.conf /etc/containers/containers.conf /etc/containers/storage.conf"), syntax: (*checker).checkTOML,
		},
		{who: "Podman", dirs: list("/etc/containers/registries.d"), endings: list(".yaml"), takes: takesBOM | takesCRLF, syntax: (*checker).checkYAMLFile},
		{
			who: "the container runtime", dirs: list("/etc/containers/oci/hooks.d"), files: list("/etc/containers/policy.json /etc/docker/daemon.json"), endings: list(".json"),
			takes: takesCRLF, syntax: (*checker).checkJSON,
		},
		{who: "the container runtime", dirs: list("/etc/crio/crio.conf.d"), files: list("/etc/crio/crio.conf /etc/containerd/config.toml"), takes: takesBOM | takesCRLF, syntax: (*checker).checkTOML},
		{who: "the kubelet", dirs: list("/etc/kubernetes/manifests"), takes: takesBOM | takesCRLF, syntax: (*checker).checkYAMLFile},
		{who: "bootc", dirs: list("/usr/lib/bootc/kargs.d"), endings: list(".toml")},
	}
}

// places leads from each directory and single file to its reader.
type places struct {
	dirs, files map[string]*reader
	// inEtc lists the directories below /etc, sorted.
	inEtc []string
	// near keeps the answers of nearestDir.
	near map[string]string
}

func (c *checker) places() *places {
	if c.readers != nil {
		return c.readers
	}
	p := &places{dirs: map[string]*reader{}, files: map[string]*reader{}, near: map[string]string{}, inEtc: []string{units.Dir, "/etc/containers/systemd"}}
	add := func(to map[string]*reader, names []string, r *reader) {
		for _, name := range names {
			if path.IsAbs(name) {
				to[name] = r
				continue
			}
			for _, top := range []string{"/etc/", "/usr/lib/", "/lib/", "/usr/local/lib/"} {
				to[top+name] = r
			}
		}
	}
	for _, r := range readers() {
		add(p.dirs, r.dirs, &r)
		add(p.files, r.files, &r)
	}
	for dir := range p.dirs {
		if strings.HasPrefix(dir, "/etc/") {
			p.inEtc = append(p.inEtc, dir)
		}
	}
	slices.Sort(p.inEtc)
	c.readers = p
	return p
}

// setAside has the endings of files that people mean to lie unread.
var setAside = list(".disabled .disable .off .bak .backup .old .orig .save .example .sample .template .tmpl .in .md .dist .default .dpkg-dist .dpkg-old .rpmnew .rpmsave")

// IsSetAside reports whether a file of this name is meant to lie unread.
func IsSetAside(name string) bool {
	return name[0] == '.' || strings.HasPrefix(strings.ToUpper(name), "README") || strings.HasSuffix(name, "~") || slices.Contains(setAside, path.Ext(name))
}

func (c *checker) checkReader(f *file) {
	dir, name := path.Dir(f.Path), path.Base(f.Path)
	r, single := c.places().files[f.Path]
	if !single {
		r = c.places().dirs[dir]
	}
	switch {
	case IsSetAside(name) || len(f.Data) == 0:
		return
	case strings.Contains(f.Path, "/containers/systemd/") && path.Ext(dir) != ".d":
		c.checkQuadlet(f)
		return
	case strings.Contains(f.Path, "/.ssh/authorized_keys"):
		c.checkAuthorizedKeys(f)
		return
	case r == nil:
		c.checkUnread(f)
		return
	case !single && !c.checkName(f, r):
		return
	}
	switch mode := f.stat.Mode; {
	case f.Kept > 0 && f.Mode == nil:
	case r.runs && mode&0o111 == 0 && c.isUnchanged(f):
		return // That is how one of the base's programs is turned off.
	case r.runs && mode&0o100 == 0:
		c.report(problem.FileMode, f, 0, "%s cannot run it with mode %04o: give it mode 0755", r.who, mode)
	case mode&r.forbidden != 0:
		c.report(problem.FileMode, f, 0, "%s refuses it with mode %04o: give it mode %04o", r.who, mode, r.mode)
	case r.ofRoot && f.stat.UID != 0:
		c.report(problem.FileMode, f, 0, "%s refuses it, since it is not root's: remove its user", r.who)
	}
	c.checkNeeds(f, r.who, r.needs)
	switch {
	// NetworkManager, and Red Hat's run-parts, hand a file with no #! to the shell.
	case r.runs && (r.who == "NetworkManager" || r.runParts && !c.isDebian()):
		c.checkProgram(f, "")
	case r.runs:
		c.checkProgram(f, r.who)
	case r.syntax != nil && c.isText(f, r.takes):
		r.syntax(c, f)
	}
}

func (c *checker) checkNeeds(f *file, who string, programs []string) {
	if len(programs) > 0 && !slices.ContainsFunc(programs, func(name string) bool { return !c.lacks(name) }) {
		c.report(problem.ReaderMissing, f, 0, "the image has no %s, so this has no effect: add it to the base", who)
	}
}

func (c *checker) isDebian() bool { return c.has("/etc/debian_version") }

// checkName reports whether the reader takes a file of this name.
func (c *checker) checkName(f *file, r *reader) bool {
	var advice string
	switch name := path.Base(f.Path); {
	case r.endings != nil && !slices.Contains(r.endings, path.Ext(name)):
		stem := name
		if ending := path.Ext(name); len(ending) < 8 && !strings.ContainsAny(ending, "-_0123456789") {
			stem = strings.TrimSuffix(name, ending)
		}
		advice = "reads only names that end in " + r.endings[0] + " here: name it " + stem + r.endings[0]
	case strings.Contains(name, ".") && (r.noDots || r.runParts && c.isDebian()):
		advice = "passes over names with a dot: name it " + strings.ReplaceAll(strings.TrimSuffix(name, path.Ext(name)), ".", "-")
	default:
		return true
	}
	// Another file may include it, or hand it to the reader by name.
	if !c.isMentioned(f.Path) && f.Kept == 0 {
		c.report(problem.FileName, f, 0, "%s %s", r.who, advice)
	}
	return false
}

// checkUnread is for a file that has no reader, and finds the one that it just misses.
func (c *checker) checkUnread(f *file) {
	dir, name := path.Dir(f.Path), path.Base(f.Path)
	amended, _, _ := unitOf(dir + "/x.conf")
	var suffixes []string
	switch {
	case f.unit != nil || !strings.HasPrefix(dir, "/etc/") && !slices.Contains(units.Dirs(), dir) && amended == "":
		return
	case amended != "":
		if !c.isMentioned(f.Path) && strings.HasPrefix(strings.TrimSpace(f.text), "[") {
			c.report(problem.FileName, f, 0, "systemd reads only drop-ins that end in .conf: name it %s.conf", strings.TrimSuffix(name, path.Ext(name)))
		}
		return
	case slices.Contains(units.Dirs(), dir):
		for _, kind := range units.Types() {
			suffixes = append(suffixes, "."+kind)
		}
		if slices.Contains(quadletSuffixes[:3], path.Ext(name)) {
			c.report(problem.FileUnread, f, 0, "systemd reads no Quadlet file: move it to /etc/containers/systemd")
		} else if strings.Contains(f.text, "[Service]") || strings.Contains(f.text, "[Unit]") {
			c.report(problem.FileName, f, 0, "systemd reads only units here: %s", c.fix(path.Ext(name), suffixes, "end the name in .service, or the like"))
		}
		return
	case slices.Contains(units.Dirs(), path.Dir(dir)) && path.Ext(dir) == ".d" && path.Ext(name) == ".conf":
		c.report(problem.FileUnread, f, 0, "a directory of drop-ins has the unit's whole name: did you mean %s.service.d?", strings.TrimSuffix(dir, ".d"))
		return
	}
	near, known := c.places().near[dir]
	if !known {
		near = c.nearestDir(dir)
		c.places().near[dir] = near
	}
	if near != "" && !c.isMentioned(dir) && !c.isMentioned(f.Path) {
		c.report(problem.FileUnread, f, 0, "nothing reads %s: did you mean %s?", dir, near)
	}
}

// nearestDir returns the reader's directory for one that is misspelt, or lacks a level.
func (c *checker) nearestDir(dir string) string {
	if c.Base != nil {
		if _, ofBase := c.Base.Node(dir); ofBase {
			return ""
		}
	}
	all := c.places().inEtc
	for _, known := range []string{strings.Replace(dir, ".conf.d", ".d", 1), dir + ".d"} {
		if slices.Contains([]string{"/etc/sysctl.d", "/etc/modprobe.d", "/etc/modules-load.d", "/etc/tmpfiles.d"}, known) {
			return known
		}
	}
	if last := path.Base(dir); path.Dir(dir) == "/etc" && path.Ext(last) == ".d" && last != "rules.d" && last != "conf.d" {
		if i := slices.IndexFunc(all, func(known string) bool { return path.Base(known) == last }); i >= 0 {
			return all[i]
		}
	}
	// A short name, such as /etc/cron.e, is as likely another program's.
	if len(dir) < len("/etc/sysctl.") {
		return ""
	}
	return c.nearest(dir, all, 1)
}
