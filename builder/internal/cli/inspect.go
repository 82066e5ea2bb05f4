package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/review"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

func inspectCommand() *cobra.Command {
	var (
		opts   registry.Options
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "inspect REF [FILE]",
		Short: "Show an image's layers, or which config set a path",
		Long: `Inspect lists an image's layers, kernel arguments, units, accounts and managed
paths. With FILE it shows which config set that path, and whom it overrode. It
goes by the image's records, and reads no base layer.

FILE may be spelled as in a config or as on a host. One that no config sets ends
with exit code 2.`,
		Example: `  hostlayer inspect registry.example.com/os/worker:latest
  hostlayer inspect --json registry.example.com/os/worker:latest /etc/chrony.conf`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 1 || len(args) > 2 {
				return errdefs.Errorf(errdefs.BadInput, "name an image, and at most one path in it")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Log = advice.Log(cmd.ErrOrStderr())
			if strings.Contains(opts.Platform, ",") {
				return errdefs.Errorf(errdefs.BadInput, "--platform is %q, and inspect shows one image: give one platform", opts.Platform)
			}
			stored, err := openImage(cmd.Context(), args[0], opts)
			if err != nil {
				return err
			}
			defer stored.Close() //nolint:errcheck // only read
			image, err := new(review.Reader).Read(cmd.Context(), stored)
			if err != nil {
				return err
			}
			var result interface{ Text() string }
			if len(args) == 1 {
				result = image.Overview()
			} else if result, err = image.Find(args[1]); err != nil {
				return err
			}
			if asJSON {
				return command.PrintJSON(cmd.OutOrStdout(), result)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), result.Text())
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Platform, "platform", "", "take `OS/ARCH` of a multi-architecture image (default this machine's, else the first)")
	flags.BoolVar(&opts.Offline, "offline", false, "refuse whatever needs the network")
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	command.AddRegistryFlags(flags, &opts)
	return cmd
}
