package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
)

func promoteCommand() *cobra.Command {
	var (
		opts    registry.Options
		signing publish.Signing
		key     signFlags
		minFree command.Size
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:   "promote SRC DST...",
		Short: "Copy an image to the next ring or registry, with its digest and a signature",
		Long: `Promote copies an image byte for byte, with all its platforms and its sigstore
signatures, and prints the new reference by digest. The source must pass the
signature policy, and the destination's tag moves last.

A signature names its image, so the source's may not hold at the destination.
--sign-key adds one that does. Without it, promote refuses a destination where the
policy asks for a signature and would accept none of the image's.

With no key and no sigstore rule for the destination, a signature for another name
draws a warning. With a key, the exit code is 5 if the destination's rule names
other keys than the source's, and would still refuse the image.

The source's tag is read once, and from no mirror. GPG signatures, cosign's bundles
and attestations, and other referrers are not copied. containers-storage: is
refused, since it does not keep an image's bytes.`,
		Example: `  hostlayer promote registry.example.com/os/worker:canary registry.example.com/os/worker:stable
  hostlayer promote --policy policy.json --sign-key prod.key \
      registry.example.com/dev/worker:latest registry.example.com/prod/worker:latest`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errdefs.Errorf(errdefs.BadInput, "name an image, and then where it goes")
			}
			for _, arg := range args {
				// The library would take it for an official image of Docker Hub.
				if !strings.ContainsAny(arg, "/:") {
					return errdefs.Errorf(errdefs.BadInput, "%q names no registry: write REGISTRY/NAME:TAG, or oci:FOLDER:TAG for a folder", arg)
				}
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Log = advice.Log(cmd.ErrOrStderr())
			from, err := parseImage(args[0])
			if err != nil {
				return err
			}
			if signing.Key, err = key.load(cmd); err != nil {
				return err
			}
			to, err := publish.NewTargets(args[1:], signing, opts)
			if err != nil {
				return err
			}
			result, err := publish.Promote(cmd.Context(), from, to, opts, minFree.Bytes)
			if err != nil {
				return err
			}
			if asJSON {
				return command.PrintJSON(cmd.OutOrStdout(), result)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(result.Images, "\n"))
			return err
		},
	}
	key.add(cmd, &signing)
	flags := cmd.Flags()
	flags.Var(&minFree, "min-free", "space to leave free on each filesystem (default 3%, at most 1GiB)")
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	command.AddRegistryFlags(flags, &opts)
	return cmd
}
