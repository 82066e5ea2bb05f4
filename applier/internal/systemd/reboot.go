package systemd

import (
	"context"
	"time"

	"github.com/godbus/dbus/v5"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/notice"
)

// Reboot starts a clean reboot through the firmware, even where /run/nextroot exists.
func (m *Manager) Reboot(ctx context.Context) error { return m.shutDown(ctx, "reboot.target") }

// SoftReboot starts a restart of userspace, into /run/nextroot if that exists.
func (m *Manager) SoftReboot(ctx context.Context) error { return m.shutDown(ctx, "soft-reboot.target") }

func (m *Manager) shutDown(ctx context.Context, target string) error {
	return m.ask(ctx, "start "+target, func(ctx context.Context) error {
		_, err := m.conn.StartUnitContext(ctx, target, "replace-irreversibly", nil)
		return err
	})
}

// RebootOrForce reboots cleanly, and calls force if systemd refuses or this
// process still runs after grace. The shutdown's SIGTERM should end ctx.
func (m *Manager) RebootOrForce(ctx context.Context, grace time.Duration, force func() error, log *notice.Log) error {
	// The SIGTERM may overtake systemd's answer, which is then no refusal.
	if err := m.Reboot(context.WithoutCancel(ctx)); err != nil && ctx.Err() == nil {
		log.Warnf("%v; forcing the reboot", err)
		return force()
	}
	select {
	case <-ctx.Done():
		return nil
	case <-time.After(grace):
		log.Warnf("the host has not shut down in %v; forcing the reboot", grace)
		return force()
	}
}

// ResetMachine has the kernel restart this machine, without stopping anything.
func ResetMachine() error {
	synced := make(chan struct{})
	go func() {
		unix.Sync()
		close(synced)
	}()
	// A dead filesystem may be the very reason for the hang.
	select {
	case <-synced:
	case <-time.After(30 * time.Second):
	}
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

const (
	managerInterface = "org.freedesktop.systemd1.Manager"
	watchdogProperty = "RuntimeWatchdogUSec"
)

func (m *Manager) object() dbus.BusObject {
	return m.bus.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
}

// SetWatchdog has systemd feed the hardware watchdog, which resets the machine after
// timeout without it. Zero stops the watchdog. It returns the timeout that it replaces.
func (m *Manager) SetWatchdog(ctx context.Context, timeout time.Duration) (time.Duration, error) {
	var before uint64
	err := m.ask(ctx, "set its watchdog", func(ctx context.Context) error {
		if err := m.object().CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, managerInterface, watchdogProperty).Store(&before); err != nil {
			return err
		}
		value := dbus.MakeVariant(uint64(timeout.Microseconds()))
		return m.object().CallWithContext(ctx, "org.freedesktop.DBus.Properties.Set", 0, managerInterface, watchdogProperty, value).Err
	})
	// Systemd's "default" is the largest number.
	return time.Duration(min(before, uint64(time.Hour.Microseconds()))) * time.Microsecond, err
}
