package cli

import (
	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// stateFiles is the command of hostlayer-state-files.service.
func (a *app) stateFiles() *cobra.Command {
	return &cobra.Command{
		Use:     "state-files",
		Short:   "Place state files on the filesystems that were mounted after the pivot",
		Example: "  journalctl -b -u hostlayer-state-files\n  hostlayer-applier state-files",
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			host, err := a.host(cmd)
			if err != nil {
				return err
			}
			if !host.Root.Live {
				return errdefs.Errorf(errdefs.BadInput, "state-files is a step of a real boot: on an offline host, `mount` places them")
			}
			booted, err := host.Root.Booted()
			if booted == nil {
				return err
			}
			return statefiles.SyncMounted(host.Root, booted, a.machine.Top, host.Log)
		},
	}
}
