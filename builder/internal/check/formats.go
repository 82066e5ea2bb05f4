package check

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"
	"go.yaml.in/yaml/v3"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/kernel"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// One function for each format of settings that takes only a few lines to check.

func (c *checker) badLine(f *file, n int, format string, args ...any) {
	c.report(problem.FileSyntax, f, n, format, args...)
}

// The kernel has thousands of keys, by version and module. These are often set,
// and no other key is one letter away from any of them.
var (
	sysctlTops = list("abi crypto debug dev fs kernel net sunrpc user vm")
	sysctlKeys = list(`vm.swappiness vm.max_map_count vm.overcommit_memory vm.dirty_ratio vm.dirty_background_ratio vm.nr_hugepages vm.min_free_kbytes
		vm.vfs_cache_pressure fs.file-max fs.aio-max-nr fs.inotify.max_user_watches fs.inotify.max_user_instances kernel.pid_max kernel.core_pattern
		net.core.somaxconn net.core.netdev_max_backlog net.ipv4.ip_forward net.ipv4.ip_local_port_range net.ipv4.tcp_syncookies
		net.ipv4.tcp_keepalive_time net.ipv4.tcp_congestion_control net.netfilter.nf_conntrack_max`)
)

func (c *checker) checkSysctl(f *file) {
	for n, line := range f.lines("#;", false) {
		key, _, assigns := strings.Cut(line, "=")
		key = strings.TrimSpace(key)
		top, _, _ := strings.Cut(strings.ReplaceAll(strings.TrimLeft(key, "-/"), "/", "."), ".")
		switch near := c.nearest(key, sysctlKeys, 1); {
		case line[0] == '-':
		case !assigns:
			c.badLine(f, n, "the line has no =, and is ignored: write key = value")
		case strings.ContainsAny(key, " \t") || !strings.ContainsAny(key, "./"):
			c.badLine(f, n, "what stands before = is no key: write one such as vm.swappiness, and nothing else")
		case near != "" && !strings.Contains(key, "/"):
			c.badLine(f, n, "the kernel has no %s: did you mean %s?", key, near)
		case top == "proc" || top == "sys" || !slices.Contains(sysctlTops, top) && c.nearest(top, sysctlTops, 1) != "":
			c.badLine(f, n, "no key starts with %s: start with one of %s", top, strings.Join(sysctlTops, ", "))
		}
	}
	// Procps reads this file. Systemd does only through a link, which newer bases lack.
	if f.Path == "/etc/sysctl.conf" && c.Base != nil && !c.isMentioned(f.Path) && c.has("/usr/lib/systemd/systemd-sysctl") {
		for _, dir := range []string{"/etc/sysctl.d/", "/usr/lib/sysctl.d/"} {
			for _, name := range c.list(dir) {
				if resolved, _, _ := tree.Find(c.host, dir+name); resolved == f.Resolved {
					return
				}
			}
		}
		c.report(problem.FileUnread, f, 0, "on this base nothing reads it at boot: move it to /etc/sysctl.d/99-sysctl.conf")
	}
}

// uncommented cuts a line at a # that starts a word.
func uncommented(line string) string {
	line, _, _ = strings.Cut(strings.ReplaceAll(line, "\t", " "), " #")
	return line
}

func (c *checker) checkModprobe(f *file) {
	least := map[string]int{"alias": 3, "blacklist": 2, "install": 3, "options": 3, "remove": 3, "softdep": 3, "weakdep": 3}
	for n, line := range f.lines("#", true) {
		line = uncommented(line)
		switch words := strings.Fields(line); {
		case least[words[0]] == 0:
			c.badLine(f, n, "modprobe ignores the line: %s", c.fix(words[0], list("alias blacklist install options remove softdep weakdep"), "start it with options, blacklist, install or alias"))
		case len(words) < least[words[0]]:
			c.badLine(f, n, "modprobe ignores the line: write %s MODULE%s", words[0], strings.Repeat(" ...", least[words[0]]-2))
		case words[0] == "blacklist" && (len(words) > 2 || strings.Contains(words[1], ",")):
			c.badLine(f, n, "blacklist takes one module: give each a line of its own")
		}
	}
}

func (c *checker) checkModulesLoad(f *file) {
	for n, line := range f.lines("#;", false) {
		if strings.ContainsAny(line, " \t,") || strings.HasSuffix(line, ".ko") {
			c.badLine(f, n, "the whole line is taken for a module's name: write one bare name on each, and its options in /etc/modprobe.d")
		} else if near := c.misspeltModule(line); near != "" {
			c.report(problem.FileReference, f, n, "the image has no module %s: did you mean %s?", line, near)
		}
	}
}

