package cli

import (
	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

func renderCommand() *cobra.Command {
	var (
		// Nothing is left out of a merged config, so disks are no fault here.
		src    = build.Source{Config: config.Options{Provisioning: true}}
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:     "render [PATH...]",
		Short:   "Print the merged MachineConfig",
		Long:    "Render selects and merges the configs as a build does, and prints the result as one MachineConfig.",
		Example: "  hostlayer render --pool worker configs/\n  oc get machineconfigs -o yaml | hostlayer render --pool worker --json -",
		Args:    needPaths,
		RunE: func(cmd *cobra.Command, paths []string) error {
			completeSource(cmd, &src, paths)
			problems := problem.List{Advise: advice.Apply, Ignore: src.Ignore}
			input := src.Load(cmd.Context(), &problems)
			if err := report(cmd, &problems, build.Verdict(&problems, src.Strict)); err != nil {
				return err
			}
			text, err := input.Rendered(asJSON)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
	addInputFlags(cmd, &src)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON in place of YAML")
	return cmd
}
