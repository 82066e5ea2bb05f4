package check

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/internal/units"
)

// This file checks one unit file or drop-in by itself.

func unitDialect(keys *vocabulary, own ...string) dialect {
	return dialect{append(own, "Unit", "Install"), keys, problem.UnitSyntax, problem.UnitSection, problem.UnitKey}
}

// sectionOf returns the section that a type of unit has for itself, as Service for ".service".
func sectionOf(suffix string) string { return strings.ToUpper(suffix[1:2]) + suffix[2:] }

// unitText returns the assignments that systemd takes from a declared file, and reports the others, once.
func (c *checker) unitText(f *file, suffix string) units.Text {
	if f.unit == nil {
		f.unit = new(units.Text)
		if c.isText(f, takesBOM|takesCRLF) {
			*f.unit = c.checkValues(f, c.checkDialect(f, unitDialect(unitKeys, sectionOf(suffix))))
		}
	}
	return *f.unit
}

var (
	booleans = []string{"yes", "no", "true", "false", "on", "off", "1", "0", "y", "n", "t", "f"}
	outputs  = []string{"journal", "inherit", "null", "tty", "kmsg", "journal+console", "kmsg+console", "socket", "fd", "syslog", "syslog+console"}
	choices  = map[string][]string{
		"Service.Type":           {"simple", "exec", "forking", "oneshot", "dbus", "notify", "notify-reload", "idle"},
		"Service.Restart":        {"no", "always", "on-success", "on-failure", "on-abnormal", "on-abort", "on-watchdog"},
		"Service.KillMode":       {"control-group", "mixed", "process", "none"},
		"Service.NotifyAccess":   {"none", "main", "exec", "all"},
		"Service.StandardOutput": outputs,
		"Service.StandardError":  outputs,
	}
	sizeKeys = list("MemoryMax MemoryHigh MemoryLow MemoryMin MemorySwapMax MemoryLimit")
	size     = document.Pattern(`^(infinity|[\d.]+[%‰‱]|([\d.]+ *[BKMGTPE]? *)+)$`)
	// unitLists are the keys whose values are names of units.
	unitLists = []string{"After", "Before", "Wants", "Requires", "Requisite", "BindsTo", "PartOf", "Upholds", "Conflicts", "OnFailure", "OnSuccess"}
)

// checkValues returns the lines whose values systemd can read.
func (c *checker) checkValues(f *file, text units.Text) units.Text {
	return slices.DeleteFunc(text, func(line units.Line) bool {
		if line.Value == "" {
			return false
		}
		check, fault := problem.UnitValue, c.valueFault(f, line)
		if fault == "" {
			return false
		}
		if line.Key == "OnCalendar" {
			check = problem.UnitCalendar
		}
		if strings.Contains(line.Value, " #") {
			fault = "a comment must have a line of its own"
		}
		c.report(check, f, line.Number, "systemd cannot read the value of %s=: %s", line.Key, fault)
		// Of a list it takes the rest, and a timer with a bad time needs no second warning.
		return !slices.Contains(unitLists, line.Key) && line.Section != "Timer"
	})
}

