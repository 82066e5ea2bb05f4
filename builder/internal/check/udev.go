package check

import (
	"maps"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/source/document"
)

var (
	udevToken     = document.Pattern(`^[\s,]*([A-Za-z_]+)(\{[^}]*\})?\s*(==|!=|\+=|-=|:=|=)\s*[ei]{0,2}"((?:\\"|[^"])*)"`)
	udevMatchOnly = list("ACTION DEVPATH KERNEL KERNELS SUBSYSTEM SUBSYSTEMS DRIVER DRIVERS ATTRS TAGS TEST RESULT CONST")
	udevSetOnly   = list("OWNER GROUP MODE SECLABEL RUN LABEL GOTO OPTIONS")
	udevKeys      = slices.Concat(udevMatchOnly, udevSetOnly, list("NAME SYMLINK ATTR SYSCTL ENV TAG PROGRAM IMPORT"))
)

func (c *checker) checkUdev(f *file) {
	// jumps has the line of each GOTO whose label has not come yet.
	jumps := map[string]int{}
	optional := strings.Contains(f.text, "TEST")
	for n, line := range f.lines("#", true) {
		for strings.TrimLeft(line, " \t,") != "" {
			token := udevToken().FindStringSubmatch(line)
			if token == nil {
				c.badLine(f, n, `udev ignores the rule: write each part as KEY=="value" or KEY="value", with closed, straight quotes, and no comment after it`)
				clear(jumps) // The label may be on this line.
				break
			}
			line = line[len(token[0]):]
			key, value := token[1], token[4]
			if fault := c.udevFault(key, token[3]); fault != "" {
				c.badLine(f, n, "udev ignores the rule, since %s", fault)
				break
			}
			switch key {
			case "GOTO":
				jumps[value] = n
			case "LABEL":
				delete(jumps, value)
			case "RUN", "PROGRAM":
				name, _, _ := strings.Cut(value, " ")
				c.checkCalled(f, n, "udev", name, optional)
			}
		}
	}
	for _, n := range slices.Sorted(maps.Values(jumps)) {
		if !c.isCopy(f) {
			c.badLine(f, n, "udev ignores this GOTO: add its LABEL further down")
		}
	}
}

func (c *checker) udevFault(key, operator string) string {
	switch compares := operator == "==" || operator == "!="; {
	case !slices.Contains(udevKeys, key):
		return "it has no key " + shown(key) + ": " + c.fix(key, udevKeys, "see udev(7)")
	case !compares && slices.Contains(udevMatchOnly, key):
		return key + " can only be compared: write " + key + "=="
	case compares && slices.Contains(udevSetOnly, key):
		return key + " can only be set: write " + key + "="
	}
	return ""
}
