package health

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
	"unicode"
)

// ProgramDir holds a host's health programs.
const ProgramDir = "/etc/hostlayer/health.d"

// keptOutput is how much of the end of a program's output goes into the cause.
const keptOutput = 1024

// killTime bounds the wait for a killed program, which may be stuck on a dead filesystem.
const killTime = 10 * time.Second

// runPrograms runs those that have not passed yet, in name order, up to the first that fails.
func (w *watch) runPrograms(ctx context.Context) (ran bool, obstacle string) {
	entries, err := os.ReadDir(w.Programs)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err.Error()
	}
	for _, entry := range entries {
		program := filepath.Join(w.Programs, entry.Name())
		if w.passed[program] || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		ran = true
		if err := runProgram(ctx, program, w.Running); err != nil {
			// An earlier run that ended by itself says more than one that was cut off.
			if ctx.Err() != nil && strings.HasPrefix(w.obstacle, program+" ") {
				return true, w.obstacle
			}
			return true, program + " " + err.Error()
		}
		w.passed[program] = true
	}
	return ran, ""
}

func runProgram(ctx context.Context, program, digest string) error {
	var output tail
	cmd := exec.CommandContext(ctx, program)
	cmd.Env = append(os.Environ(), "HOSTLAYER_DIGEST="+digest)
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A child that it leaves behind may hold its output open.
	cmd.WaitDelay = time.Second
	ended := make(chan error, 1)
	go func() { ended <- cmd.Run() }()
	var err error
	select {
	case err = <-ended:
	case <-ctx.Done():
		select {
		case err = <-ended:
		case <-time.After(killTime):
			return errors.New("did not finish, and cannot be killed")
		}
	}
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("did not finish%s", output.suffix())
	case errors.Is(err, fs.ErrPermission):
		return errors.New("is not executable: give it mode 0755")
	}
	return fmt.Errorf("failed (%w)%s", err, output.suffix())
}

// tail keeps the end of what is written to it.
type tail struct{ kept []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(0, len(t.kept)-keptOutput):]
	return len(p), nil
}

// suffix returns the output as one line that is safe on a console.
func (t *tail) suffix() string {
	words := strings.FieldsFunc(strings.ToValidUTF8(string(t.kept), "?"), func(char rune) bool { return unicode.IsSpace(char) || unicode.IsControl(char) })
	if len(words) == 0 {
		return ""
	}
	return ": " + strings.Join(words, " ")
}
