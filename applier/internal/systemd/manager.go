// Package systemd talks to a running host's service manager and journal.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// PrivateSocket is where systemd itself listens, with or without a bus daemon.
const PrivateSocket = "/run/systemd/private"

// answerTime bounds a request that waits for no job.
const answerTime = 25 * time.Second

// Manager is systemd. It connects at the first request and again after a failed
// one, so it outlasts a re-execution. It is not safe for concurrent use.
type Manager struct {
	socket string
	conn   *sd.Conn
	// bus is a connection of conn, for what that has no method for.
	bus    *dbus.Conn
	hangUp context.CancelFunc
}

// At returns the manager that listens on socket.
func At(socket string) *Manager { return &Manager{socket: socket} }

// Close ends the connection, if there is one.
func (m *Manager) Close() {
	if m.hangUp != nil {
		m.hangUp()
	}
	m.conn, m.hangUp = nil, nil
}

func (m *Manager) connect(ctx context.Context) (err error) {
	m.Close()
	life, hangUp := context.WithCancel(context.Background())
	m.hangUp = hangUp
	// The handshake takes no context, so only hanging up ends it.
	defer context.AfterFunc(ctx, hangUp)()
	m.conn, err = sd.NewConnection(func() (*dbus.Conn, error) {
		conn, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(m.socket), dbus.WithContext(life))
		if err != nil {
			return nil, err
		}
		m.bus = conn
		return conn, conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))})
	})
	return err
}

func (m *Manager) ask(ctx context.Context, what string, request func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	if m.conn == nil || !m.conn.Connected() {
		err = m.connect(ctx)
	}
	if err == nil {
		err = request(ctx)
	}
	if err != nil {
		m.Close()
		return fmt.Errorf("ask systemd to %s: %w", what, err)
	}
	return nil
}

// DaemonReload has systemd read its unit files again.
func (m *Manager) DaemonReload(ctx context.Context) error {
	return m.ask(ctx, "read its units again", func(ctx context.Context) error { return m.conn.ReloadContext(ctx) })
}

// Reload reloads a unit, and waits for the outcome as long as ctx lasts.
func (m *Manager) Reload(ctx context.Context, unit string) error {
	return m.job(ctx, "reload", unit, (*sd.Conn).ReloadUnitContext)
}

// Restart restarts or starts a unit, and waits for the outcome as long as ctx lasts.
func (m *Manager) Restart(ctx context.Context, unit string) error {
	return m.job(ctx, "restart", unit, (*sd.Conn).RestartUnitContext)
}

// Stop stops a unit, and waits for the outcome as long as ctx lasts.
func (m *Manager) Stop(ctx context.Context, unit string) error {
	return m.job(ctx, "stop", unit, (*sd.Conn).StopUnitContext)
}

// ResetFailed has systemd forget a unit's failure, and the starts that count towards its limit.
func (m *Manager) ResetFailed(ctx context.Context, unit string) error {
	return m.ask(ctx, "reset "+unit, func(ctx context.Context) error { return m.conn.ResetFailedUnitContext(ctx, unit) })
}

func (m *Manager) job(ctx context.Context, verb, unit string, queue func(*sd.Conn, context.Context, string, string, chan<- string) (int, error)) error {
	outcome := make(chan string, 1)
	err := m.ask(ctx, verb+" "+unit, func(ctx context.Context) error {
		_, err := queue(m.conn, ctx, unit, "replace", outcome)
		return err
	})
	if err != nil {
		return err
	}
	for {
		select {
		case result := <-outcome:
			if result != "done" {
				return fmt.Errorf("%s %s: the job ended as %q; `journalctl -u %[2]s` says why", verb, unit, result)
			}
			return nil
		case <-ctx.Done():
			return fmt.Errorf("%s %s: %w", verb, unit, context.Cause(ctx))
		case <-time.After(time.Second):
			if !m.conn.Connected() {
				return fmt.Errorf("%s %s: systemd hung up before the job ended", verb, unit)
			}
		}
	}
}

