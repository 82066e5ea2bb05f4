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
	"github.com/hostlayer/hostlayer/layers"
)

// This file checks the scripts and binaries that configs declare.

// checkExecutable is for a file that no unit or directory is known to run.
func (c *checker) checkExecutable(f *file) {
	switch {
	case f.asProgram:
	case f.stat.Mode&0o111 != 0:
		c.checkProgram(f, "")
	case f.isOnPath() && strings.HasPrefix(f.text, "#!") && !c.isMentioned(f.Path) && !c.isNamed(f):
		c.report(problem.FileMode, f, 0, "the script has mode %04o, and cannot be run: give it mode 0755", f.stat.Mode)
	}
}

// isOnPath reports whether f is in a directory of programs.
func (f *file) isOnPath() bool { return slices.Contains(programDirs, path.Dir(f.Path)) }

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
		if caller != "" || f.isOnPath() {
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
		if isRun || f.isOnPath() {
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
	case !isRun && !f.isOnPath() && (layers.IsState(f.Resolved) || c.isInVolume(f.Path)):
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
