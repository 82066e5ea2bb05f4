package tool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/hostlayer/hostlayer/internal/notice"
)

// Runner starts the programs of a running host. It never searches PATH.
type Runner struct {
	// Top is the host's root directory.
	Top string
	Log *notice.Log
}

const (
	// stopTime is how long a program has to end after SIGTERM.
	stopTime = 10 * time.Second
	// quotedBytes bounds how much of a program's complaint goes into an error.
	quotedBytes = 2000
)

func (r Runner) locate(program string) (string, bool) {
	for _, dir := range []string{"usr/bin", "usr/sbin"} {
		name := filepath.Join(r.Top, dir, program)
		if _, err := os.Stat(name); !errors.Is(err, fs.ErrNotExist) {
			return name, true
		}
	}
	return "", false
}

// Has reports whether the host has a program.
func (r Runner) Has(program string) bool {
	_, found := r.locate(program)
	return found
}

// Feed runs a program with the given input, and shows its output as progress.
func (r Runner) Feed(ctx context.Context, input io.Reader, program string, args ...string) error {
	return r.start(ctx, input, r.Log.Output(), program, args)
}

func (r Runner) do(ctx context.Context, program string, args ...string) error {
	return r.Feed(ctx, nil, program, args...)
}

func (r Runner) ask(ctx context.Context, program string, args ...string) ([]byte, error) {
	var answer bytes.Buffer
	err := r.start(ctx, nil, &answer, program, args)
	return answer.Bytes(), err
}

func (r Runner) start(ctx context.Context, input io.Reader, output io.Writer, program string, args []string) error {
	line := strings.Join(append([]string{program}, args...), " ")
	file, found := r.locate(program)
	if !found {
		return fmt.Errorf("cannot run `%s`: the host has no %s in /usr/bin or /usr/sbin", line, program)
	}
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, file, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, output, &complaint
	cmd.Env = append(os.Environ(), "RPMOSTREE_CLIENT_ID=hostlayer")
	// A client that is killed outright leaves rpm-ostree's daemon at work.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopTime
	err := cmd.Run()
	said := strings.TrimSpace(complaint.String())
	said = said[max(0, len(said)-quotedBytes):]
	if err != nil {
		return fmt.Errorf("`%s` failed (%w): %s", line, err, said)
	}
	if said != "" {
		r.Log.Infof("%s: %s", program, said)
	}
	return nil
}
