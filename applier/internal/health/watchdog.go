package health

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/internal/notice"
)

// watchdogTime is how long a frozen trial lasts.
const watchdogTime = time.Minute

// Watchdog has systemd arm a machine's watchdog for the length of a check.
type Watchdog struct {
	// Top is the running root directory.
	Top string
	// Set returns the timeout that it replaces.
	Set func(context.Context, time.Duration) (time.Duration, error)
	Log *notice.Log

	seen, armed bool
	before      time.Duration
}

func watchdogAttribute(top, name string) string {
	value, _ := os.ReadFile(filepath.Join(top, "sys/class/watchdog/watchdog0", name))
	return strings.TrimSpace(string(value))
}

// leftArmed marks a watchdog that runs only because it cannot be stopped.
const leftArmed = "run/hostlayer/watchdog-left-armed"

// WatchdogInUse reports whether a program of the host's own feeds the watchdog.
func WatchdogInUse(top string) bool {
	_, err := os.Lstat(filepath.Join(top, leftArmed))
	return err != nil && watchdogAttribute(top, "state") == "active"
}

// Arm does nothing until the driver is loaded, and nothing twice. A watchdog that is in use is left to its program.
func (w *Watchdog) Arm(ctx context.Context) {
	if _, err := os.Lstat(filepath.Join(w.Top, "dev/watchdog0")); err != nil || w.seen {
		return
	}
	if w.seen = true; WatchdogInUse(w.Top) {
		return
	}
	var err error
	if w.before, err = w.Set(ctx, watchdogTime); err != nil {
		// Systemd may be too busy to answer.
		w.seen = false
		return
	}
	w.armed = true
	w.Log.Infof("the watchdog is armed until the verdict")
}

// Disarm leaves systemd to feed a watchdog that cannot be stopped.
func (w *Watchdog) Disarm(ctx context.Context) {
	if !w.armed {
		return
	}
	if watchdogAttribute(w.Top, "nowayout") == "1" {
		_ = os.WriteFile(filepath.Join(w.Top, leftArmed), nil, 0o600)
	} else if _, err := w.Set(context.WithoutCancel(ctx), w.before); err != nil {
		w.Log.Warnf("the watchdog stays armed: %v", err)
	}
	w.armed = false
}