// misspeltModule returns the module that a name is one letter away from, if the name is no module or alias itself.
func (c *checker) misspeltModule(name string) string {
	found, ok := kernel.In(c.host)
	if !ok || len(name) < 6 {
		return ""
	}
	dir, _, _ := tree.Find(c.host, "/lib/modules/"+found.Version)
	if c.modules == nil && dir != "" {
		tree.Each(c.host, dir, func(file string, _ tree.Node) {
			if module, _, ok := strings.Cut(path.Base(file), ".ko"); ok {
				c.modules = append(c.modules, strings.ReplaceAll(module, "-", "_"))
			}
		})
	}
	name = strings.ReplaceAll(name, "-", "_")
	if slices.Contains(c.modules, name) {
		return ""
	}
	near := c.nearest(name, c.modules, 1)
	lists := func(file, word string) bool {
		return strings.Contains(strings.ReplaceAll(string(c.read(dir+file)), "-", "_"), word)
	}
	if near == "" || lists("/modules.builtin", "/"+name+".ko") || lists("/modules.alias", "alias "+name+" ") {
		return ""
	}
	return near
}

// fields splits a line of systemd's tables, and fills it up with "-".
func fields(line string, count int) []string {
	words, _ := splitCommand(line)
	all := slices.Repeat([]string{"-"}, max(count, len(words)))
	for i, w := range words {
		all[i] = w.text
	}
	return all
}

func (c *checker) checkTmpfiles(f *file) {
	for n, line := range f.lines("#", false) {
		row := fields(line, 6)
		mode, err := strconv.ParseUint(strings.TrimLeft(row[2], "~:"), 8, 32)
		switch kind := strings.TrimRight(row[0], "+!-=~^$?"); {
		case len(kind) != 1 || !isLetter(rune(kind[0])) || !strings.HasPrefix(row[1], "/") && !strings.HasPrefix(row[1], "%"):
			c.badLine(f, n, "systemd-tmpfiles ignores the line: write TYPE PATH MODE USER GROUP AGE ARGUMENT, as in d /var/lib/app 0750 app app -")
		case row[2] != "-" && row[2] != "" && (err != nil || mode > 0o7777):
			c.badLine(f, n, "the third field is no mode: write one such as 0755, or - for each of mode, user, group and age before an argument")
		case row[5] != "-" && row[5] != "" && !strings.Contains(row[5], ":") && !isTimeSpan(strings.TrimPrefix(row[5], "~")):
			c.badLine(f, n, "the sixth field is no age: write one such as 10d, or - before an argument")
		default:
			c.checkAccount(f, n, "user", strings.TrimPrefix(row[3], ":"))
			c.checkAccount(f, n, "group", strings.TrimPrefix(row[4], ":"))
		}
	}
}

func (c *checker) checkAccount(f *file, n int, kind, name string) {
	if fault := c.lacksAccount(kind, name); fault != "" {
		c.report(problem.FileReference, f, n, "%s", fault)
	}
}

func (c *checker) checkSysusers(f *file) {
	for n, line := range f.lines("#", false) {
		if _, closed := splitCommand(line); !closed || len(fields(line, 0)) > 6 || !slices.Contains(list("u u! g m r"), fields(line, 1)[0]) {
			c.badLine(f, n, `systemd-sysusers refuses the line: write one such as u app - "An application" /var/lib/app`)
		}
	}
}

func (c *checker) checkNetwork(f *file) {
	switch ending := path.Ext(f.Path); ending {
	case ".link":
		c.checkDialect(f, settingsOf(linkKeys))
	case ".network", ".netdev":
		c.checkNeeds(f, "systemd-networkd", list("/usr/lib/systemd/systemd-networkd /lib/systemd/systemd-networkd"))
		for _, line := range c.checkDialect(f, settingsOf(networkKeys)) {
			address, _, _ := strings.Cut(line.Value, "/")
			if _, err := netip.ParseAddr(address); err != nil && line.Value != "" && line.Value[0] != '_' &&
				slices.Contains(list("Network.Address Address.Address Network.Gateway Route.Gateway"), line.Section+"."+line.Key) {
				c.badLine(f, line.Number, "%s= is ignored: write one address, such as 192.0.2.1%s", line.Key, map[string]string{"Address": "/24"}[line.Key])
			}
		}
		// The daemon is not root.
		if f.stat.Mode&0o004 == 0 && f.stat.UID == 0 && f.stat.GID == 0 {
			c.report(problem.FileMode, f, 0, "systemd-networkd cannot read it with mode %04o: give it mode 0644, or 0640 and the group systemd-network", f.stat.Mode)
		}
	default:
		// Keys are kept here too.
		if strings.Contains(f.text, "[Match]") || strings.Contains(f.text, "[NetDev]") {
			c.report(problem.FileName, f, 0, "systemd reads no file with this ending here: %s", c.fix(ending, list(".network .netdev .link"), "end it in .network, .netdev or .link"))
		}
	}
}

