package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/ostree"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// adopt is the command of hostlayer-adopt.service.
func (a *app) adopt() *cobra.Command {
	return &cobra.Command{
		Use:     "adopt",
		Short:   "Give a bootc or rpm-ostree host the files of its booted image, and reboot if /etc changed",
		Example: "  hostlayer-applier adopt",
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE: runAny(a, func(cmd *cobra.Command, host *anyHost, _ []string) (*ostree.Adoption, error) {
			if host.Ostree == nil {
				return nil, errdefs.Errorf(errdefs.BadInput, "adopt is a step in the boot of a bootc or rpm-ostree host: on this one, use `verify --restore`")
			}
			manager := a.systemd()
			defer manager.Close()
			return host.Ostree.Adopt(cmd.Context(), manager.Reboot)
		}, func(out io.Writer, result *ostree.Adoption) {
			fmt.Fprintf(out, "Paths taken over in /etc: %d\n", len(result.Changed))
		}),
	}
}
