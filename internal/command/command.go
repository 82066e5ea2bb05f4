// Package command is the plumbing that both command-line programs share.
package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/textdiff"
	"github.com/hostlayer/hostlayer/internal/version"
)

// ErrReported ends a command that has said all there is to say. Give it a kind
// with errdefs.With.
var ErrReported = errors.New("already reported")

// exitCodes are a promise of both programs.
var exitCodes = map[errdefs.Kind]int{
	errdefs.None:     0,
	errdefs.Failure:  1,
	errdefs.BadInput: 2,
	errdefs.Drift:    3,
	errdefs.NoSpace:  4,
	errdefs.Refused:  5,
}

// Run executes root and returns the exit code. The first SIGINT, SIGTERM or SIGHUP
// cancels the command's context, and a further SIGINT or SIGTERM ends the process.
func Run(root *cobra.Command, args []string) int {
	ctx, stop := cancelOnSignal()
	defer stop()

	root.Version = version.Version
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(args)
	if len(args) == 0 {
		fmt.Fprint(root.ErrOrStderr(), root.Long, "\n\n", root.UsageString())
		return exitCodes[errdefs.BadInput]
	}

	// Cobra's own errors have no type: they are the ones that precede RunE.
	started := false
	markStart(root, args, &started)
	failed, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
	case !started:
		fmt.Fprintf(root.ErrOrStderr(), "%s: error: %v\nRun '%s --help' for usage.\n", root.Name(), textdiff.Text(err.Error()), failed.CommandPath())
		return exitCodes[errdefs.BadInput]
	case !errors.Is(err, ErrReported):
		fmt.Fprintf(root.ErrOrStderr(), "%s: error: %v\n", root.Name(), textdiff.Text(Advise(err).Error()))
	}
	return exitCodes[errdefs.KindOf(err)]
}

func cancelOnSignal() (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stops, hangups := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	// Under nohup it stays ignored.
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(hangups, syscall.SIGHUP)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-ctx.Done():
			return
		case <-stops:
		case <-hangups:
		}
		// A terminal that closes sends SIGHUP twice, and takes the reader of stderr
		// with it. Neither may cut the cleaning up short.
		signal.Notify(hangups, syscall.SIGPIPE)
		signal.Stop(stops)
		cancel()
	}()
	return ctx, func() {
		cancel()
		<-done
		signal.Stop(stops)
		signal.Stop(hangups)
	}
}

func markStart(cmd *cobra.Command, line []string, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if err := refuseRepeats(cmd.Flags(), line); err != nil {
				return err
			}
			*started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		markStart(sub, line, started)
	}
}

// PrintJSON writes the result of a command that was given --json.
func PrintJSON[T any](out io.Writer, result T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}
