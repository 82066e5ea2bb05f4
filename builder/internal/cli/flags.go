package cli

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/source/project"
	"github.com/hostlayer/hostlayer/internal/command"
)

// addInputFlags adds the flags of every command that reads configs.
func addInputFlags(cmd *cobra.Command, src *build.Source) {
	flags := cmd.Flags()
	flags.StringVar(&src.Config.Pool, "pool", "", "take the configs of the pool `NAME`")
	flags.BoolVar(&src.Strict, "strict", false, "treat warnings as errors")
	flags.Var(&src.Ignore, "ignore", "leave out the warnings of `CHECK[:GLOB]`; the glob is for a path on the host, a file or a config's name")
	flags.BoolVar(&src.Config.Offline, "offline", false, "refuse whatever needs the network")
	flags.StringVar(&src.Cache.Path, "cache-dir", "", "keep the cache in `DIR` (default $XDG_CACHE_HOME/hostlayer)")
	flags.BoolVar(&src.Input.Butane, "butane", false, "read the Butane files in folders too, in place of their output")
	flags.StringVar(&src.Input.FilesDir, "files-dir", "", "take Butane's local files from `DIR` (default each Butane file's folder)")
	flags.StringArrayVarP(&src.Input.Overlays, "kustomize", "k", nil, "read what kustomize builds of the overlay in `DIR`; may be repeated")
	flags.BoolVar(&src.Input.Allow.Remote, "kustomize-remote", false, "let overlays download files and clone remote bases")
	flags.BoolVar(&src.Input.Allow.Plugins, "kustomize-plugins", false, "let overlays run plugins and helm")
	flags.BoolVar(&src.Input.Allow.Outside, "kustomize-outside", false, "let a kustomization read files outside its folder")
	flags.StringArrayVar(&src.Input.Exclude, "exclude", nil, "leave out the files and folders whose path ends in `GLOB`; may be repeated")
	flags.String("project", "", "take the work from `FILE` (default ./"+project.FileName+", if there is no PATH and no -k)")
	flags.BoolP("quiet", "q", false, "print only warnings, errors and the result")
}

// addBaseFlags adds the flags of every command that renders configs on a base.
func addBaseFlags(cmd *cobra.Command, src *build.Source) {
	flags := cmd.Flags()
	flags.StringVar(&src.Base, "base", "", "the base image's `REF`; a config's osImageURL overrides it")
	flags.BoolVar(&src.IgnoreOSImageURL, "ignore-os-image-url", false, "use --base even if a config sets osImageURL")
	flags.StringVar(&src.Registry.Platform, "platform", "", "take only `OS/ARCH` of a multi-architecture base; a list with commas takes several (default all)")
	flags.StringVar(&src.CacheRepo, "cache-repo", "", "share the cache through the registry repository `NAME`, which must be as trusted and as private as the base")
	flags.StringVar(&src.Packages.File, "packages", "", "read the packages of extensions and kernel types, and mounts for installing them, from `FILE`")
	flags.BoolVar(&src.NoApplier, "no-applier", false, "leave the host programs out of the image")
	command.AddRegistryFlags(flags, &src.Registry)
}

// addPackFlags adds the flags of the commands that make an image, and so fill the cache.
func addPackFlags(cmd *cobra.Command, src *build.Source, cacheLimit *command.Size) {
	cmd.Flags().StringVar(&src.ApplierDir, "applier", "", "take the host programs from `DIR` (default beside this program)")
	cmd.Flags().StringArrayVar(&src.DeltaFrom, "delta-from", nil, "make deltas for the hosts that run the image `REF`; may be repeated")
	cmd.Flags().Var(cacheLimit, "cache-limit", "most that the cache folder may hold (default 512MiB)")
	cmd.MarkFlagsMutuallyExclusive("applier", "no-applier")
}

// addRehearsalFlags adds what stands for build's output files in the commands that write none.
func addRehearsalFlags(cmd *cobra.Command, src *build.Source) {
	cmd.Flags().BoolVar(&src.Config.Provisioning, "provisioning", false, "accept disks, filesystems, RAID and LUKS, as build --provisioning-out does")
	cmd.Flags().BoolVar(&src.ForMCO, "machineconfig", false, "leave to the MCO what build --machineconfig-out does")
	addClusterFlags(cmd, src)
}

// addClusterFlags adds the flags that steer what is left to the MCO.
func addClusterFlags(cmd *cobra.Command, src *build.Source) {
	flags := cmd.Flags()
	flags.Var((*fileName)(&src.ClusterFile), "cluster", "check the cut-over against `FILE`, which holds what oc get machineconfigs,machineconfigpools -o yaml prints")
	flags.StringArrayVar(&src.KeepInCluster, "keep-in-cluster", nil, "leave to the MCO the paths, units and configs that match `GLOB`; may be repeated")
}

// fileName refuses an empty value, so that a variable that CI left unset does not skip a check.
type fileName string

func (f *fileName) String() string { return string(*f) }
func (*fileName) Type() string     { return "string" }

func (f *fileName) Set(text string) error {
	if *f = fileName(text); text == "" {
		return errors.New("name the file")
	}
	return nil
}

// completeSource adds what comes from the process and not from a flag.
func completeSource(cmd *cobra.Command, src *build.Source, paths []string) {
	src.Input.Paths, src.Input.Stdin = paths, cmd.InOrStdin()
	src.ForMCO = src.ForMCO || src.ClusterFile != "" || len(src.KeepInCluster) > 0
	src.Registry.Offline, src.Registry.Log = src.Config.Offline, advice.Log(cmd.ErrOrStderr())
	src.Registry.Log.Quiet = isSet(cmd, "quiet")
	src.Input.Allow.Remote = src.Input.Allow.Remote && !src.Config.Offline
	if run := projectOf(cmd); run != nil {
		src.Input.Butane, src.Config.Declared, src.Shared = true, true, &run.shared
	}
	src.Cache.Path = cacheDir(src.Cache.Path)
}

// cacheDir returns the default where none is given. An account with no home has none.
func cacheDir(given string) string {
	if dir, err := os.UserCacheDir(); err == nil && given == "" {
		return filepath.Join(dir, "hostlayer")
	}
	return given
}

// isSet reports whether the command has that boolean flag, and it is true.
func isSet(cmd *cobra.Command, flag string) bool {
	on, err := cmd.Flags().GetBool(flag)
	return on && err == nil
}