// valueFault says how to write a value that systemd cannot read, or returns "".
func (c *checker) valueFault(f *file, line units.Line) string {
	value := line.Value
	switch kind := unitKeys.sections()[line.Section][line.Key]; {
	case kind == "bool" && !slices.Contains(booleans, strings.ToLower(value)):
		return c.choiceFault(value, booleans[:6], "write yes or no")
	case kind == "time" && !isTimeSpan(value) && !strings.Contains(value, "%"):
		return "write a time span such as 90s, 5min or 1h 30min"
	case kind == "mode":
		if mode, err := strconv.ParseUint(value, 8, 32); err != nil || mode > 0o7777 {
			return "write an octal mode such as 0750"
		}
	case strings.HasPrefix(line.Key, "Limit") && strings.Contains(value, "unlimited"):
		return "write infinity"
	case line.Key == "CPUQuota" && isNumber(value):
		return "write a percentage such as 50%"
	case slices.Contains(sizeKeys, line.Key) && !size().MatchString(value):
		return "write a size such as 512M or 2G, a percentage, or infinity"
	case line.Key == "OnCalendar" && !isCalendar(value) && !strings.Contains(value, "%"):
		return "write daily, weekly, or an event such as Mon..Fri *-*-* 03:00"
	case line.Key == "Environment" && line.Section != "Container" && line.Section != "Build":
		words, closed := splitCommand(value)
		if !closed || slices.ContainsFunc(words, func(w word) bool { return strings.Index(w.text, "=") < 1 }) {
			return `write NAME=value, and "NAME=two words" for a value with spaces`
		}
	case line.Section == "Unit" && slices.Contains(unitLists, line.Key):
		for name := range strings.FieldsSeq(value) {
			// Quadlet puts the service's name in place of its file's.
			ofQuadlet := slices.Contains(quadletSuffixes, path.Ext(f.Path)) && slices.Contains(quadletSuffixes, path.Ext(name))
			if !strings.Contains(name, "%") && !ofQuadlet && units.CheckName(name) != nil {
				return "write whole names of units, such as a.service b.target, with spaces between them"
			}
		}
	case line.Section == "Unit" && isPathCondition(line.Key) && !strings.Contains(value, "%") && !path.IsAbs(strings.TrimLeft(value, "|! ")):
		return "write an absolute path, with no quotes"
	}
	known := choices[line.Section+"."+line.Key]
	if known == nil || slices.Contains(known, value) || known[0] == outputs[0] && strings.Contains(value, ":") {
		return ""
	}
	return c.choiceFault(value, known, "write one of "+strings.Join(known[:min(len(known), 8)], ", "))
}

func isPathCondition(key string) bool {
	kind := strings.TrimPrefix(strings.TrimPrefix(key, "Condition"), "Assert")
	return kind != key && (strings.HasPrefix(kind, "Path") || strings.HasPrefix(kind, "File") || kind == "DirectoryNotEmpty")
}

// choiceFault allows for the words that a newer systemd may have added.
func (c *checker) choiceFault(value string, known []string, otherwise string) string {
	near := c.nearest(value, known, 2)
	isWord := strings.Trim(value, "abcdefghijklmnopqrstuvwxyz-") == ""
	if near == "" && isWord && !slices.Contains(booleans, value) && (c.Base == nil || c.hasNewSystemd()) {
		return ""
	}
	return meant(near, otherwise)
}

var quadletSuffixes = []string{".container", ".pod", ".kube", ".volume", ".network", ".image", ".build", ".artifact"}

func (c *checker) checkQuadlet(f *file) {
	suffix := path.Ext(f.Path)
	if !slices.Contains(quadletSuffixes, suffix) {
		if near := c.nearest(suffix, quadletSuffixes, 1); near != "" || suffix == ".service" {
			c.report(problem.FileName, f, 0, "Quadlet reads no file with this ending: %s", meant(near, "move the unit to "+units.Dir))
		}
		return
	}
	if c.lacks("/usr/libexec/podman/quadlet") && c.lacks("/usr/lib/systemd/system-generators/podman-system-generator") {
		c.report(problem.QuadletNoPodman, f, 0, "the image has no Podman with Quadlet, so this never becomes a unit: add podman to the base")
	}
	if !c.isText(f, takesBOM|takesCRLF) {
		return
	}
	text := c.checkValues(f, c.checkDialect(f, unitDialect(quadletKeys, sectionOf(suffix), "Service", "Quadlet")))
	source := text.Last("Container", "Image") + text.Last("Container", "Rootfs")
	hasDropIns := slices.ContainsFunc(c.list(path.Dir(f.Resolved)), func(name string) bool { return strings.HasSuffix(name, "container.d") })
	if suffix == ".container" && source == "" && !hasDropIns && f.said[problem.UnitKey]+f.said[problem.UnitSection] == 0 {
		c.report(problem.UnitInvalid, f, 0, "Quadlet makes no unit of it: add Image= to [Container]")
	}
	u := &unit{name: strings.TrimSuffix(path.Base(f.Path), suffix) + ".service", enabled: true}
	// The keys of Quadlet's own section, such as User=, are the container's.
	own := sectionOf(suffix)
	if u.add(f, slices.DeleteFunc(text, func(line units.Line) bool { return line.Section == own })); !u.isHuge() {
		c.checkCommands(u)
		c.checkDependencies(u)
	}
}
