package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/deploy"
	"github.com/hostlayer/hostlayer/applier/internal/sysroot"
	"github.com/hostlayer/hostlayer/internal/notice"
)

// driver is what every kind of host can do, with the same results and exit codes.
type driver interface {
	Apply(context.Context, deploy.ApplyOptions) (*deploy.Result, error)
	Status() (*deploy.Status, error)
	Verify() (*deploy.Verification, error)
	Restore(context.Context) (*deploy.Verification, error)
	Rollback(context.Context) (*deploy.RollbackResult, error)
	GC(ctx context.Context, dropRollback bool) (*deploy.Collected, error)
}

// anyHost is a host of any kind.
type anyHost struct {
	driver
	// Root gives Run, Boot and Live. Its other paths are those of a native host.
	Root *sysroot.Root
	Log  *notice.Log
	// Native is nil on a bootc or rpm-ostree host.
	Native *deploy.Host
}

func nativeHost(host *deploy.Host) *anyHost {
	return &anyHost{driver: host, Root: host.Root, Log: host.Log, Native: host}
}

// detect returns the host that the flags name. It writes nothing.
func (a *app) detect(cmd *cobra.Command) (*anyHost, error) {
	host, err := a.host(cmd)
	return nativeHost(host), err
}

// runAny is run for a command that works on every kind of host.
func runAny[T any](a *app, work func(*cobra.Command, *anyHost, []string) (T, error), text func(io.Writer, T)) func(*cobra.Command, []string) error {
	return runOn(a, a.detect, work, text)
}
