// Package systemd talks to a running host's service manager and journal.
package systemd

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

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
