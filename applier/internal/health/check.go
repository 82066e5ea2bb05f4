// Package health decides whether a host works after it has switched images.
package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/notice"
)

// Manager is what the check asks of systemd.
type Manager interface {
	Units(ctx context.Context) (map[string]systemd.Unit, error)
	Related(ctx context.Context, unit string, relation systemd.Relation) ([]string, error)
	Service(ctx context.Context, unit string) (systemd.Service, error)
	LastRun(ctx context.Context, unit string) (systemd.LastRun, error)
}

// ErrInterrupted means that the check was stopped, or the host is shutting down. It is no verdict.
var ErrInterrupted = errors.New("the health check was interrupted before it had a verdict")

// ErrUnreachable marks a failure that an outage of the registry or the network would explain.
var ErrUnreachable = errors.New("the registry does not answer")

// Check is one health check. It suits a boot, a soft reboot and a live switch alike.
type Check struct {
	Systemd Manager
	// Running must be the same digest as Wanted.
	Running, Wanted string
	Changes         Changes
	// Before has the units as they were before the update, if that is known.
	Before Survey
	// Ignore holds patterns of units that may fail.
	Ignore []string
	// Settings and Reach, if set, must each return nil once, after the start-up. Tick, if set, runs before each look.
	Settings func() error
	Reach    func(context.Context) error
	Tick     func(context.Context)
	// Programs is a directory of programs that must all pass. It need not exist.
	Programs string
	// Deadline bounds the whole check, Settle is how long watched units must stay
	// up, and Interval is the pause between looks. Zero means the default.
	Deadline, Settle, Interval time.Duration
	Log                        *notice.Log
}

const deadlineArgument = "hostlayer.health-deadline"

// DefaultInterval is the pause between two looks at the units.
const DefaultInterval = 2 * time.Second

// DefaultDeadline is that of a Check that sets none.
const DefaultDeadline = 300 * time.Second

const (
	defaultSettle = 10 * time.Second
	// A service that has restarted must stay up this many times longer.
	restartFactor = 3
)

// Run returns nil for a healthy host, ErrInterrupted, or the cause of the failure.
func (c Check) Run(ctx context.Context) error {
	if c.Running != c.Wanted {
		return fmt.Errorf("the host runs %s, and was meant to run %s", c.Running, c.Wanted)
	}
	deadline := cmp.Or(c.Deadline, DefaultDeadline)
	timed, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	w := &watch{Check: c, passed: map[string]bool{}, restarts: map[string]uint32{}, obstacle: "systemd did not answer"}
	for {
		done, err := w.step(timed)
		if ctx.Err() != nil {
			return ErrInterrupted
		}
		if done {
			return err
		}
		select {
		case <-time.After(cmp.Or(c.Interval, DefaultInterval)):
			continue
		case <-timed.Done():
		}
		switch {
		case ctx.Err() != nil:
			return ErrInterrupted
		case w.obstacle == "":
			// Only the time to settle was cut short.
			return nil
		case w.unreachable:
			return errdefs.Mark(ErrUnreachable, fmt.Errorf("not healthy within %v: %s", deadline, w.obstacle))
		}
		return fmt.Errorf("not healthy within %v: %s", deadline, w.obstacle)
	}
}

// watch is a check in progress.
type watch struct {
	Check
	// obstacle is what would be the cause if the deadline came now.
	obstacle string
	// unreachable is true while an outage would explain that obstacle.
	unreachable bool
	// passed holds the programs that need not run again.
	passed map[string]bool
	// started is when start-up was first seen finished.
	started time.Time
	// restarts holds each watched service's count. The one that rose last did so at restartedAt.
	restarts    map[string]uint32
	restarted   string
	restartedAt time.Time
}

// step looks once, and reports whether there is a verdict.
func (w *watch) step(ctx context.Context) (done bool, verdict error) {
	if w.Tick != nil {
		w.Tick(ctx)
	}
	lookedAt := time.Now()
	found, err := w.look(ctx)
	switch {
	case err != nil:
		// A request that the deadline cut off says nothing new.
		if ctx.Err() == nil {
			w.note(err.Error())
		}
		return false, nil
	// A unit that the update left alone may need the network, which has not yet shown that it works.
	case found.verdict != nil && found.unchanged && w.Reach != nil:
		return true, errdefs.Mark(ErrUnreachable, found.verdict)
	case found.verdict != nil:
		return true, found.verdict
	case found.obstacle != "":
		w.note(found.obstacle)
		w.unreachable = found.unchanged && w.Reach != nil
		return false, nil
	}
	if w.started.IsZero() {
		w.started = lookedAt
	}
	settle := cmp.Or(w.Settle, defaultSettle)
	if w.restarted != "" && lookedAt.Sub(w.restartedAt) < restartFactor*settle {
		w.note(fmt.Sprintf("%s keeps restarting (%d times)", w.restarted, w.restarts[w.restarted]))
		return false, nil
	}
	ran, obstacle := w.runPrograms(ctx)
	if obstacle == "" && w.Settings != nil {
		if err := w.Settings(); err != nil {
			obstacle = "the host could not update again: " + strings.ReplaceAll(err.Error(), "\n", "; ")
		} else {
			w.Settings = nil
		}
	}
	if obstacle == "" && w.Reach != nil {
		w.reach(ctx)
		return false, nil
	}
	w.note(obstacle)
	// A program takes time, in which a unit may have failed.
	return obstacle == "" && !ran && (len(w.Changes)+len(w.Before.Ran) == 0 || lookedAt.Sub(w.started) >= settle), nil
}

// reach comes last, so that it is the obstacle only where there is no other.
func (w *watch) reach(ctx context.Context) {
	err := w.Reach(ctx)
	switch {
	case err == nil:
		w.Reach = nil
		w.note("")
	// A request that the deadline cut off says nothing new.
	case ctx.Err() == nil || !w.unreachable:
		w.note(strings.ReplaceAll(fmt.Sprintf("%v, which it did before the update: %v", ErrUnreachable, err), "\n", "; "))
		w.unreachable = true
	}
}

func (w *watch) note(obstacle string) {
	// Every boot waits for its start-up, which is not worth a line.
	if obstacle != "" && obstacle != w.obstacle && !w.started.IsZero() {
		w.Log.Infof("not healthy yet: %s", obstacle)
	}
	w.obstacle, w.unreachable = obstacle, false
}

// ReadDeadline takes the deadline from the kernel's arguments, if they set one.
func (c *Check) ReadDeadline(args []string) {
	if text, given := kargs.Lookup(args, deadlineArgument); given {
		if seconds, err := strconv.ParseUint(text, 10, 31); err == nil && seconds > 0 {
			c.Deadline = time.Duration(seconds) * time.Second
		} else {
			c.Log.Warnf("%s=%s is ignored: give a number of seconds above 0", deadlineArgument, text)
		}
	}
}
