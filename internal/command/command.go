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

// Run executes root and returns the exit code. The first SIGINT or SIGTERM
// cancels the command's context, and a second one ends the process.
func Run(root *cobra.Command, args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	root.Version = version.Version
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(args)
	if len(args) == 0 {
		fmt.Fprint(root.ErrOrStderr(), root.Long, "\n\n", root.UsageString())
		return exitCodes[errdefs.BadInput]
	}

	// Cobra's own errors have no type: they are the ones that precede RunE.
	started := false
	markStart(root, &started)
	failed, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
	case !started:
		fmt.Fprintf(root.ErrOrStderr(), "%s: error: %v\nRun '%s --help' for usage.\n", root.Name(), err, failed.CommandPath())
		return exitCodes[errdefs.BadInput]
	case !errors.Is(err, ErrReported):
		fmt.Fprintf(root.ErrOrStderr(), "%s: error: %v\n", root.Name(), Advise(err))
	}
	return exitCodes[errdefs.KindOf(err)]
}

func markStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		markStart(sub, started)
	}
}

// PrintJSON writes the result of a command that was given --json.
func PrintJSON[T any](out io.Writer, result T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}
