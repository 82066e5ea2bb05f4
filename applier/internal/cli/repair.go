package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

func (a *app) repair() *cobra.Command {
	var request backend.Request
	var minFree command.Size
	var from string
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Make damaged layers, kernels, boot entries and records again",
		Long: `Check every stored byte, as "verify --deep" does, and make again what is damaged:
from what the host has if that is enough, and otherwise from the registry that the
image came from. Local changes in /etc and the host's data are left alone. The exit
code is 0 only if no damage is left.

It needs the boot partition mounted, and is safe to cut off and to repeat. For a
host that does not boot, mount both partitions on a rescue system and give --sysroot.

A mounted layer is repaired in place; a directory that was deleted while in use
shows again after a reboot. The image is looked for by its digest, and then under
its tag. The entry of a deployment that failed is never made again. A file that does
not belong in a layer, and a record with no sound copy, move to
/sysroot/hostlayer/aside.`,
		Example: `  hostlayer-applier repair
  hostlayer-applier --sysroot /mnt repair --from oci:/media/usb/worker:latest`,
		Args: cobra.NoArgs,
		RunE: a.run(func(cmd *cobra.Command, host *target, _ []string) (err error) {
			if request.MinFree = minFree.Bytes; cmd.Flags().Changed("from") {
				if request.Ref, err = registry.Parse(from); err != nil {
					return err
				}
			}
			result, err := host.Repair(cmd.Context(), request)
			if result == nil {
				return err
			}
			return cmp.Or(err, printer(a, cmd, printRepaired)(result))
		}),
	}
	command.AddRegistryFlags(cmd.Flags(), &request.Registry)
	addMinFree(cmd, &minFree)
	cmd.Flags().StringVar(&from, "from", "", "look for layers in the image `REF` first")
	return cmd
}

func printPaths(out io.Writer, label string, all []backend.Damage) {
	for _, damage := range all {
		line := fmt.Sprintf("%s %s: %s", label, damage.Path, damage.Problem)
		if damage.Detail != "" {
			line += "; " + damage.Detail
		}
		fmt.Fprintln(out, textdiff.Line(line))
	}
}

// printDamage prints nothing for nil, which is a check that was not made.
func printDamage(out io.Writer, damage []backend.Damage) {
	if printPaths(out, "Damaged", damage); len(damage) > 0 {
		fmt.Fprintf(out, "Found %s%s\n", notice.Count(len(damage), "damaged path"), runRepair)
	} else if damage != nil {
		fmt.Fprintln(out, "Nothing that is stored is damaged.")
	}
}

func printRepaired(out io.Writer, result *backend.Repaired) {
	printPaths(out, "Repaired", result.Repaired)
	printPaths(out, "Could not repair", result.Unrepaired)
	if len(result.Repaired)+len(result.Unrepaired) == 0 {
		fmt.Fprintln(out, "There is nothing to repair.")
	}
	if result.Reboot {
		fmt.Fprintln(out, "Running programs may still use what was damaged: restart them, or reboot.")
	}
}
