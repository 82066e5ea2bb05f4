package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

func (a *app) verify() *cobra.Command {
	var restore, logOnce, local, deep bool
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Show how the host differs from its booted image",
		Long: `Show each managed path and unit state that differs from the booted image, with
the MachineConfig that owns it. The exit code is 3 if any does. With --restore the
image's version is put back at once, and the local one is kept under
/var/lib/hostlayer/saved.

With --deep it also reads every stored byte, and names each damaged path of the
layers, kernels, boot entries, loader and records. "repair" makes those again.

That needs root, and keeps no update waiting. It reads through the page cache, so a
bad sector under a cached file shows in a later run.

The contents of a file that is not world-readable are not shown. The result is
printed also with exit code 3.`,
		Example: `  hostlayer-applier verify
  hostlayer-applier verify --restore`,
		Args: cobra.NoArgs,
	}
	var result *backend.Verification
	news := true
	check := func(cmd *cobra.Command, host *target, _ []string) (_ *backend.Verification, err error) {
		if restore {
			result, err = host.Restore(cmd.Context())
		} else {
			result, err = host.Verify()
		}
		if err == nil && local {
			result.Local, err = host.LocalChanges(result.Findings)
		}
		if deep {
			result, err = host.AddDamage(cmd.Context(), result, err)
		}
		if err == nil && logOnce {
			news = host.ReportDrift(cmd.Context(), result.Findings) || len(result.Restored)+len(result.Damage) > 0
		}
		return result, err
	}
	report := show(a, check, func(out io.Writer, result *backend.Verification) {
		if news {
			printVerification(out, result)
		}
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := report(cmd, args); err != nil || len(result.Findings)+len(result.Damage) == 0 {
			return err
		}
		return errdefs.With(errdefs.Drift, command.ErrReported)
	}
	cmd.Flags().BoolVar(&restore, "restore", false, "put the image's version back")
	cmd.Flags().BoolVar(&local, "local", false, "also list the changes in /etc that no config manages, which are no drift")
	cmd.Flags().BoolVar(&deep, "deep", false, "also check every stored byte for damage")
	cmd.Flags().BoolVar(&logOnce, "log-once", false, "print only drift that was not printed before, as a timer should")
	return cmd
}

func printVerification(out io.Writer, result *backend.Verification) {
	for _, finding := range result.Restored {
		fmt.Fprintf(out, "Restored %s\n", textdiff.Line(finding.Path))
	}
	for _, change := range result.Local {
		fmt.Fprintf(out, "Local: %-7s %s\n", change.Change, textdiff.Line(change.Path))
	}
	defer printDamage(out, result.Damage)
	if len(result.Findings)+len(result.Damage) == 0 {
		fmt.Fprintln(out, "The host matches its booted image.")
		return
	}
	drift.Print(out, result.Findings)
}
