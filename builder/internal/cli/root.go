// Package cli is the builder's command line. It parses flags and prints results.
package cli

import (
	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// Root returns the hostlayer command.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "hostlayer",
		Short: "Build OS images from MachineConfigs",
		Long: `hostlayer renders each MachineConfig into an OCI layer on a base OS image.

PATH is a file, a folder or - for stdin: MachineConfigs, Ignition or Butane. With
no PATH and no -k, ./hostlayer.yaml names the work. A SIZE is written like 500M or
2GiB, in powers of 1,024. A REF that is read may end in @sha256:DIGEST, and is one of:

  REGISTRY/NAME:TAG        a registry, also with docker://
  oci:DIR[:TAG]            an OCI layout; the tag defaults to latest
  oci-archive:FILE[:TAG]   a layout in a tar file; unpacked in $TMPDIR to be read
  dir:DIR                  one image as plain files
  containers-storage:NAME  Podman's store; as an ordinary user, run under podman unshare

Results go to stdout; progress, warnings and errors to stderr. A flag that takes one
value and is given two different ones is an error.

Exit codes: 0 done, 1 failure, 2 bad input or usage (a base that does not exist
included), 3 changes (diff --exit-code), 4 not enough space, 5 refused by signature
policy.`,
		Example: `  hostlayer init --base registry.example.com/os/base:13 && hostlayer build
  hostlayer lint configs/
  hostlayer build --base registry.example.com/os/base:13 --to registry.example.com/os/worker:latest configs/`,
	}
	root.AddCommand(initCommand(), withProject(buildCommand), withProject(lintCommand), withProject(renderCommand), withProject(diffCommand))
	root.AddCommand(inspectCommand(), promoteCommand(), testCommand())
	advice.Install(root)
	return root
}

func needPaths(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errdefs.Errorf(errdefs.BadInput, "name at least one PATH: a file, a folder, or - for stdin; or start a project with `hostlayer init`")
	}
	return nil
}
