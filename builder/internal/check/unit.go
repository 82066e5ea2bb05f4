package check

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/internal/units"
	"github.com/hostlayer/hostlayer/layers"
)

// This file checks a unit as systemd puts it together, from the base and the configs.

type unit struct {
	name     string
	settings []setting
	// own is the unit's file if a config declares it, or else its first declared drop-in.
	own *file
	// whole is false where the unit's file is unknown, or has lines that are reported already.
	whole   bool
	enabled bool
	// idle is set for a unit that a config disables, and that nothing else starts.
	idle bool
}

type setting struct {
	units.Line
	// in is nil for a file of the base.
	in *file
}

func (u *unit) add(f *file, text units.Text) {
	u.own = cmp.Or(u.own, f)
	for _, line := range text {
		u.settings = append(u.settings, setting{line, f})
	}
}

// isHuge counts each command of a line as a setting.
func (u *unit) isHuge() bool {
	count := len(u.settings)
	for _, s := range u.settings {
		count += strings.Count(s.Value, ";")
	}
	return count > maxSettings
}

// all returns a list's settings, from the last empty one on, which resets it.
func (u *unit) all(keys ...string) (list []setting) {
	for _, s := range u.settings {
		switch {
		case !slices.Contains(keys, s.Key):
		case s.Value == "":
			list = slices.DeleteFunc(list, func(earlier setting) bool { return earlier.Key == s.Key })
		default:
			list = append(list, s)
		}
	}
	return list
}

// declared is all, less the base's settings.
func (u *unit) declared(keys ...string) []setting {
	return slices.DeleteFunc(u.all(keys...), func(s setting) bool { return s.in == nil })
}

func (u *unit) last(key string) setting {
	if list := u.all(key); len(list) > 0 {
		return list[len(list)-1]
	}
	return setting{}
}

func (u *unit) isTrue(key string) bool {
	return slices.Contains([]string{"yes", "true", "on", "1", "y", "t"}, strings.ToLower(u.last(key).Value))
}

// blame reports at the first of the settings that a config wrote.
func (c *checker) blame(check problem.Check, among []setting, format string, args ...any) {
	if i := slices.IndexFunc(among, func(s setting) bool { return s.in != nil }); i >= 0 {
		c.report(check, among[i].in, among[i].Number, format, args...)
	}
}

// unitOf tells which unit a path defines or amends: a name, or one such as
// a-.service or service for a shared drop-in. system is false for a user's unit.
func unitOf(name string) (unit string, dropIn, system bool) {
	dir, unit := path.Split(name)
	if dir = path.Clean(dir); path.Ext(dir) == ".d" && path.Ext(unit) == ".conf" {
		dir, unit, dropIn = path.Dir(dir), strings.TrimSuffix(path.Base(dir), ".d"), true
	}
	system = slices.Contains(units.Dirs(), dir)
	if !system && !strings.HasSuffix(dir, "/systemd/user") || units.CheckName(unit) != nil && (!dropIn || !slices.Contains(units.Types(), unit)) {
		return "", false, false
	}
	return unit, dropIn, system
}