// Unit is the state of a loaded unit, in the words of `systemctl list-units`.
type Unit struct {
	Name, Load, Active, Sub string
	// Queued is true while the unit has a job, running or waiting.
	Queued bool
}

// Restarting reports whether a service has ended and is about to be started again.
func (u Unit) Restarting() bool { return strings.Contains(u.Sub, "auto-restart") }

// Units returns the loaded units by name.
func (m *Manager) Units(ctx context.Context) (map[string]Unit, error) {
	units := map[string]Unit{}
	return units, m.ask(ctx, "list its units", func(ctx context.Context) error {
		list, err := m.conn.ListUnitsContext(ctx)
		for _, u := range list {
			units[u.Name] = stateOf(u)
		}
		return err
	})
}

// Unit returns the state of one unit, which systemd loads if it must.
func (m *Manager) Unit(ctx context.Context, name string) (unit Unit, err error) {
	err = m.ask(ctx, "describe "+name, func(ctx context.Context) error {
		list, err := m.conn.ListUnitsByNamesContext(ctx, []string{name})
		unit = Unit{Name: name, Load: "not-found", Active: "inactive"}
		for _, u := range list {
			unit = stateOf(u)
		}
		return err
	})
	return unit, err
}

func stateOf(u sd.UnitStatus) Unit {
	return Unit{Name: u.Name, Load: u.LoadState, Active: u.ActiveState, Sub: u.SubState, Queued: u.JobId != 0}
}

// Relation is a kind of dependency between units.
type Relation string

// The relations, as systemd names its properties.
const (
	After    Relation = "After"
	Requires Relation = "Requires"
	WantedBy Relation = "WantedBy"
)

// Related returns the units to which a unit has that relation, implicit ones included.
func (m *Manager) Related(ctx context.Context, unit string, relation Relation) ([]string, error) {
	var names []string
	err := m.ask(ctx, "describe "+unit, func(ctx context.Context) error {
		property, err := m.conn.GetUnitPropertyContext(ctx, unit, string(relation))
		if err != nil {
			return err
		}
		return property.Value.Store(&names)
	})
	return names, err
}

// Service is how a service has fared.
type Service struct {
	// Result is "success", or how the last run failed, such as "exit-code".
	Result string
	// Restarts counts the automatic ones.
	Restarts uint32
}

// Service returns how a service has fared.
func (m *Manager) Service(ctx context.Context, unit string) (Service, error) {
	var service Service
	err := m.ask(ctx, "describe "+unit, func(ctx context.Context) error {
		result, err := m.conn.GetServicePropertyContext(ctx, unit, "Result")
		if err != nil {
			return err
		}
		if err := result.Value.Store(&service.Result); err != nil {
			return err
		}
		restarts, err := m.conn.GetServicePropertyContext(ctx, unit, "NRestarts")
		if err != nil {
			return err
		}
		return restarts.Value.Store(&service.Restarts)
	})
	return service, err
}

// LastRun is when a unit last started, and why.
type LastRun struct {
	// Ago is zero for a unit that has not started in this boot.
	Ago     time.Duration
	ByTimer bool
}

// LastRun returns when a unit last started.
func (m *Manager) LastRun(ctx context.Context, unit string) (run LastRun, err error) {
	err = m.ask(ctx, "describe "+unit, func(ctx context.Context) error {
		started, err := m.conn.GetUnitPropertyContext(ctx, unit, "InactiveExitTimestampMonotonic")
		var micros int64
		var now unix.Timespec
		if err == nil {
			err = errors.Join(started.Value.Store(&micros), unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
		}
		if micros > 0 {
			run.Ago = time.Duration(now.Nano()) - time.Duration(micros)*time.Microsecond
		}
		return err
	})
	if err != nil || run.Ago == 0 {
		return run, err
	}
	triggers, err := m.Related(ctx, unit, "TriggeredBy")
	run.ByTimer = slices.ContainsFunc(triggers, func(name string) bool { return strings.HasSuffix(name, ".timer") })
	return run, err
}
