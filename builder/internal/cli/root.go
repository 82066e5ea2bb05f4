// Package cli is the builder's command line. It parses flags and prints results.
package cli

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/internal/exit"
	"github.com/hostlayer/hostlayer/internal/notice"
)

// Root returns the hostlayer command.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "hostlayer",
		Short: "Build OS images from MachineConfigs",
		Long: `hostlayer renders each MachineConfig into an OCI layer on a base OS image.

PATH is a file, a folder or - for stdin. REF is a registry image, or starts with
docker://, oci:, oci-archive:, dir: or containers-storage:.

Exit codes: 0 done, 1 failure, 2 bad input or usage, 3 changes (diff --exit-code),
4 not enough space, 5 refused by signature policy.`,
		Example: `  hostlayer lint configs/
  hostlayer build --base registry.example.com/os/base:13 --to registry.example.com/os/worker:latest configs/`,
	}
	root.AddCommand(buildCommand(), lintCommand(), renderCommand(), diffCommand(), inspectCommand())
	return root
}

func needPaths(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return exit.Errorf(exit.BadInput, "name at least one PATH: a file, a folder, or - for stdin")
	}
	return nil
}

// addInputFlags adds the flags of every command that reads configs.
func addInputFlags(cmd *cobra.Command, src *build.Source) {
	flags := cmd.Flags()
	flags.StringVar(&src.Config.Pool, "pool", "", "take the configs of the pool `NAME`")
	flags.BoolVar(&src.Strict, "strict", false, "treat warnings as errors")
	flags.BoolVar(&src.Config.Offline, "offline", false, "refuse whatever needs the network")
}

// addBaseFlags adds the flags of every command that renders configs on a base.
func addBaseFlags(cmd *cobra.Command, src *build.Source) {
	flags := cmd.Flags()
	flags.StringVar(&src.Base, "base", "", "the base image's `REF`; a config's osImageURL overrides it")
	flags.BoolVar(&src.IgnoreOSImageURL, "ignore-os-image-url", false, "use --base even if a config sets osImageURL")
	flags.StringVar(&src.Registry.Platform, "platform", "", "take only `OS/ARCH` of a multi-architecture base; build and lint take a list with commas, and by default all")
	flags.StringVar(&src.Cache.Path, "cache-dir", "", "keep the cache in `DIR` (default $XDG_CACHE_HOME/hostlayer)")
	flags.StringVar(&src.CacheRepo, "cache-repo", "", "share the cache through the registry repository `NAME`, which must be as trusted and as private as the base")
	flags.StringVar(&src.Packages.File, "packages", "", "read the packages of extensions and kernel types, and mounts for installing them, from `FILE`")
	flags.BoolVar(&src.NoApplier, "no-applier", false, "leave the host programs out of the image")
	src.Registry.AddFlags(flags)
}

// completeSource adds what comes from the process and not from a flag.
func completeSource(cmd *cobra.Command, src *build.Source, paths []string) {
	src.Paths, src.Config.Stdin = paths, cmd.InOrStdin()
	src.Registry.Offline, src.Registry.Log = src.Config.Offline, notice.New(cmd.ErrOrStderr())
	// An account with no home builds without a cache.
	if dir, err := os.UserCacheDir(); err == nil && src.Cache.Path == "" {
		src.Cache.Path = filepath.Join(dir, "hostlayer")
	}
}
