package cli

import (
	"fmt"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/cache"
	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/delta"
	"github.com/hostlayer/hostlayer/builder/internal/mco"
	"github.com/hostlayer/hostlayer/builder/internal/packages"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/builder/internal/render"
	"github.com/hostlayer/hostlayer/builder/internal/sign"
	"github.com/hostlayer/hostlayer/builder/internal/source"
	"github.com/hostlayer/hostlayer/builder/internal/source/butane"
	"github.com/hostlayer/hostlayer/builder/internal/source/kustomize"
	"github.com/hostlayer/hostlayer/internal/command"
)

// advice names the flags that fix the errors of the builder's packages. It is
// applied to a command's error, to its log and to its problems.
var advice = command.Advice{
	command.On(build.ErrBaseName, "--base: %s"),
	command.On(build.ErrNoBase, "%s: give --base REF, or set osImageURL in a config or base in hostlayer.yaml"),
	command.On(build.ErrURLIgnored, "%s, because of --ignore-os-image-url"),
	command.On(build.ErrBaseNameIgnored, "--base-name"),
	command.On(build.ErrPlatforms, "%s: choose it with --platform"),
	command.On(build.ErrSameOutput, "--machineconfig-out and --provisioning-out name one file: give each its own"),
	command.On(build.ErrExtensionsImage, "%s, or leave it to the MCO with --machineconfig-out"),
	command.On(build.ErrNoPrograms, "%s: name the folder of the host programs with --applier, choose another --platform, or give --no-applier"),
	command.On(build.ErrDeltaFrom, "--delta-from: %s"),
	command.On(delta.ErrNoRoom, "%s: free some space, point TMPDIR elsewhere, or leave out --delta-from"),
	command.On(build.ErrNoRoom, "%s: free some space, choose another place (--to, --cache-dir, TMPDIR), or lower the reserve with --min-free"),
	command.On(build.ErrCacheDir, "%s; choose another --cache-dir"),
	command.On(build.ErrCacheLimit, "%s: raise --cache-limit, or give --cache-repo"),
	command.On(build.ErrCacheRepo, "--cache-repo"),
	command.OnType(func(e *build.BaseOverriddenError, _ string) string {
		return fmt.Sprintf("OSImageURLOverridden: the base is %s, in place of --base %s: to build on that one, give --ignore-os-image-url", e.Used, e.Given)
	}),
	command.OnType(func(e *build.LocalImageError, _ string) string {
		return fmt.Sprintf("--machineconfig-out needs an image that nodes can pull, and %s is local: give --to a registry", e.To)
	}),

	command.On(cache.ErrRepoName, "--cache-repo is %s"),
	command.On(cache.ErrRepo, "--cache-repo: %s"),
	command.On(cache.ErrDamagedPackages, "%s: build with --refresh-packages"),

	command.On(config.ErrPoolName, "%.0s--pool"),
	command.On(config.ErrDisks, "%s; pass --provisioning-out FILE to get this section as an Ignition config for the installer, or remove it"),
	command.On(fetch.ErrOffline, "%s, which --offline forbids; embed it as a data URL, or drop --offline"),
	command.On(source.ErrButane, "%.0spass --butane, or name it as a .bu file"),
	command.On(source.ErrNotBuilt, "%.0sbuild the overlay with -k"),
	command.On(source.ErrPattern, "%.0s--exclude"),
	command.On(butane.ErrFilesDir, "%s with --files-dir"),
	command.On(kustomize.ErrRemote, "%s, or pass --kustomize-remote, and no --offline"),
	command.On(kustomize.ErrPlugins, "%s, or pass --kustomize-plugins"),
	command.On(kustomize.ErrOutside, "%s, or pass --kustomize-outside"),

	command.On(build.ErrNoURLConfig, "%s: give --machineconfig-out FILE with --cluster and --keep-in-cluster"),
	command.On(mco.ErrKeep, "%.0s--keep-in-cluster"),
	command.OnType(func(e *mco.KeepError, _ string) string { return "give --keep-in-cluster " + e.Config }),
	command.OnType(func(e *mco.InheritedError, text string) string {
		return fmt.Sprintf("%s: build one with --pool %s too, and keep its --machineconfig-out among the input", text, e.Pool)
	}),

	command.On(packages.ErrOffline, "--offline forbids fetching them: build once without --offline, with the same --cache-dir"),
	command.On(packages.ErrNoBuildah, "%s, or give a --cache-repo that has the layer"),
	command.On(packages.ErrSettings, "--packages: %s"),
	command.On(packages.ErrListPackages, "a --packages file"),
	command.OnType(func(e *packages.ArchError, text string) string {
		return fmt.Sprintf("%s: build once on a machine of %s with --platform linux/%[2]s, and give both builds the same --cache-repo", text, e.Arch)
	}),

	command.On(publish.ErrNeedsKey, "%s: to sign it for that name, give --sign-key"),
	command.On(publish.ErrNoRoom, "%s: free some space, choose another place, or lower the reserve with --min-free"),
	command.On(publish.ErrNoIdentity, "%s: give --sign-identity REGISTRY/NAME:TAG"),
	command.On(publish.ErrBadIdentity, "--sign-identity is %s"),

	command.On(render.ErrNeedsApplier, "drop --no-applier"),

	command.On(sign.ErrReadKey, "--sign-key: %s"),
	command.On(sign.ErrBadKey, "--sign-key %s"),
	command.On(sign.ErrReadPassphrase, "--sign-passphrase-file: %s"),
	command.On(sign.ErrPassphrase, "%s: give its passphrase in COSIGN_PASSWORD or with --sign-passphrase-file"),
}
