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
	Set func(context.Context, time.Duration) error
	Log *notice.Log

	seen, armed bool
}

func watchdogAttribute(top, name string) string {
	value, _ := os.ReadFile(filepath.Join(top, "sys/class/watchdog/watchdog0", name))
	return strings.TrimSpace(string(value))
}

// WatchdogInUse reports whether some program feeds the watchdog.
func WatchdogInUse(top string) bool { return watchdogAttribute(top, "state") == "active" }

// Arm does nothing until the driver is loaded, and nothing twice. A watchdog that is in use is left to its program.
func (w *Watchdog) Arm(ctx context.Context) {
	if _, err := os.Lstat(filepath.Join(w.Top, "dev/watchdog0")); err != nil || w.seen {
		return
	}
	if w.seen = true; WatchdogInUse(w.Top) {
		return
	}
	if err := w.Set(ctx, watchdogTime); err != nil {
		// Systemd may be too busy to answer.
		w.seen = false
		return
	}
	w.armed = true
	w.Log.Infof("the watchdog is armed until the verdict")
}

// Disarm leaves systemd to feed a watchdog that cannot be stopped.
func (w *Watchdog) Disarm(ctx context.Context) {
	if !w.armed || watchdogAttribute(w.Top, "nowayout") == "1" {
		return
	}
	if err := w.Set(context.WithoutCancel(ctx), 0); err != nil {
		w.Log.Warnf("the watchdog stays armed: %v", err)
	}
	w.armed = false
}