func (c *checker) checkUnits() {
	touched, enabled := map[string]bool{}, map[string]*bool{}
	for _, u := range c.Spec.Units {
		enabled[u.Name] = u.Enabled
	}
	for _, declared := range c.Rendered.Declared {
		name, dropIn, system := unitOf(declared.Path)
		if name == "" {
			continue
		}
		f := c.files[declared.Resolved]
		var text units.Text
		if f != nil {
			text = c.unitText(f, path.Ext("."+name))
		}
		switch {
		case system && units.CheckName(name) == nil && (!dropIn || !strings.Contains(name, "-.")):
			touched[name] = true
		case !system && f != nil:
			u := &unit{name: name}
			u.add(f, text)
			if !u.isHuge() {
				c.checkCommands(u)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(touched)) {
		if u := c.loadUnit(name); u != nil && !u.isHuge() {
			if on := enabled[name]; on != nil {
				u.enabled, u.idle = *on, !*on && !c.isStarted(name)
			}
			c.checkShape(u)
			c.checkCommands(u)
			c.checkUnitAccounts(u)
			c.checkUnitFiles(u)
			c.checkDependencies(u)
			c.checkMount(u)
		}
	}
}

// isStarted reports whether a timer, socket or path of its name, or another declared unit, may start a unit.
func (c *checker) isStarted(name string) bool {
	stem := strings.TrimSuffix(name, path.Ext(name))
	return c.isMentioned(name) || slices.ContainsFunc([]string{".timer", ".socket", ".path"}, func(suffix string) bool { return c.hasUnit(stem + suffix) })
}

// loadUnit returns nil for a unit that is masked, an alias, or none of the configs' doing.
func (c *checker) loadUnit(name string) *unit {
	main, dropIns, err := c.units.Files(name)
	if c.err = cmp.Or(c.err, err); main == "" {
		if masked, _ := c.units.Masked(name); masked {
			return nil
		}
	}
	// With no base, drop-ins of the base are out of sight, but they are rare.
	u := &unit{name: name, whole: main != ""}
	if main != "" {
		dropIns = append([]string{main}, dropIns...)
		if own := path.Base(main); !units.IsTemplate(own) && units.CheckName(own) == nil {
			u.name = own
		}
	}
	for _, name := range dropIns {
		if f := c.declaredAt(name); f != nil {
			u.add(f, c.unitText(f, path.Ext(u.name)))
			_, fault := units.Parse(f.text)
			u.whole = u.whole && fault == nil && f.text != "" && f.said[problem.UnitKey]+f.said[problem.UnitSection]+f.said[problem.UnitSyntax]+f.said[problem.FileEncoding] == 0
		} else {
			text, _ := units.Parse(string(c.read(name)))
			u.add(nil, text)
		}
	}
	if u.own == nil {
		return nil
	}
	if main == "" && c.lacksUnit(name) {
		c.report(problem.UnitDropInUnused, u.own, 0, "the image has no %s, so this drop-in has no effect: %s", name, meant(c.nearest(name, c.unitNames(), 2), "check the name"))
		return nil
	}
	return u
}

// checkShape finds what makes systemd refuse a unit as a whole.
func (c *checker) checkShape(u *unit) {
	if !u.whole {
		return
	}
	need := func(advice string, keys ...string) {
		if len(u.all(keys...)) == 0 {
			c.report(problem.UnitInvalid, u.own, 0, "systemd refuses %s, which has no %s=: %s", u.name, keys[0], advice)
		}
	}
	switch path.Ext(u.name) {
	case ".service":
		// One with nothing in [Service] may stand in for a unit, or wait for a host's own drop-in.
		if slices.ContainsFunc(u.settings, func(s setting) bool { return s.Section == "Service" }) {
			need("add one to [Service]", "ExecStart", "ExecStop", "SuccessAction")
		}
		kind, starts := u.last("Type"), u.all("ExecStart")
		if len(starts) > 1 && kind.Value != "oneshot" && u.own.said[problem.UnitValue] == 0 {
			c.blame(problem.UnitInvalid, append(starts[1:], starts[0]), "systemd refuses %s, which has two ExecStart=: "+
				"to replace the first, put an empty ExecStart= before this one; to run both, set Type=oneshot", u.name)
		}
		if restart := u.last("Restart"); kind.Value == "oneshot" && (restart.Value == "always" || restart.Value == "on-success") {
			c.blame(problem.UnitInvalid, []setting{restart, kind}, "systemd refuses %s, which has Type=oneshot and Restart=%s: use Restart=on-failure, or a timer", u.name, restart.Value)
		}
		if kind.Value == "dbus" {
			need("Type=dbus needs it", "BusName")
		}
	case ".timer":
		need("say when it fires", "OnCalendar", "OnActiveSec", "OnBootSec", "OnStartupSec", "OnUnitActiveSec", "OnUnitInactiveSec", "OnClockChange", "OnTimezoneChange")
		c.checkActivated(u, u.last("Unit"), ".service")
	case ".path":
		need("say what it watches", "PathExists", "PathExistsGlob", "PathChanged", "PathModified", "DirectoryNotEmpty")
		c.checkActivated(u, u.last("Unit"), ".service")
	case ".socket":
		need("say where it listens", "ListenStream", "ListenDatagram", "ListenSequentialPacket", "ListenFIFO", "ListenSpecial", "ListenNetlink", "ListenMessageQueue", "ListenUSBFunction")
		if u.isTrue("Accept") {
			c.checkActivated(u, setting{}, "@.service")
		} else {
			c.checkActivated(u, u.last("Service"), ".service")
		}
	case ".mount":
		need("say what it mounts", "What")
	}
}

// checkActivated looks for the service that a timer, path or socket starts.
func (c *checker) checkActivated(u *unit, given setting, suffix string) {
	stem := strings.TrimSuffix(u.name, path.Ext(u.name))
	if suffix[0] == '@' {
		stem, _, _ = strings.Cut(stem, "@")
	}
	name := cmp.Or(given.Value, stem+suffix)
	if (given.Key == "" || given.in != nil) && c.lacksUnit(name) && !c.isVendors(u) {
		c.report(problem.UnitDependency, cmp.Or(given.in, u.own), given.Number, "it starts %s, which the image lacks: %s", name, meant(c.nearest(name, c.unitNames(), 2), "declare that unit"))
	}
}

func (c *checker) isVendors(u *unit) bool {
	_, _, found := tree.Find(c.Base, "/usr/lib/systemd/system/"+u.name)
	return found
}

// standardTargets are those of systemd.special(7) that units commonly name.
var standardTargets = strings.Fields(`basic.target boot-complete.target cryptsetup.target cryptsetup-pre.target default.target emergency.target
	final.target first-boot-complete.target getty.target getty-pre.target graphical.target halt.target hibernate.target initrd.target initrd-fs.target
	kexec.target local-fs.target local-fs-pre.target machines.target multi-user.target network.target network-online.target network-pre.target
	nss-lookup.target nss-user-lookup.target paths.target poweroff.target reboot.target remote-cryptsetup.target remote-fs.target remote-fs-pre.target
	rescue.target rpcbind.target shutdown.target sleep.target slices.target sockets.target soft-reboot.target suspend.target swap.target sysinit.target
	time-set.target time-sync.target timers.target umount.target`)

func (c *checker) unitNames() []string {
	names := slices.Clone(standardTargets)
	for _, dir := range units.Dirs() {
		if c.hints < maxHints {
			names = append(names, c.list(dir)...)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return units.CheckName(name) != nil })
}

func (c *checker) hasUnit(name string) bool {
	if slices.Contains(standardTargets, name) {
		return true
	}
	file, _ := c.units.Find(name)
	masked, _ := c.units.Masked(name)
	return file != "" || masked
}

// lacksUnit reports whether no host will have a unit. Devices, mounts and their
// like come at run time, and generators make services.
func (c *checker) lacksUnit(name string) bool {
	suffix := path.Ext(name)
	stem, _, _ := strings.Cut(strings.TrimSuffix(name, suffix), "@")
	switch {
	case c.Base == nil, c.UnderMCO, units.CheckName(name) != nil, c.hasUnit(name), c.hasExtensions():
		return false
	case !slices.Contains([]string{".service", ".target", ".socket", ".timer", ".path"}, suffix):
		return false
	case strings.HasPrefix(name, "systemd-"), strings.HasPrefix(name, "sshd-"), c.has("/etc/init.d/" + stem), c.isMentioned(units.Dir + "/" + name):
		return false
	}
	for declared, f := range c.files {
		if strings.Contains(declared, "/system-generators/") ||
			strings.Contains(declared, "/containers/systemd/") && strings.Contains(f.text, "ServiceName="+stem) {
			return false
		}
	}
	generated := false
	for _, dir := range []string{"/etc/containers/systemd", "/usr/share/containers/systemd"} {
		tree.Each(c.host, dir, func(quadlet string, _ tree.Node) {
			own, _, _ := strings.Cut(strings.TrimSuffix(path.Base(quadlet), path.Ext(quadlet)), "@")
			generated = generated || stem == own || stem == own+"-"+strings.TrimPrefix(path.Ext(quadlet), ".")
		})
	}
	return !generated
}

// misspeltTarget returns the standard target that an unknown name is a misspelling of, or "".
func (c *checker) misspeltTarget(name string) string {
	suffix := path.Ext(name)
	if suffix != ".target" && suffix != ".service" || slices.Contains(standardTargets, name) {
		return ""
	}
	// These have no service of their name in any distribution.
	near := strings.TrimSuffix(name, suffix) + ".target"
	if suffix == ".target" {
		near = c.nearest(name, standardTargets, 1)
	} else if near != "network-online.target" && near != "multi-user.target" {
		return ""
	}
	if near == "" || c.hasUnit(name) {
		return ""
	}
	return near
}

// checkDependencies passes over a missing unit in After= or Wants=: that is how units name optional ones.
func (c *checker) checkDependencies(u *unit) {
	var wanted []string
	for _, s := range u.all("WantedBy", "RequiredBy") {
		wanted = append(wanted, strings.Fields(s.Value)...)
	}
	unwanted := u.enabled && !slices.ContainsFunc(wanted, func(name string) bool { return !c.lacksUnit(name) })
	for _, s := range u.declared(append([]string{"WantedBy", "RequiredBy"}, unitLists...)...) {
		for name := range strings.FieldsSeq(s.Value) {
			if s.in.said[problem.UnitDependency] == maxPerFile {
				break
			}
			switch near := c.misspeltTarget(name); {
			case near != "":
				c.report(problem.UnitDependency, s.in, s.Number, "there is no %s, so %s= has no effect: did you mean %s?", name, s.Key, near)
			case (s.Key == "Requires" || s.Key == "Requisite" || s.Key == "BindsTo") && c.lacksUnit(name) && !c.excused(u, s):
				c.report(problem.UnitDependency, s.in, s.Number, "%s cannot start, since the image lacks %s: %s", u.name, name,
					meant(c.nearest(name, c.unitNames(), 2), "declare that unit, or use Wants="))
			case s.Section == "Install" && unwanted && !c.excused(u, s):
				c.report(problem.UnitDependency, s.in, s.Number, "nothing starts %s, since the image lacks %s: %s", u.name, name,
					meant(c.nearest(name, c.unitNames(), 2), "use multi-user.target"))
			}
		}
	}
}

// excused reports whether what a setting names may be missing: the unit is not
// meant to run, or the line is the vendor's, who knows of a generator or an optional package.
func (c *checker) excused(u *unit, s setting) bool {
	return u.idle || c.inVendorUnits(s.Key+"="+s.Value) || slices.ContainsFunc(u.settings, func(s setting) bool {
		name := strings.TrimPrefix(s.Value, "|")
		return isPathCondition(s.Key) && strings.HasPrefix(s.Key, "Condition") && path.IsAbs(name) && !c.has(name) &&
			!layers.IsState(name) && !within(name, volatile...)
	})
}

// hasOwnRoot reports whether the unit's processes see other files than the host does.
func (u *unit) hasOwnRoot() bool {
	return len(u.all("RootDirectory", "RootImage", "BindPaths", "BindReadOnlyPaths", "MountImages", "ExtensionImages", "ExtensionDirectories", "ExecSearchPath")) > 0
}

func (c *checker) checkUnitAccounts(u *unit) {
	if u.isTrue("DynamicUser") {
		return
	}
	settings := append([]setting{u.last("User"), u.last("Group"), u.last("SocketUser"), u.last("SocketGroup")}, u.all("SupplementaryGroups")...)
	for _, s := range settings {
		kind := "group"
		if strings.HasSuffix(s.Key, "User") {
			kind = "user"
		}
		for name := range strings.FieldsSeq(s.Value) {
			if s.in == nil {
				continue
			}
			if fault := c.lacksAccount(kind, name); fault != "" && !c.excused(u, s) && !c.isDynamic(name) {
				c.report(problem.UnitUser, s.in, s.Number, "%s cannot start, since %s", u.name, fault)
			}
		}
	}
}

// isDynamic reports whether another declared unit may have systemd make the account.
func (c *checker) isDynamic(name string) bool {
	for _, f := range c.files {
		if f.unit != nil && f.unit.Last("Service", "DynamicUser") != "" && (f.unit.Last("Service", "User") == name || path.Base(f.Path) == name+".service") {
			return true
		}
	}
	return false
}

func (c *checker) checkUnitFiles(u *unit) {
	for _, s := range append(u.all("EnvironmentFile"), u.last("WorkingDirectory")) {
		if f := c.declaredAt(strings.TrimPrefix(s.Value, "-")); f != nil && s.Key == "EnvironmentFile" && !c.isCopy(f) {
			for n, line := range f.lines("#;", true) {
				if strings.HasPrefix(line, "export ") && strings.Contains(line, "=") {
					c.report(problem.FileSyntax, f, n, "systemd ignores this line of an EnvironmentFile=: remove export")
				}
			}
		}
		made := len(u.all("ConfigurationDirectory")) > 0 && s.Key == "WorkingDirectory"
		if s.in != nil && path.IsAbs(s.Value) && !made && c.lacks(s.Value) && !u.hasOwnRoot() && !c.excused(u, s) {
			name, advice := s.Value, "declare it, or write "+s.Key+"=-"+s.Value+" if hosts get it by other means"
			if words := strings.Fields(name); len(words) > 1 {
				name, advice = words[0]+" ...", "the whole value is one path, so give each file or variable a line of its own"
			}
			c.report(problem.UnitFileMissing, s.in, s.Number, "%s cannot start, since the image lacks %s: %s", u.name, name, meant(c.similarPath(s.Value), advice))
		}
	}
}

func (c *checker) checkMount(u *unit) {
	suffix, s := path.Ext(u.name), u.last("Where")
	if suffix == ".swap" {
		s = u.last("What")
	} else if suffix != ".mount" && suffix != ".automount" {
		return
	}
	if s.in == nil || strings.Contains(s.Value, "%") || suffix == ".swap" && !path.IsAbs(s.Value) {
		return
	}
	where := path.Clean(s.Value)
	resolved, _, _ := tree.Find(c.host, where)
	switch want := units.NameFor(where, suffix); {
	case !path.IsAbs(where):
		c.report(problem.UnitMountPath, s.in, s.Number, "systemd refuses %s: write an absolute path in Where=, with no quotes", u.name)
	case resolved != where && resolved != "" && suffix != ".swap":
		c.report(problem.UnitMountPath, s.in, s.Number, "systemd mounts nothing through a symlink: write Where=%s, and name the unit %s", resolved, units.NameFor(resolved, suffix))
	case want != u.name:
		c.report(problem.UnitMountPath, s.in, s.Number, "systemd refuses %s, whose name does not match %s=%s: name it %s", u.name, s.Key, where, want)
	}
}
