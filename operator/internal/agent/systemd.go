package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/journal"
	"github.com/godbus/dbus/v5"

	"github.com/hostlayer/hostlayer/internal/settings"
	"github.com/hostlayer/hostlayer/internal/tree"
	"github.com/hostlayer/hostlayer/layers"
)

// The pod mounts both directories from the host, at the same paths.
const (
	socket    = "/run/systemd/private"
	outputDir = "/run/hostlayer-agent"
)

const (
	// unit has one name for all commands, so an agent finds what its predecessor left running.
	unit = "hostlayer-agent-command.service"
	// exitExec is systemd's exit code for a program that it cannot start.
	exitExec = 203
	// exited is CLD_EXITED, as opposed to killed.
	exited     int32 = 1
	answerTime       = 25 * time.Second
)

// Running is the host of the agent's pod. Its systemd runs each command as a transient
// service, which has the host's mounts and outlives the pod, kubelet and the container runtime.
type Running struct{}

// Reboots implements Host.
func (Running) Reboots() bool { return true }

// Applier implements Host.
func (Running) Applier(ctx context.Context, args ...string) (Output, error) {
	out, err := runOnHost(ctx, append([]string{layers.ApplierPath}, args...))
	if err == nil && out.Code == exitExec {
		err = errNoApplier
	}
	return out, err
}

// HasTimer implements Host.
func (Running) HasTimer(ctx context.Context) (bool, error) {
	out, err := runOnHost(ctx, []string{"/usr/bin/test", "-e", settings.UpgradeFile})
	return out.Code == 0, err
}

// Checking implements Host.
func (Running) Checking(ctx context.Context) (bool, error) {
	state, err := stateOf(ctx, "hostlayer-health.service")
	return state.active == "activating" || state.queued, err
}

// ask makes a connection for each request, since a live switch may have systemd execute itself again.
func ask(ctx context.Context, request func(context.Context, *sd.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	conn, err := sd.NewConnection(func() (*dbus.Conn, error) {
		conn, err := dbus.Dial("unix:path="+socket, dbus.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		return conn, conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))})
	})
	if err == nil {
		err = request(ctx, conn)
	}
	if err != nil {
		return fmt.Errorf("ask the host's systemd: %w", err)
	}
	return nil
}

type unitState struct {
	active          string
	loaded, queued  bool
	running, exited bool
	code            int
}

// stateOf asks for little, since it is polled. A request for a unit's properties
// would have systemd load the unit, and work out hundreds of values.
func stateOf(ctx context.Context, name string) (state unitState, err error) {
	err = ask(ctx, func(ctx context.Context, conn *sd.Conn) error {
		units, err := conn.ListUnitsByPatternsContext(ctx, nil, []string{name})
		if err != nil || len(units) == 0 {
			return err
		}
		u := units[0]
		state.active, state.loaded, state.queued = u.ActiveState, u.LoadState == "loaded", u.JobId != 0
		state.running = state.queued || u.SubState != "exited" && u.ActiveState != "inactive" && u.ActiveState != "failed"
		if state.running {
			return nil
		}
		how, errHow := conn.GetServicePropertyContext(ctx, name, "ExecMainCode")
		status, errStatus := conn.GetServicePropertyContext(ctx, name, "ExecMainStatus")
		if err := errors.Join(errHow, errStatus); err != nil {
			return err
		}
		code, _ := status.Value.Value().(int32)
		state.exited, state.code = how.Value.Value() == exited, int(code)
		return nil
	})
	return state, err
}

// await returns the unit's state once it has no process and no job.
func await(ctx context.Context) (unitState, error) {
	for wait := 50 * time.Millisecond; ; wait = min(wait*3/2, 2*time.Second) {
		state, err := stateOf(ctx, unit)
		if err != nil || !state.running {
			return state, err
		}
		select {
		case <-ctx.Done():
			return state, ctx.Err()
		case <-time.After(wait):
		}
	}
}

// release waits for the unit's command to end, and has systemd forget the unit.
func release(ctx context.Context) error {
	for range 20 {
		state, err := await(ctx)
		if err != nil || !state.loaded {
			return err
		}
		// It fails where the unit has gone meanwhile, which the next round shows.
		_ = ask(ctx, func(ctx context.Context, conn *sd.Conn) error {
			_, err := conn.StopUnitContext(ctx, unit, "replace", nil)
			return err
		})
		time.Sleep(50 * time.Millisecond)
	}
	return fmt.Errorf("systemd does not unload %s", unit)
}

func runOnHost(ctx context.Context, argv []string) (out Output, err error) {
	const stdout, stderr = outputDir + "/stdout", outputDir + "/stderr"
	if err := release(ctx); err != nil {
		return out, err
	}
	if err := errors.Join(os.RemoveAll(stdout), os.RemoveAll(stderr)); err != nil {
		return out, err
	}
	// The journal gets all of a move, but not the start and the stop of each look at the host.
	level := journal.PriNotice
	if slices.Contains(argv, "apply") || slices.Contains(argv, "rollback") {
		level = journal.PriDebug
	}
	type command struct {
		Path        string
		Argv, Flags []string
	}
	property := func(name string, value any) sd.Property {
		return sd.Property{Name: name, Value: dbus.MakeVariant(value)}
	}
	err = ask(ctx, func(ctx context.Context, conn *sd.Conn) error {
		// The mode "fail" lets no command get in the way of a shutdown.
		_, err := conn.StartTransientUnitContext(ctx, unit, "fail", []sd.Property{
			sd.PropDescription("Command of the hostlayer agent"),
			sd.PropRemainAfterExit(true),
			// A failed unit would count against the host's health, and a $ in an argument is text.
			property("ExecStartEx", []command{{argv[0], argv, []string{"ignore-failure", "no-env-expand"}}}),
			property("StandardOutputFile", stdout),
			property("StandardErrorFile", stderr),
			property("CollectMode", "inactive-or-failed"),
			property("LogLevelMax", int32(level)),
		}, nil)
		return err
	})
	if err != nil {
		return out, err
	}
	state, err := await(ctx)
	if err != nil {
		return out, err
	}
	if !state.exited {
		return out, fmt.Errorf("%s was stopped before it ended", argv[0])
	}
	var errOut, errErr error
	out.Code = state.code
	out.Stdout, errOut = os.ReadFile(stdout)
	out.Stderr, errErr = os.ReadFile(stderr)
	// The next command releases the unit, if this fails.
	_ = release(ctx)
	return out, errors.Join(tree.IgnoreMissing(errOut), tree.IgnoreMissing(errErr))
}
