package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/ostree"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
)

// anyHost is a host of any kind.
type anyHost struct {
	backend.Driver
	// Root gives Run, Boot and Live. Its other paths are those of a native host.
	Root *sysroot.Root
	Log  *notice.Log
	// One of these is set. Ostree stands for bootc and rpm-ostree, and is always live.
	Native *native.Host
	Ostree *ostree.Host
}

// detect returns the host that the flags name. It writes nothing, and runs no program.
func (a *app) detect(cmd *cobra.Command) (*anyHost, error) {
	given := cmd.Flags().Changed
	if host := ostree.Running(a.machine.Top, command.Advice{}.Log(cmd.ErrOrStderr())); host != nil && !given("sysroot") {
		if given("boot") {
			return nil, errdefs.Errorf(errdefs.BadInput, "ostree keeps this host's boot entries in /boot: leave out --boot")
		}
		return &anyHost{Driver: host, Root: host.Root, Log: host.Log, Ostree: host}, nil
	}
	host, err := a.host(cmd)
	if err == nil && given("sysroot") && ostree.IsSysroot(host.Root.Dir) {
		err = errdefs.Errorf(errdefs.BadInput, "%s is an ostree host, and bootc and rpm-ostree change only the one that they run on: run the command there, without --sysroot", host.Root.Dir)
	}
	return &anyHost{Driver: host, Root: host.Root, Log: host.Log, Native: host}, err
}

// runAny is run for a command that works on every kind of host.
func runAny[T any](a *app, work func(*cobra.Command, *anyHost, []string) (T, error), text func(io.Writer, T)) func(*cobra.Command, []string) error {
	return runOn(a, a.detect, work, text)
}
