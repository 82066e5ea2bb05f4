package check

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// This file checks units' command lines, and the scripts and binaries that configs declare.

var (
	execKeys = []string{"ExecStart", "ExecStartPre", "ExecStartPost", "ExecCondition", "ExecReload", "ExecStop", "ExecStopPre", "ExecStopPost"}
	shells   = []string{"sh", "bash", "dash"}
	// takesOperators are programs to which a > or a | is an argument like any other.
	takesOperators = []string{"ssh", "su", "runuser", "watch", "nft", "expr", "test", "[", "tcpdump", "tc", "dpkg", "tmux", "screen"}
	dateFormat     = lazily(`\bdate( -\w+)* \\?["']?\+\\?["']?%[a-zA-Z]`)
	// shellSyntax has, as one of its groups, an operator that is a whole word, one before a path, or the start of a substitution.
	shellSyntax = lazily(`^(\|\|?|&&?|<|[12&]?>>?|[12]?>&[12])$|^([12&]?>>?)/|(?:^|[^$])(\$\()`)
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

// checkExecutable is for a file that no unit or directory is known to run.
func (c *checker) checkExecutable(f *file) {
	switch {
	case f.asProgram:
	case f.stat.Mode&0o111 != 0:
		c.checkProgram(f, "")
	case slices.Contains(programDirs, path.Dir(f.Path)) && strings.HasPrefix(f.text, "#!") && !c.isMentioned(f.Path) && !c.isNamed(f):
		c.report(problem.FileMode, f, 0, "the script has mode %04o, and cannot be run: give it mode 0755", f.stat.Mode)
	}
}

// isNamed reports whether another declared file has f's name, as one that sources it does.
func (c *checker) isNamed(f *file) bool {
	for _, other := range c.files {
		if other != f && strings.Contains(other.text, path.Base(f.Path)) {
			return true
		}
	}
	return false
}

// checkProgram looks at the contents. caller, if not empty, runs the file with no shell to fall back on.
func (c *checker) checkProgram(f *file, caller string) {
	if f.asProgram || len(f.Data) == 0 || f.Kept > 0 {
		return
	}
	f.asProgram = true
	if bytes.HasPrefix(f.Data, []byte(elf.ELFMAG)) {
		// Any other may be firmware, or be served to other machines.
		if caller != "" || slices.Contains(programDirs, path.Dir(f.Path)) {
			c.checkBinary(f)
		}
		return
	}
	head := string(f.Data[:min(len(f.Data), 256)])
	first, _, _ := strings.Cut(head, "\n")
	command, isScript := strings.CutPrefix(first, "#!")
	switch {
	case isScript && strings.HasSuffix(command, "\r"):
		c.report(problem.ScriptLineEnds, f, 1, "the script has CRLF line ends, so its interpreter is not found: save it with LF")
	case isScript:
		c.checkInterpreter(f, strings.Fields(command), caller != "")
	case caller == "":
	case strings.HasPrefix(strings.TrimLeft(head, bom+" \t\r\n"), "#!"):
		c.report(problem.ScriptShebang, f, 1, "%s cannot run it, since #! is not its very start: remove the blank line, space or byte order mark before it", caller)
	case !strings.Contains(head, "\x00") || isUTF16(head):
		// Other binaries may be for binfmt_misc.
		c.report(problem.ScriptShebang, f, 1, "%s cannot run it, since it does not start with #!: make its first line #!/bin/sh, or name its interpreter so", caller)
	}
}

func (c *checker) checkInterpreter(f *file, words []string, isRun bool) {
	if len(words) == 0 || !path.IsAbs(words[0]) {
		// Any other may be a template.
		if isRun || slices.Contains(programDirs, path.Dir(f.Path)) {
			c.report(problem.ScriptShebang, f, 1, "#! must be followed by an absolute path: write #!/bin/sh, or the like")
		}
		return
	}
	name := path.Base(words[0])
	if name == "env" && len(words) == 2 && !strings.ContainsAny(words[1], "/=") && words[1][0] != '-' {
		name = words[1]
	}
	switch {
	// With no known caller, these may be meant for a container.
	case !isRun && !slices.Contains(programDirs, path.Dir(f.Path)) && (layers.IsState(f.Resolved) || c.isInVolume(f.Path)):
	case c.lacks(words[0]):
		c.report(problem.ScriptInterpreter, f, 1, "the image has no %s: %s", words[0], c.fixPath(words[0], "add it to the base, or use another interpreter"))
	case name != path.Base(words[0]) && c.lacksProgram(name):
		c.report(problem.ScriptInterpreter, f, 1, "the image has no program %s: %s", name,
			meant(c.nearest(name, c.list("/usr/bin"), 1), "add it to the base, or use another interpreter"))
	}
	if slices.Contains(shells, name) {
		c.checkShell(f)
	}
}

// checkShell reports only what the end of the file leaves open. Of other errors,
// too many are a matter of dialect, or lie in a payload that no shell reads.
func (c *checker) checkShell(f *file) {
	if strings.Contains(f.text, "\r\n") && strings.Count(f.text, "\r\n") == strings.Count(f.text, "\n") {
		c.report(problem.ScriptLineEnds, f, 1, "the script has CRLF line ends, which the shell takes for part of each command: save it with LF")
		return
	}
	if len(f.text) > MaxScript {
		return
	}
	var fault syntax.ParseError
	if _, err := ScriptEnd(f.text); errors.As(err, &fault) && slices.ContainsFunc([]string{"reached EOF without", "must end with"}, func(start string) bool { return strings.Contains(fault.Text, start) }) {
		c.report(problem.ScriptSyntax, f, int(fault.Pos.Line()), "the shell stops at what starts here (%s): close it", fault.Text)
	}
}

// MaxScript is the most bytes of a script that are parsed.
const MaxScript = 256 << 10

// ScriptEnd returns the line at which a shell script ends itself, or 0. An archive or another language may follow it.
func ScriptEnd(text string) (line int, err error) {
	// The parser recurses, so a bound on the brackets is one on its stack.
	if strings.Count(text, "(")+strings.Count(text, "{") > 10000 {
		return 0, nil
	}
	err = syntax.NewParser(syntax.Variant(syntax.LangBash)).Stmts(strings.NewReader(text), func(stmt *syntax.Stmt) bool {
		if endsScript(stmt) {
			line = int(stmt.End().Line())
		}
		return line == 0
	})
	return line, err
}

// endsScript reports a plain exit or exec, after which anything may follow.
func endsScript(stmt *syntax.Stmt) bool {
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	return ok && len(call.Args) > 0 && (call.Args[0].Lit() == "exit" || call.Args[0].Lit() == "exec" && len(call.Args) > 1)
}

// machines lists what each architecture runs, its own first.
var machines = map[string][]elf.Machine{
	"amd64": {elf.EM_X86_64, elf.EM_386}, "arm64": {elf.EM_AARCH64, elf.EM_ARM},
	"ppc64le": {elf.EM_PPC64}, "s390x": {elf.EM_S390}, "riscv64": {elf.EM_RISCV},
}

func (c *checker) checkBinary(f *file) {
	binary, err := elf.NewFile(bytes.NewReader(f.Data))
	runs := machines[c.Architecture]
	if err != nil || runs == nil {
		return
	}
	if !slices.Contains(runs, binary.Machine) {
		c.report(problem.ProgramPlatform, f, 0, "the program is for %s, and the image for %s: build it for that", strings.TrimPrefix(binary.Machine.String(), "EM_"), c.Architecture)
		return
	}
	for _, segment := range binary.Progs {
		if segment.Type != elf.PT_INTERP {
			continue
		}
		name, _ := io.ReadAll(io.LimitReader(segment.Open(), 256))
		if loader := strings.TrimRight(string(name), "\x00"); path.IsAbs(loader) && c.lacks(loader) {
			c.report(problem.ProgramPlatform, f, 0, "the program needs %s, which the image lacks: link it statically, or against the base's C library", loader)
		}
	}
}

// checkCalled is for a program that a rule or a table names by its absolute path.
func (c *checker) checkCalled(f *file, n int, caller, name string, optional bool) {
	switch program := c.declaredAt(name); {
	case !path.IsAbs(name):
	case program == nil:
		if !optional && c.lacks(name) && !c.isCopy(f) {
			c.report(problem.FileReference, f, n, "the image has no %s: %s", name, c.fixPath(name, "declare it, add it to the base, or correct the path"))
		}
	case program.stat.Mode&0o111 == 0 && !program.failed:
		c.report(problem.FileMode, f, n, "%s cannot run %s, which has mode %04o: give it mode 0755", caller, name, program.stat.Mode)
	case caller != "cron": // It starts a shell, which needs no #!.
		c.checkProgram(program, caller)
	}
}
