// Package cli is the command line of hostlayer-applier. It parses and prints;
// package update does the work.
package cli

import (
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/ostree"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/applier/internal/update"
	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// Machine is what the commands take from the machine that they run on.
type Machine struct {
	// Top is its root directory.
	Top string
	// Programs finds the running applier and its init.
	Programs func() (hostfiles.Programs, error)
	// The rest act on the machine itself, and are never called under --sysroot.
	Journal     systemd.Journal
	Reset       func() error
	SetHostname func([]byte) error
}

// ThisMachine returns the machine of this process.
func ThisMachine() Machine {
	return Machine{Top: "/", Programs: sync.OnceValues(func() (hostfiles.Programs, error) {
		dir, err := hostfiles.BesideExecutable()
		if err != nil {
			return hostfiles.Programs{}, err
		}
		return hostfiles.Find(dir, runtime.GOARCH)
	}), Journal: journal.Send, Reset: systemd.ResetMachine, SetHostname: unix.Sethostname}
}

// app holds the flags that every command has.
type app struct {
	machine       Machine
	sysroot, boot string
	json          bool
}

// New returns the root command.
func New(machine Machine) *cobra.Command {
	a := &app{machine: machine}
	root := &cobra.Command{
		Use:   "hostlayer-applier",
		Short: "Move a host from one OS image to the next",
		Long: `hostlayer-applier moves a host from one OS image to the next. An update is pulled
and staged beside the running system, and takes effect at the next boot.

Results go to stdout; progress, warnings and errors, which are never JSON, to
stderr. A second applier waits for the first, but for status, verify and --dry-run.

Exit codes: 0 done or nothing to do, 1 failure, 2 bad input or usage (an image that
this host cannot run included), 3 drift or damage, 4 not enough space, 5 refused by
the signature policy.`,
		Example: `  hostlayer-applier apply registry.example.com/os/worker:latest
  hostlayer-applier status`,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.sysroot, "sysroot", "", "work on the offline host in `DIR`, not on the running one")
	flags.StringVar(&a.boot, "boot", "", "the boot partition is mounted at `DIR` (default: boot in the sysroot, or /boot)")
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	root.AddCommand(a.install(), a.apply(), a.upgrade(), a.status(), a.verify(), a.repair(), a.rollback(), a.pin(), a.unpin(), a.kargs(), a.history(), a.gc(), a.mount(), a.stateFiles(), a.adopt(), a.health(), a.baseline(), a.firstboot())
	advice.Install(root)
	return root
}

// native returns the native host that the flags name. It writes nothing.
func (a *app) native(cmd *cobra.Command) (*native.Host, error) {
	root, err := a.root(cmd)
	if err == nil && a.boot != "" {
		root.Boot, err = filepath.Abs(a.boot)
	}
	return &native.Host{Root: root, Log: advice.Log(cmd.ErrOrStderr()), Programs: a.machine.Programs}, err
}

func (a *app) root(cmd *cobra.Command) (*sysroot.Root, error) {
	// An install on a disk chooses its own root.
	if cmd.Flags().Changed("disk") {
		return &sysroot.Root{}, nil
	}
	if a.sysroot != "" {
		dir, err := filepath.Abs(a.sysroot)
		return sysroot.Offline(dir), err
	}
	// An unset variable in a script must not turn the command on the running host.
	if cmd.Flags().Changed("sysroot") {
		return nil, errdefs.Errorf(errdefs.BadInput, "--sysroot is empty: name a directory, or leave the flag out for the running host")
	}
	root, err := sysroot.Running(a.machine.Top)
	if err != nil {
		return nil, errdefs.Errorf(errdefs.BadInput, "%w\nto install or change an offline host, name its root with --sysroot DIR", err)
	}
	return root, nil
}

// target is the host that a command works on.
type target struct {
	*update.Engine
	// manager is nil for an offline host.
	manager *systemd.Manager
}

// detect returns the host that the flags name. It writes nothing, and runs no program.
func (a *app) detect(cmd *cobra.Command) (*target, error) {
	given := cmd.Flags().Changed
	t := &target{Engine: &update.Engine{Caller: caller(), Log: advice.Log(cmd.ErrOrStderr())}}
	if running := ostree.Running(a.machine.Top, t.Log); running != nil && !given("sysroot") {
		if given("boot") {
			return nil, errdefs.Errorf(errdefs.BadInput, "ostree keeps this host's boot entries in /boot: leave out --boot")
		}
		t.Backend = running
	} else if found, err := a.native(cmd); err != nil {
		return nil, err
	} else if given("sysroot") && ostree.IsSysroot(found.Root.Dir) {
		return nil, errdefs.Errorf(errdefs.BadInput, "%s is an ostree host, and bootc and rpm-ostree change only the one that they run on: run the command there, without --sysroot", found.Root.Dir)
	} else {
		t.Backend, t.Log = found, found.Log
	}
	if t.Backend.Paths().Live {
		t.manager = systemd.At(filepath.Join(a.machine.Top, systemd.PrivateSocket))
		t.Systemd, t.Journal = t.manager, a.machine.Journal
	}
	return t, nil
}

// run makes a command that works on a host of any kind.
func (a *app) run(work func(*cobra.Command, *target, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		t, err := a.detect(cmd)
		if err != nil {
			return err
		}
		if t.manager != nil {
			defer t.manager.Close()
		}
		return work(cmd, t, args)
	}
}

// printer returns what prints a command's result, as text or JSON.
func printer[T any](a *app, cmd *cobra.Command, text func(io.Writer, T)) func(T) error {
	return func(result T) error {
		if a.json {
			return command.PrintJSON(cmd.OutOrStdout(), result)
		}
		// Whatever a name or a cause holds may not steer the terminal.
		var out strings.Builder
		text(&out, result)
		fmt.Fprint(cmd.OutOrStdout(), textdiff.Text(out.String()))
		return nil
	}
}

// show is run for a command that prints its result last.
func show[T any](a *app, work func(*cobra.Command, *target, []string) (T, error), text func(io.Writer, T)) func(*cobra.Command, []string) error {
	return a.run(func(cmd *cobra.Command, t *target, args []string) error {
		result, err := work(cmd, t, args)
		if err != nil {
			return err
		}
		return printer(a, cmd, text)(result)
	})
}

// one accepts exactly one argument, and says what it is.
func one(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes one argument, %s, and got %d", cmd.Name(), what, len(args))
		}
		return nil
	}
}
