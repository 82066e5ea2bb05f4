package cli

import (
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/update"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/space"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

func (a *app) rollback() *cobra.Command {
	var opts update.RollbackOptions
	var to int
	cmd := &cobra.Command{
		Use:   "rollback",
		Short: "Stage the previous deployment for the next boot",
		Long: `Stage the newest other deployment that booted healthy, in place of any staged
update. It returns to /etc as it left it; /var and /home stay as they are. A second
rollback before the reboot changes nothing. To call one off, apply the booted image.

A rollback has no trial. It lists the local changes that stay behind, and warns of
each user who comes back, goes, or has an old password again. The next apply or gc
copies what stayed behind to /var/lib/hostlayer/saved.`,
		Example: `  hostlayer-applier rollback && systemctl reboot
  hostlayer-applier rollback --to 3 --now`,
		Args: cobra.NoArgs,
		RunE: a.run(func(cmd *cobra.Command, host *target, _ []string) error {
			if cmd.Flags().Changed("to") {
				opts.To = &to
			}
			return host.Rollback(cmd.Context(), opts, printer(a, cmd, printRollback))
		}),
	}
	cmd.Flags().IntVar(&to, "to", 0, "go to deployment `N`, such as a pinned one")
	cmd.Flags().BoolVar(&opts.Now, "now", false, "move there at once, as apply --now does")
	return cmd
}

func printRollback(out io.Writer, result *update.RolledBack) {
	defer printWay(out, result.Way)
	switch {
	case result.Way != nil && result.Way.Switched:
		fmt.Fprintf(out, "The host now runs %s\n", &result.Deployment)
	case result.Outcome == backend.Unchanged:
		printUnchanged(out, &result.Deployment)
	default:
		fmt.Fprintf(out, "The next boot rolls back to %s\n", &result.Deployment)
	}
	if len(result.LeftBehind) > 0 {
		fmt.Fprintln(out, "These local changes are left behind:")
	}
	for _, name := range result.LeftBehind {
		fmt.Fprintf(out, "  %s\n", textdiff.Line(name))
	}
}

func (a *app) gc() *cobra.Command {
	var dropRollback bool
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Remove what no deployment needs",
		Long: `Remove every boot entry, kernel, deployment and layer that the booted, staged and
rollback deployments, the pinned ones and a download do not need. It works on a full
disk. Each apply does the same.

Where there is no room to save the local changes that a rollback left behind, that
/etc moves to /sysroot/hostlayer/aside.`,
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
"umount -R TARGET" undoes it.

The sysroot cannot lie on an overlay filesystem, as a container's root does, and its
path may have no comma, colon or backslash; a symlink gets around that. For a
scratch folder, "unshare -rm" will do in place of root. There, apply --now swaps the
mounted tree if the way is live, runs no steps, and otherwise only stages.`,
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

func (a *app) pin() *cobra.Command {
	return &cobra.Command{
		Use:   "pin [N]",
		Short: "Keep a deployment through all later updates",
		Long: `Keep deployment N, or the booted one, until it is unpinned. It must have passed its
health check. "rollback --to N" returns to it, with /etc as it left it.

A pinned deployment holds its layers and its kernel. The applier of release 0.1
collects pins and downloads, so a rollback to an image that has it draws a warning.`,
		Example: "  hostlayer-applier pin",
		Args:    cobra.MaximumNArgs(1),
		RunE:    a.setPin(true),
	}
}

func (a *app) unpin() *cobra.Command {
	return &cobra.Command{
		Use:     "unpin N",
		Short:   "Let the next collection remove a pinned deployment",
		Example: "  hostlayer-applier unpin 3 && hostlayer-applier gc",
		Args:    one("the deployment's number"),
		RunE:    a.setPin(false),
	}
}

func (a *app) setPin(pinned bool) func(*cobra.Command, []string) error {
	return show(a, func(cmd *cobra.Command, host *target, args []string) (*backend.Listed, error) {
		if len(args) == 0 {
			return host.Pin(cmd.Context(), nil, pinned)
		}
		number, err := strconv.Atoi(args[0])
		if err != nil {
			return nil, errdefs.Errorf(errdefs.BadInput, "%q is not a deployment's number: `hostlayer-applier status` lists them", args[0])
		}
		return host.Pin(cmd.Context(), &number, pinned)
	}, func(out io.Writer, d *backend.Listed) {
		fmt.Fprintf(out, "%s %s\n", map[bool]string{true: "Pinned", false: "Unpinned"}[pinned], &d.Deployment)
	})
}

func (a *app) kargs() *cobra.Command {
	var appended, deleted []string
	cmd := &cobra.Command{
		Use:   "kargs",
		Short: "Show or change this host's own kernel arguments",
		Long: `Show the kernel arguments that belong to this host and not to its image. A change
is staged as a new deployment of the same image, with no registry. It has a trial
boot like any update, and later updates keep it.

Deleting comes before appending. A change is refused while an update is staged, the
timer waits for it, and an apply calls it off, so that no image is blamed for an
argument. A rollback returns to the arguments that its deployment booted with.`,
		Example: `  hostlayer-applier kargs
  hostlayer-applier kargs --delete console --append console=ttyS1,115200 && systemctl reboot`,
		Args: cobra.NoArgs,
		RunE: show(a, func(cmd *cobra.Command, host *target, _ []string) (*update.Arguments, error) {
			return host.Kargs(cmd.Context(), splitArguments(appended), splitArguments(deleted))
		}, func(out io.Writer, result *update.Arguments) {
			fmt.Fprintln(out, textdiff.Line(kargs.Join(result.KernelArguments)))
			if result.Staged != nil {
				fmt.Fprintf(out, "Staged for the next boot: %s\n", result.Staged)
			}
		}),
	}
	cmd.Flags().StringArrayVar(&appended, "append", nil, "add `ARG`, unless it is there (repeatable)")
	cmd.Flags().StringArrayVar(&deleted, "delete", nil, "remove `ARG`; a bare key removes it with any value (repeatable)")
	return cmd
}

// splitArguments returns the kernel arguments in the values of a flag, each of which may hold several.
func splitArguments(values []string) (args []string) {
	for _, value := range values {
		args = append(args, kargs.Split(value)...)
	}
	return args
}
