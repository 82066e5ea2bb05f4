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

func (f *diskFlags) install(cmd *cobra.Command, host *native.Host, opts native.InstallOptions) (*backend.Result, error) {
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
