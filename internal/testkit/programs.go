package testkit

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var built struct {
	sync.Once
	err    error
	output []byte
}

// Programs returns the folder of the three built programs. The make targets
// have built them and say so in HOSTLAYER_BIN; under a plain `go test` the
// first caller runs `make build`.
func Programs(t testing.TB) string {
	t.Helper()
	if dir := os.Getenv("HOSTLAYER_BIN"); dir != "" {
		// Go's test cache then knows that the result depends on the programs.
		programs, _ := filepath.Glob(filepath.Join(dir, "*"))
		for _, program := range programs {
			_, _ = os.Stat(program)
		}
		return dir
	}
	built.Do(func() {
		built.output, built.err = exec.Command("make", "-C", Checkout(t, "."), "build").CombinedOutput()
	})
	if built.err != nil {
		t.Fatalf("make build: %v\n%s", built.err, built.output)
	}
	return Checkout(t, "bin")
}

// Result is how a program ended.
type Result struct {
	Command        string
	Code           int
	Stdout, Stderr string
}

// Run runs a program to its end. Any exit code is a result, not a failure.
func Run(t testing.TB, program string, args ...string) Result {
	t.Helper()
	return RunCommand(t, exec.Command(program, args...))
}

// RunCommand is Run for a command with its own folder, input or environment.
func RunCommand(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	var exited *exec.ExitError
	if err := cmd.Run(); err != nil && !errors.As(err, &exited) {
		t.Fatalf("%s: %v", cmd, err)
	}
	return Result{cmd.String(), cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// Want ends the test unless the program exited with code and printed every phrase.
func (r Result) Want(t testing.TB, code int, phrases ...string) Result {
	t.Helper()
	output := r.Stdout + r.Stderr
	if r.Code != code {
		t.Fatalf("%s: exit %d, want %d\n%s", r.Command, r.Code, code, output)
	}
	for _, phrase := range phrases {
		if !strings.Contains(output, phrase) {
			t.Fatalf("%s: the output lacks %q\n%s", r.Command, phrase, output)
		}
	}
	return r
}
