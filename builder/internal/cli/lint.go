package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/mco"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

type lintResult struct {
	Problems []problem.Problem `json:"problems"`
	Errors   int               `json:"errors"`
	Warnings int               `json:"warnings"`
	// Cutovers has one for each pool under the MCO.
	Cutovers []*mco.Cutover `json:"cutovers,omitempty"`
}

func lintCommand() *cobra.Command {
	var (
		src    build.Source
		format string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "lint [--base REF] [PATH...]",
		Short: "List every problem of the configs",
		Long: `Lint does a build's checks, lists every problem with its file and line, and writes
nothing. Without --base it leaves out the checks that need the base.

A problem reads "file:line: severity: config: field: message [check]". Each error
has a line. A repeated warning or notice is printed once with its first places, six
of one check get a line, and skipped documents are summed up by kind. The formats
json and github have every problem. A warning stops the run only with --strict, and
a notice never.`,
		Example: `  hostlayer lint configs/
  hostlayer lint --strict --format github --base registry.example.com/os/base:13 configs/`,
		Args: needPaths,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if asJSON {
				format = "json"
			}
			if format != "text" && format != "json" && format != "github" {
				return errdefs.Errorf(errdefs.BadInput, "--format is %q: give text, json or github", format)
			}
			completeSource(cmd, &src, paths)
			problems := problem.List{Advise: advice.Apply}
			var cutovers []*mco.Cutover
			cutover, err := build.Lint(cmd.Context(), src, &problems)
			if cutover != nil {
				cutovers = append(cutovers, cutover)
			}
			if format != "text" && err != nil && !errors.Is(err, build.ErrProblems) {
				// A program that reads only stdout must not take this run for a clean one.
				problems.Errorf(problem.Place{}, "%v", err)
				err = errdefs.With(errdefs.KindOf(err), command.ErrReported)
			}
			if err := printForPrograms(cmd.OutOrStdout(), format, &problems, cutovers, src.Strict); err != nil {
				return err
			}
			defer reportCutovers(cmd, cutovers)
			return report(cmd, &problems, err)
		},
	}
	addInputFlags(cmd, &src)
	addBaseFlags(cmd, &src)
	addRehearsalFlags(cmd, &src)
	flags := cmd.Flags()
	flags.StringVar(&format, "format", "text", "also print the problems on stdout in `FORMAT`: json, or github for Actions annotations")
	flags.BoolVar(&asJSON, "json", false, "the same as --format json")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	return cmd
}
