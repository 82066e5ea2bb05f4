package check

import (
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

var (
	udevToken     = lazily(`^[\s,]*([A-Za-z_]+)(\{[^}]*\})?\s*(==|!=|\+=|-=|:=|=)\s*[ei]{0,2}"((?:\\"|[^"])*)"`)
	udevMatchOnly = list("ACTION DEVPATH KERNEL KERNELS SUBSYSTEM SUBSYSTEMS DRIVER DRIVERS ATTRS TAGS TEST RESULT CONST")
	udevSetOnly   = list("OWNER GROUP MODE SECLABEL RUN LABEL GOTO OPTIONS")
	udevKeys      = slices.Concat(udevMatchOnly, udevSetOnly, list("NAME SYMLINK ATTR SYSCTL ENV TAG PROGRAM IMPORT"))
)

func (c *checker) checkUdev(f *file) {
	// jumps has the line of each GOTO whose label has not come yet.
	jumps := map[string]int{}
	for n, line := range f.lines("#", true) {
		for strings.Trim(line, " \t,") != "" {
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
				c.checkUdevProgram(f, n, value)
			}
		}
	}
	for _, n := range jumps {
		c.badLine(f, n, "udev ignores this GOTO: add its LABEL further down")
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

// checkUdevProgram says nothing of a missing one: rules often name the programs of optional packages.
func (c *checker) checkUdevProgram(f *file, n int, command string) {
	name, _, _ := strings.Cut(command, " ")
	if program := c.declaredAt(name); program != nil && path.IsAbs(name) {
		if program.stat.Mode&0o111 == 0 {
			c.report(problem.FileMode, f, n, "udev cannot run %s, which has mode %04o: give it mode 0755", name, program.stat.Mode)
		}
		c.checkProgram(program, "udev")
	}
}
