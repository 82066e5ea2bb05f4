package check

import (
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// This file checks units' command lines.

var (
	execKeys = []string{"ExecStart", "ExecStartPre", "ExecStartPost", "ExecCondition", "ExecReload", "ExecStop", "ExecStopPre", "ExecStopPost"}
	shells   = []string{"sh", "bash", "dash"}
	// takesOperators are programs to which a > or a | is an argument like any other.
	takesOperators = []string{"ssh", "su", "runuser", "watch", "nft", "expr", "test", "[", "tcpdump", "tc", "dpkg", "tmux", "screen"}
	dateFormat     = document.Pattern(`\bdate( -\w+)* \\?["']?\+\\?["']?%[a-zA-Z]`)
	// shellSyntax has, as one of its groups, an operator that is a whole word, one before a path, or the start of a substitution.
	shellSyntax = document.Pattern(`^(\|\|?|&&?|<|[12&]?>>?|[12]?>&[12])$|^([12&]?>>?)/|(?:^|[^$])(\$\()`)
)

// word is one argument of a command line.
type word struct {
	text string
	// bare is true for one with no quote or backslash.
	bare bool
}

// splitCommand splits as systemd does. closed is false for an open quote.
func splitCommand(line string) (words []word, closed bool) {
	var (
		text           []byte
		quote          byte
		escaped, marks bool
	)
	for _, c := range []byte(line + " ") {
		switch {
		case escaped:
			text, escaped = append(text, c), false
		case c == '\\':
			escaped, marks = true, true
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote, marks = c, true
		case quote != 0 || c != ' ' && c != '\t':
			text = append(text, c)
		case len(text) > 0 || marks:
			words, text, marks = append(words, word{string(text), !marks}), text[:0], false
		}
	}
	return words, quote == 0
}

// scriptArgument returns 1 where a command's first argument is the script of an interpreter, or else 0.
func scriptArgument(words []string) int {
	if len(words) < 2 || !path.IsAbs(words[1]) {
		return 0
	}
	if program := path.Base(words[0]); slices.Contains(shells, program) || program == "perl" || strings.HasPrefix(program, "python") {
		return 1
	}
	return 0
}

func (c *checker) checkCommands(u *unit) {
	for _, s := range u.declared(execKeys...) {
		words, closed := splitCommand(s.Value)
		if !closed {
			c.report(problem.UnitExecSyntax, s.in, s.Number, "systemd cannot read %s=: close its quote, or end each line that it goes on from with a backslash", s.Key)
			continue
		}
		if fault := specifierFault(s.Value); fault != "" && !c.inVendorUnits(s.Key+"="+s.Value) {
			c.report(problem.UnitExecSyntax, s.in, s.Number, "%s: write %%%% for each %% that is the program's", fault)
		}
		// A lone semicolon parts two commands.
		for words = append(words, word{";", true}); len(words) > 0; {
			end := slices.Index(words, word{";", true})
			if end > 0 {
				c.checkCommand(u, s, words[:end])
			}
			words = words[end+1:]
		}
	}
}

// specifierFault finds a % that systemd takes for its own, and that was not meant so.
func specifierFault(command string) string {
	command = strings.ReplaceAll(command, "%%", "")
	if strings.Contains(command, "date ") && dateFormat().MatchString(command) {
		return "systemd replaces the % sequences of this date format with values of its own"
	}
	for _, rest := range strings.Split(command, "%")[1:] {
		if rest != "" && strings.IndexByte("eFkKOQxXzZ0123456789", rest[0]) >= 0 {
			return "systemd refuses the command, since it has no specifier %" + rest[:1]
		}
	}
	return ""
}

func (c *checker) checkCommand(u *unit, s setting, words []word) {
	program := strings.TrimLeft(words[0].text, "-@:+!|")
	prefixes := words[0].text[:len(words[0].text)-len(program)]
	args := []string{program}
	for _, w := range words[1:] {
		args = append(args, w.text)
	}
	hasShell := slices.ContainsFunc(args, func(arg string) bool {
		return slices.Contains(shells, path.Base(arg)) || slices.Contains(takesOperators, path.Base(arg))
	})
	switch operator := shellOperator(words[1:]); {
	case strings.Contains(prefixes, "|"), strings.Contains(program, "%"):
		return // The first asks for a shell.
	case program == "":
		c.report(problem.UnitExecSyntax, s.in, s.Number, "%s= names no program: write it right after its prefix, with no space", s.Key)
		return
	case !path.IsAbs(program) && strings.ContainsAny(program, " \t"):
		c.report(problem.UnitExecSyntax, s.in, s.Number, "%s= has a program and its arguments in one pair of quotes: remove them", s.Key)
		return
	case !path.IsAbs(program) && strings.ContainsAny(program, "/$="):
		c.report(problem.UnitExecSyntax, s.in, s.Number, "%s= must start with an absolute path or a program's bare name: write the path out, and set variables with Environment=", s.Key)
		return
	case operator != "" && !hasShell:
		c.report(problem.UnitExecSyntax, s.in, s.Number, "systemd runs no shell, so %s is passed to the program as an argument: write %s=/bin/sh -c '...'", operator, s.Key)
	}
	if u.hasOwnRoot() {
		return
	}
	// With a "-" the unit may fail, which is how it names a program that may be absent.
	needed := func() bool { return !strings.Contains(prefixes, "-") && !c.excused(u, s) }
	if !path.IsAbs(program) {
		found, ok := c.searchPath(program)
		if !ok {
			if c.lacksProgram(program) && needed() {
				c.report(problem.UnitExecMissing, s.in, s.Number, "the image has no program %s: %s", program,
					meant(c.nearest(program, c.list("/usr/bin"), 1), "add it to the base, or give its absolute path"))
			}
			return
		}
		program = found
	}
	for _, name := range append([]string{program}, args[1:1+scriptArgument(args)]...) {
		if !strings.ContainsAny(name, " \t") && c.lacks(name) && needed() || name == program && strings.Contains(name, " ") && c.lacks(name) {
			c.report(problem.UnitExecMissing, s.in, s.Number, "the image has no %s: %s", strings.Fields(name)[0]+quotedHint(name), c.fixPath(name, "declare it, add it to the base, or correct the path"))
			return
		}
	}
	if scriptArgument(args) == 1 && slices.Contains(shells, path.Base(program)) {
		if f := c.declaredAt(args[1]); f != nil && !f.asProgram {
			f.asProgram = true
			c.checkShell(f)
		}
	}
	c.checkProgramOf(u, s, program, strings.ContainsAny(prefixes, "+!"))
}

// shellOperator returns the first thing among the arguments that only a shell would act on, or "".
func shellOperator(args []word) string {
	for _, w := range args {
		if w.bare && strings.ContainsAny(w.text, "|&<>(") {
			if match := shellSyntax().FindStringSubmatch(w.text); match != nil {
				return strings.Join(match[1:], "")
			}
		}
	}
	return ""
}

// quotedHint leaves out the arguments of a command that was quoted as a whole.
func quotedHint(name string) string {
	if strings.Contains(name, " ") {
		return " with its arguments in one pair of quotes"
	}
	return ""
}

func (c *checker) checkProgramOf(u *unit, s setting, program string, asRoot bool) {
	resolved, node, found := tree.Find(c.host, program)
	f, user := c.files[resolved], u.last("User").Value
	switch {
	case !found || f == nil && layers.IsState(resolved) || f != nil && f.failed:
	case node.Type != layers.TypeFile:
		c.report(problem.UnitExecMode, s.in, s.Number, "%s is not a file: name the program itself", program)
	case node.Mode&0o111 == 0 && !c.isMentioned(chmodMark+program):
		c.report(problem.UnitExecMode, s.in, s.Number, "%s has mode %04o, and cannot be run: give it mode 0755", program, node.Mode)
	case user != "" && user != "root" && user != "0" && !asRoot && !u.isTrue("PermissionsStartOnly") && node.UID == 0 && node.GID == 0 && node.Mode&0o001 == 0 &&
		len(u.all("Group", "SupplementaryGroups", "AmbientCapabilities")) == 0 && !strings.Contains(user, "%"):
		c.report(problem.UnitExecMode, s.in, s.Number, "%s is root's with mode %04o, so User=%s cannot run it: give it mode 0755", program, node.Mode, user)
	}
	if f != nil {
		c.checkProgram(f, "systemd")
	}
}
