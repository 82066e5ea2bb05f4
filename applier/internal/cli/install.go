package cli

import (
	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/install"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// diskFlags are the flags of an install that makes a whole disk.
type diskFlags struct {
	path string
	size command.Size
	wipe bool
}

func (f *diskFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.path, "disk", "", "make a bootable disk of this `FILE|DEVICE`, in place of --sysroot")
	flags.Var(&f.size, "size", "the size of a --disk file (default: room for three images)")
	flags.BoolVar(&f.wipe, "wipe", false, "destroy the data that --disk holds")
}

func (f *diskFlags) run(cmd *cobra.Command, host *native.Host, opts native.InstallOptions) (*backend.Result, error) {
	given := cmd.Flags().Changed
	switch {
	case given("disk") && (given("sysroot") || given("boot")):
		return nil, errdefs.Errorf(errdefs.BadInput, "--disk makes its own root and boot partition: leave out --sysroot and --boot")
	case given("disk"):
		return install.Install(cmd.Context(), *host, install.Options{Path: f.path, Size: f.size.Bytes, Wipe: f.wipe}, opts)
	case given("size") || given("wipe"):
		return nil, errdefs.Errorf(errdefs.BadInput, "--size and --wipe belong to --disk: name a disk, or leave them out")
	}
	return host.Install(cmd.Context(), opts)
}

func (a *app) install() *cobra.Command {
	var image imageFlags
	var opts native.InstallOptions
	var kernelArguments []string
	var disk diskFlags
	cmd := &cobra.Command{
		Use:   "install REF",
		Short: "Make the first deployment of a new host",
		Long: `Install an image in an empty --sysroot: its layers, the state directories, a
machine ID, the boot loader and a boot entry. An install that was cut off
finishes when it is repeated.

With --disk it makes a whole disk that boots with UEFI, on a device or in a file.
Its root grows to the end of the disk when it boots.

That needs root, sfdisk, mkfs.ext4, mkfs.vfat and mcopy. The host is put together
below $TMPDIR or /var/tmp, so the disk is untouched until the image is pulled and
checked; as root, --dry-run pulls it too. A file appears whole, sparse and with mode
0600. One that exists keeps its size, unless it is too small and is wiped. Without
--wipe a file must be all zeros, and so must a device's first and last 8 MiB. A
partition is refused, and so is a disk that is mounted, is part of swap, RAID or
LVM, backs a loop device or is locked by QEMU.

` + refHelp,
		Example: `  hostlayer-applier install --disk worker.img registry.example.com/os/worker:latest
  hostlayer-applier --sysroot /mnt install registry.example.com/os/worker:latest \
      --karg root=LABEL=root --karg console=ttyS0`,
		Args: one("the image"),
		RunE: func(cmd *cobra.Command, args []string) error {
			host, err := a.native(cmd)
			if err == nil {
				opts.Request, err = image.request(args[0])
			}
			if err != nil {
				return err
			}
			opts.Settings.KernelArguments = splitArguments(kernelArguments)
			result, err := disk.run(cmd, host, opts)
			if err != nil {
				return err
			}
			return printer(a, cmd, printResult)(result)
		},
	}
	image.addTo(cmd)
	disk.addTo(cmd)
	cmd.Flags().StringArrayVar(&kernelArguments, "karg", nil, "give every deployment of this host the kernel argument `ARG` (repeatable)")
	cmd.Flags().BoolVar(&opts.Settings.NoBootloader, "no-bootloader", false, "keep off the boot partition, now and in updates; the image needs no kernel")
	return cmd
}