func (c *checker) checkFstab(f *file) {
	for n, line := range f.lines("#", false) {
		row := strings.Fields(uncommented(line))
		if len(row) < 3 || slices.ContainsFunc(row[min(4, len(row)):], func(field string) bool { return !isNumber(field) }) ||
			!path.IsAbs(row[1]) && row[2] != "swap" && row[1] != "none" {
			c.badLine(f, n, "this is no mount: write DEVICE PATH TYPE OPTIONS 0 0, with no space within a field")
		}
	}
}

func (c *checker) checkHosts(f *file) {
	for n, line := range f.lines("#", false) {
		if _, err := netip.ParseAddr(strings.Fields(line)[0]); err != nil {
			c.badLine(f, n, "the line is ignored: write the address first, and then the names")
		}
	}
}

func (c *checker) checkHostname(f *file) {
	for n, line := range f.lines("#", false) {
		if len(line) > 64 || strings.ContainsAny(line, " \t=") {
			c.badLine(f, n, "this is no host name: write the name alone, of at most 64 letters, digits, hyphens and dots")
		}
	}
}

func (c *checker) checkProfile(f *file) {
	if path.Ext(f.Path) == ".sh" {
		c.checkShell(f)
	}
}

var limitItems = list(`core data fsize memlock nofile rss stack cpu nproc as maxlogins maxsyslogins nonewprivs priority locks sigpending msgqueue nice rtprio rttime chroot`)

func (c *checker) checkLimits(f *file) {
	for n, line := range f.lines("#", false) {
		line, _, _ = strings.Cut(line, "#")
		switch row := strings.Fields(strings.ToLower(line)); {
		case len(row) == 2 && row[1] == "-":
		case len(row) < 4 || !slices.Contains(list("soft hard -"), row[1]):
			c.badLine(f, n, "pam_limits ignores the line: write WHO soft|hard|- ITEM VALUE, as in * soft nofile 4096")
		case !slices.Contains(limitItems, row[2]):
			c.badLine(f, n, "pam_limits has no item %s: %s", shown(row[2]), c.fix(row[2], limitItems, "see limits.conf(5)"))
		}
	}
}

func (c *checker) checkPAM(f *file) {
	kinds := list("auth account password session")
	for n, line := range f.lines("#", true) {
		row := strings.Fields(line)
		if row[0] == "@include" {
			continue
		}
		if kind := strings.ToLower(strings.TrimPrefix(row[0], "-")); !slices.Contains(kinds, kind) || len(row) < 3 {
			c.badLine(f, n, "PAM fails every request that reaches this line: %s", c.fix(kind, kinds, "write TYPE CONTROL MODULE"))
		} else if module := row[2]; line[0] != '-' && (row[1] == "required" || row[1] == "requisite") && c.lacksPAMModule(module) {
			c.report(problem.FileReference, f, n, "the image has no module %s, so PAM fails every request: add it to the base, or correct the name", module)
		}
	}
}

func (c *checker) lacksPAMModule(module string) bool {
	for _, dir := range append(c.libraryDirs(), "/lib", "/lib64") {
		if c.has(dir + "/security/pam_unix.so") {
			return !strings.Contains(module, "/") && c.lacks(dir+"/security/"+module)
		}
	}
	return false
}

func (c *checker) checkAudit(f *file) {
	for n, line := range f.lines("#", false) {
		if line[0] != '-' {
			c.badLine(f, n, "auditctl stops at this line: start it with an option such as -w or -a, and keep each rule on one line")
		}
	}
}

func (c *checker) checkCertificate(f *file) {
	if block, _ := pem.Decode([]byte(strings.TrimPrefix(f.text, bom))); block == nil {
		c.badLine(f, 0, "it holds no whole certificate in PEM: keep the BEGIN and END lines and the line breaks, with no indent")
	}
}

