package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/space"
)

func (a *app) rollback() *cobra.Command {
	return &cobra.Command{
		Use:   "rollback",
		Short: "Stage the previous deployment for the next boot",
		Long: `Stage the newest other deployment that booted healthy, in place of any staged
update. It returns to /etc as it left it; /var and /home stay as they are. A second
rollback before the reboot changes nothing. To call one off, apply the booted image.`,
		Example: "  hostlayer-applier rollback && systemctl reboot",
		Args:    cobra.NoArgs,
		RunE: show(a, func(cmd *cobra.Command, host *target, _ []string) (*backend.RollbackResult, error) {
			return host.Rollback(cmd.Context())
		}, printRollback),
	}
}

func printRollback(out io.Writer, result *backend.RollbackResult) {
	if result.Outcome == backend.Unchanged {
		printUnchanged(out, &result.Deployment)
	} else {
		fmt.Fprintf(out, "The next boot rolls back to %s\n", result.Deployment.String())
	}
	if len(result.LeftBehind) > 0 {
		fmt.Fprintln(out, "These local changes are left behind:")
	}
	for _, name := range result.LeftBehind {
		fmt.Fprintf(out, "  %s\n", name)
	}
}

func (a *app) gc() *cobra.Command {
	var dropRollback bool
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Remove what no deployment needs",
		Long: `Remove every boot entry, kernel, deployment and layer that the booted, staged and
rollback deployments do not need. It works on a full disk. Each apply does the same.`,
		Example: `  hostlayer-applier gc
  hostlayer-applier gc --rollback`,
		Args: cobra.NoArgs,
		RunE: show(a, func(cmd *cobra.Command, host *target, _ []string) (*backend.Collected, error) {
			return host.GC(cmd.Context(), dropRollback)
		}, printCollected),
	}
	cmd.Flags().BoolVar(&dropRollback, "rollback", false, "remove the rollback deployment too")
	return cmd
}

func printCollected(out io.Writer, removed *backend.Collected) {
	if len(removed.Deployments)+removed.Layers+removed.Kernels == 0 {
		fmt.Fprintln(out, "There is nothing to remove.")
		return
	}
	fmt.Fprintf(out, "Freed %s and %d inodes (deployments: %d, layers: %d, kernels: %d)\n",
		space.Format(removed.Freed.Bytes), removed.Freed.Inodes, len(removed.Deployments), removed.Layers, removed.Kernels)
}

func (a *app) mount() *cobra.Command {
	return &cobra.Command{
		Use:   "mount TARGET",
		Short: "Activate an offline host's next deployment, as a boot would",
		Long: `Mount at TARGET the deployment that the boot loader would start, with its /etc and
its state files. It then counts as booted and healthy. This needs --sysroot, and
"umount -R TARGET" undoes it.`,
		Example: `  hostlayer-applier --sysroot /srv/host mount /mnt
  umount -R /mnt`,
		Args: one("an empty directory"),
		RunE: show(a, func(cmd *cobra.Command, host *target, args []string) (*backend.Deployment, error) {
			offline, ok := host.Backend.(*native.Host)
			if !ok || offline.Root.Live {
				return nil, errdefs.Errorf(errdefs.BadInput, "mount stands in for the boot of an offline host: give --sysroot, or reboot this one")
			}
			var mounted backend.Deployment
			return &mounted, host.Locked(cmd.Context(), func() (err error) {
				mounted, err = offline.Mount(args[0])
				return err
			})
		}, func(out io.Writer, d *backend.Deployment) { fmt.Fprintf(out, "Mounted %s\n", d.String()) }),
	}
}
