package live

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/layerfs"
	"github.com/hostlayer/hostlayer/applier/internal/native/remount"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/statefiles"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/disruption"
)

// move is one live switch. It writes to the disk only what a boot of either
// deployment would, so after a cut either of them boots whole.
type move struct {
	*Job
	w       *native.Switch
	dirs    []string
	changes *disruption.Changes
	steps   []disruption.Step
	swapper *remount.Swapper
}

func (m *move) run(ctx context.Context) error {
	root, from, to := m.Host.Root, m.w.From, m.w.To
	units := &stepper{services: m.Services, changes: m.changes, log: m.Host.Log}
	if err := units.note(ctx, m.steps); err != nil {
		return err
	}
	stale, err := activate.Aside(root, from, to, m.Host.Log, func() (err error) {
		m.swapper, err = remount.FromThisThread()
		return err
	})
	if err != nil {
		return fmt.Errorf("%w\nthe running system is unchanged, and the image stays staged for the next boot", err)
	}
	defer m.swapper.Close()
	m.swapper.Log = m.Host.Log
	if root.Live {
		m.swapper.Main, m.swapper.Others = 1, remount.Processes
	}
	if err := errors.Join(context.Cause(ctx), m.w.Begin()); err != nil {
		return err
	}
	// From here on there must be a verdict, even if a step ends the caller's connection.
	ctx = context.WithoutCancel(ctx)
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP, syscall.SIGPIPE)

	old, next := m.Top, activate.Stage(root, to)
	if err := m.show(to, old, next); err != nil {
		// That is no fault of the image.
		return m.goBack(ctx, units, fmt.Errorf("the live switch failed, and the image stays staged for the next boot: %w", err))
	}
	if stale() {
		m.Host.Log.Warnf("/etc was written to during the switch, and that change stays behind in %s", layerfs.Upper(root, from))
	}
	m.record(systemd.Switched, to, fmt.Sprintf("switched to deployment %d without a reboot", to.Number))
	cause := units.forward(ctx, m.steps)
	if cause == nil && m.Services != nil {
		m.Host.Log.Infof("checking the health of deployment %d", to.Number)
		cause = m.Check(ctx, to, units.touched)
	}
	switch {
	case cause == nil:
		m.record(systemd.Healthy, to, fmt.Sprintf("deployment %d is healthy", to.Number))
		return errors.Join(m.w.Keep(), m.w.End())
	case errors.Is(cause, health.ErrInterrupted) || units.shuttingDown(ctx):
		return fmt.Errorf("the host is shutting down, so deployment %d has its trial at the next boot", to.Number)
	}
	failure := fmt.Errorf("deployment %d failed its health check: %w", to.Number, cause)
	m.record(systemd.Failed, to, failure.Error())
	if err := m.w.Reject(cause.Error()); err != nil {
		m.Host.Log.Warnf("the failure cannot be recorded, so the next boot may try deployment %d again: %v", to.Number, err)
	}
	defer m.record(systemd.RolledBack, to, fmt.Sprintf("deployment %d was rolled back: %v", to.Number, cause))
	return m.goBack(ctx, units, failure)
}

// show puts d's files in the place of the other deployment's. old and next are their roots on the bench.
func (m *move) show(d *sysroot.Deployment, old, next string) error {
	// /etc comes first and the record next, so that an edit there has the least time to go astray.
	for _, dir := range m.dirs {
		err := m.swapper.Replace(filepath.Join(old, dir), filepath.Join(next, dir))
		if err == nil && dir == "/etc" {
			err = m.w.Run(d)
		}
		if err != nil {
			return err
		}
	}
	return statefiles.SyncMounted(m.Host.Root, d, m.Top, m.Host.Log)
}

// goBack returns to the mounts, and so to the /etc, that the old deployment left.
func (m *move) goBack(ctx context.Context, units *stepper, why error) error {
	from := m.w.From
	m.Host.Log.Infof("going back to deployment %d", from.Number)
	err := m.show(from, activate.Stage(m.Host.Root, m.w.To), m.Top)
	if err == nil {
		err = units.back(ctx, m.steps)
	}
	if err == nil {
		err = m.w.End()
	}
	if err != nil {
		return fmt.Errorf("%w\ngoing back failed too, so reboot the host: %w", why, err)
	}
	return fmt.Errorf("%w\nthe host runs deployment %d again", why, from.Number)
}

func (m *move) record(kind systemd.Kind, d *sysroot.Deployment, message string) {
	m.Record(systemd.Event{Kind: kind, Message: message, Deployment: d.Number, Image: d.Image, Digest: d.Digest})
}