func (c *checker) checkCrontab(f *file) {
	last := 0
	for n, line := range f.lines("#", false) {
		last = n
		row, times := strings.Fields(line), 5
		if line[0] == '@' {
			times = 1
		} else if name, _, assigns := strings.Cut(line, "="); assigns && len(strings.Fields(name)) == 1 {
			continue
		}
		isTime := func(field string) bool {
			return strings.Trim(strings.ToLower(field), "0123456789*,-/~@abcdefghijlmnoprstuvwy") == "" && (field[0] != '/')
		}
		if len(row) < times+2 || slices.ContainsFunc(row[:times], func(field string) bool { return !isTime(field) }) || strings.ContainsAny(row[times], "/*") {
			c.badLine(f, n, "cron refuses the line: write five fields of time, the user, and the command")
		} else {
			c.checkAccount(f, n, "user", row[times])
			if program := row[times+1]; !strings.ContainsAny(program, ";&|<>") {
				c.checkCalled(f, n, "cron", program, false)
			}
		}
	}
	if !strings.HasSuffix(f.text, "\n") && last == strings.Count(f.text, "\n")+1 {
		c.badLine(f, last, "cron ignores a last line with no line break: add one")
	}
}

// Chrony gains directives, so only a word that is a letter away from a common one counts.
var chronyDirectives = list("server pool driftfile makestep rtcsync logdir keyfile allow leapsectz sourcedir refclock")

func (c *checker) checkChrony(f *file) {
	for n, line := range f.lines("#;!%", false) {
		directive := strings.ToLower(strings.Fields(line)[0])
		if near := c.nearest(directive, chronyDirectives, 1); near != "" {
			c.badLine(f, n, "chronyd does not start with the directive %s: did you mean %s?", shown(directive), near)
		} else if name, _, assigns := strings.Cut(directive, "="); assigns && slices.Contains(chronyDirectives, name) {
			c.badLine(f, n, "chronyd does not start with this line: write a space after %s, and no =", name)
		}
	}
}

// checkKeyfile is for GLib's key files.
func (c *checker) checkKeyfile(f *file) {
	inGroup := false
	for n, line := range f.lines("#", false) {
		switch {
		case line[0] == '[' && strings.HasSuffix(line, "]"):
			inGroup = true
		case strings.Index(line, "=") < 1:
			c.badLine(f, n, "NetworkManager refuses the file for this line: write [group], key=value, or a comment after #")
		case !inGroup:
			c.badLine(f, n, "NetworkManager refuses a file that does not start with a group: add one such as [main] or [connection]")
			return
		}
	}
}

// The parsers' own messages quote the text, so only their lines are passed on.

func (c *checker) checkTOML(f *file) {
	if n, bad := tomlFault(f.text); bad {
		c.badLine(f, n, "this is not valid TOML, so the program does not start: close each bracket, quote each string, and give each key and table once")
	}
}

func (c *checker) checkJSON(f *file) {
	if n, bad := jsonFault(f.text); bad {
		c.badLine(f, n, "this is not valid JSON: look for a comma too many or too few, a comment, or an open quote")
	}
}

func (c *checker) checkYAMLFile(f *file) {
	if ending := path.Ext(f.Path); ending != ".yaml" && ending != ".yml" {
		return
	}
	if n, bad := yamlFault(f.text); bad {
		c.badLine(f, n, "this is not valid YAML: check the indentation (spaces only) and the quotes")
	}
}

// lineBefore counts a line break at which a parser has stopped to the line that it ends.
func lineBefore(text string, end int) int {
	return 1 + strings.Count(strings.TrimRight(text[:min(end, len(text))], "\r\n"), "\n")
}

func tomlFault(text string) (line int, bad bool) {
	var fault toml.ParseError
	text = strings.TrimPrefix(text, bom)
	if _, err := toml.Decode(text, new(struct{})); !errors.As(err, &fault) {
		return 0, false
	}
	return lineBefore(text, max(fault.Position.Start+1, 0)), true
}

func jsonFault(text string) (line int, bad bool) {
	var fault *json.SyntaxError
	text = strings.TrimPrefix(text, bom)
	if !errors.As(json.Unmarshal([]byte(text), new(json.RawMessage)), &fault) {
		return 0, false
	}
	return lineBefore(text, int(fault.Offset)), true
}

func yamlFault(text string) (line int, bad bool) {
	documents := yaml.NewDecoder(strings.NewReader(text))
	var err error
	for err == nil {
		err = documents.Decode(new(yaml.Node))
	}
	number, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "yaml: line "), ":")
	line, _ = strconv.Atoi(number) // With no number, it is the whole file.
	return line, !errors.Is(err, io.EOF)
}
