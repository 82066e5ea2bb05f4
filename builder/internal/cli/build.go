package cli

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/builder/internal/build"
	"github.com/hostlayer/hostlayer/builder/internal/image"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
	"github.com/hostlayer/hostlayer/builder/internal/publish"
	"github.com/hostlayer/hostlayer/builder/internal/sign"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

func buildCommand() *cobra.Command {
	var (
		opts       build.Options
		minFree    command.Size
		cacheLimit command.Size
		asJSON     bool
		signing    signFlags
		labels     []string
	)
	cmd := &cobra.Command{
		Use:   "build [--base REF --to REF PATH...]",
		Short: "Build an image from MachineConfigs and write it",
		Long: `Build appends the applier, one layer for each MachineConfig and a last, small layer
to the base, writes the image, and prints its reference by digest. A base of
several platforms gives an image of as many.

It needs no root, does not unpack the base, and gives the same digest for the
same inputs. Configs with extensions or kernelType are the exception: unless a
cache has their layer, buildah unpacks the base and installs the packages, as root
or in a user namespace. Their digest is stable for as long as that layer is cached.

The base may be OCI or Docker schema 2, in gzip, zstd or plain tar; the result is
OCI. If it is an earlier build, hostlayer's layers are taken off first. It is
refused if another tool has added layers above those, or squashed them.

Space is checked before the first write, and no tag in a registry moves until every
destination has the image, so a failed build leaves the former one in place. Blobs
that a destination has are not sent. A layout or archive keeps its other tags, and
its damaged blobs are written again; a file or folder that holds something else is
refused. Parallel builds into one folder take turns.

The host programs of each platform are looked for in DIR/linux-ARCH, DIR,
DIR/../lib/hostlayer/linux-ARCH and DIR/../lib/hostlayer, where DIR is --applier or
this program's folder.`,
		Example: `  hostlayer build --base registry.example.com/os/base:13 --to registry.example.com/os/worker:latest configs/
  hostlayer build --base oci:base:13 --to oci:out:worker --pool worker --json configs/
  hostlayer build --base "$RHCOS" --to registry.example.com/os/worker:4.19 \
      --sign-key cosign.key --machineconfig-out 99-worker-hostlayer.yaml configs/`,
		Args: needPaths,
		RunE: func(cmd *cobra.Command, paths []string) (err error) {
			completeSource(cmd, &opts.Source, paths)
			opts.MinFree, opts.Cache.Limit = minFree.Bytes, cacheLimit.Bytes
			if opts.Provenance.Created, err = sourceDate(os.Getenv("SOURCE_DATE_EPOCH")); err != nil {
				return err
			}
			if opts.Provenance.Labels, err = image.ParseLabels(labels); err != nil {
				return err
			}
			if opts.Signing.Key, err = signing.load(cmd); err != nil {
				return err
			}
			problems := problem.List{Advise: advice.Apply}
			result, err := build.Run(cmd.Context(), opts, &problems)
			if err := report(cmd, &problems, err); err != nil {
				return err
			}
			if opts.DryRun {
				opts.Registry.Log.Infof("dry run: nothing was written")
			}
			reportCutovers(cmd, result.Cutovers)
			if asJSON {
				return command.PrintJSON(cmd.OutOrStdout(), result)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(result.Images, "\n"))
			return err
		},
	}
	addInputFlags(cmd, &opts.Source)
	addBaseFlags(cmd, &opts.Source)
	addPackFlags(cmd, &opts.Source, &cacheLimit)
	addClusterFlags(cmd, &opts.Source)
	flags := cmd.Flags()
	flags.StringArrayVar(&opts.To, "to", nil, "write the image to `REF`; may be repeated")
	flags.BoolVar(&opts.DryRun, "dry-run", false, "check input and space and print the digest, but write nothing and leave the destination uncontacted")
	flags.BoolVar(&opts.Packages.Refresh, "refresh-packages", false, "install extensions and kernelType and regenerate files anew, and replace the cached layers")
	flags.Var(&minFree, "min-free", "space to leave free on each filesystem (default 3%, at most 1GiB)")
	flags.StringVar(&opts.ProvisioningOut, "provisioning-out", "", "write disks, filesystems, RAID and LUKS to `FILE`, as an Ignition config")
	flags.StringVar(&opts.MachineConfigOut, "machineconfig-out", "", "write to `FILE` the MachineConfig that moves an OpenShift pool to the image; what the MCO must keep doing goes there, and is not baked")
	signing.add(cmd, &opts.Signing)
	flags.StringVar(&opts.Provenance.BaseName, "base-name", "", "annotate the image with the base's public `NAME`")
	flags.StringVar(&opts.Provenance.Source, "source", "", "annotate the image with the `URL` of the configs' repository")
	flags.StringVar(&opts.Provenance.Revision, "revision", "", "annotate the image with the configs' `COMMIT`")
	flags.StringArrayVar(&labels, "label", nil, "add the label `KEY=VALUE` to the image, but not containers.bootc or ostree.*, which are the base's; may be repeated")
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	return cmd
}

type signFlags struct{ key, passphraseFile string }

func (f *signFlags) add(cmd *cobra.Command, signing *publish.Signing) {
	flags := cmd.Flags()
	flags.StringVar(&f.key, "sign-key", "", "sign with the sigstore private key in `FILE`, or in the variable env://NAME")
	flags.StringVar(&f.passphraseFile, "sign-passphrase-file", "", "read the key's passphrase from `FILE` (default $COSIGN_PASSWORD)")
	flags.StringVar(&signing.Identity, "sign-identity", "", "sign the image as `NAME` (default each destination's)")
}

// load returns nil for an unsigned build. An empty --sign-key is an error, so
// that a variable that CI left unset does not publish an unsigned image.
func (f *signFlags) load(cmd *cobra.Command) (*sign.Key, error) {
	switch flags := cmd.Flags(); {
	case flags.Changed("sign-key"):
		return sign.Load(f.key, f.passphraseFile, os.Getenv)
	case flags.Changed("sign-identity"), flags.Changed("sign-passphrase-file"):
		return nil, errdefs.Errorf(errdefs.BadInput, "there is no key to sign with: give --sign-key")
	}
	return nil, nil
}

// sourceDate parses SOURCE_DATE_EPOCH. It returns nil for an empty one.
func sourceDate(text string) (*time.Time, error) {
	if text == "" {
		return nil, nil
	}
	const year10000 = 253402300800
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil || seconds < 0 || seconds >= year10000 {
		return nil, errdefs.Errorf(errdefs.BadInput, "SOURCE_DATE_EPOCH is %q: set it to seconds since 1970, as `git log -1 --format=%%ct` prints them", text)
	}
	return new(time.Unix(seconds, 0).UTC()), nil
}
