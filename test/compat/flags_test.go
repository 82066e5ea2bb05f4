package compat_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

// accepts checks a line of flags.txt: a command and at most one flag. With
// --help before it, the flag is parsed and the command does not run. A switch
// comes last, so it fails once it wants a value; a value fails on a switch.
func (w workspace) accepts(line string) error {
	command, _, _ := strings.Cut(line, " -")
	result := w.run(command + " --help" + strings.TrimPrefix(line, command))
	// An unknown subcommand may get the help of its parent.
	if result.Code != 0 || !regexp.MustCompile(`Usage:\s+`+command+`\s`).MatchString(result.Stdout) {
		return fmt.Errorf("`%s` is no longer accepted: exit %d: %s", line, result.Code, result.Stderr)
	}
	return nil
}

func TestReleasedCommandsAndFlagsAreAccepted(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, testkit.Programs(t))
	for _, line := range strings.Split(strings.TrimSpace(golden(t, "flags.txt")), "\n") {
		if err := w.accepts(line); err != nil {
			t.Error(err)
		}
	}
}

func TestTheFlagCheckFails(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, testkit.Programs(t))
	for change, line := range map[string]string{
		"a command is gone":           "hostlayer gone",
		"a subcommand is gone":        "hostlayer completion gone",
		"a flag is gone":              "hostlayer build --gone",
		"a shorthand is gone":         "hostlayer build -Z",
		"a switch wants a value":      "hostlayer build --base",
		"a value became a switch":     "hostlayer build --strict=text",
		"a duration became a size":    "hostlayer-applier apply --min-free=1h30m",
		"a size became a duration":    "hostlayer-applier firstboot --timeout=1GiB",
		"a flag is another command's": "hostlayer-applier status --force",
	} {
		if w.accepts(line) == nil {
			t.Errorf("%s, yet `%s` passes", change, line)
		}
	}
}
