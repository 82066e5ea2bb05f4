// Package update is the one engine behind the applier's commands. Each command
// takes the lock, reads the State, decides, calls the backend and records the
// event. The decisions are the pure functions of decide.go.
//
// To follow an apply on a native host:
//
//   - cli/apply.go parses the flags and calls Engine.Apply.
//   - apply.go begins a session, which holds the lock, checks for drift and has the backend
//     open the image. backend/candidate.go resolves the tag and checks the signature.
//   - decideApply picks one of stage, keep and stay, and take carries it out. decide_test.go
//     is the one table of decisions, and needs no root.
//   - native/stage.go checks the space, pulls, inspects the image and writes the deployment.
//   - native/bootloader/entry.go writes the boot entry, whose rename is the commit.
//
// A command decides only once it has the lock, so an upgrade that had to wait sees what a
// person did meanwhile.
package update

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/tree"
)

// Engine moves one host from image to image.
type Engine struct {
	Backend backend.Backend
	Log     *notice.Log
	// Systemd and Journal are nil for an offline host, which runs no unit and counts as healthy.
	Systemd Systemd
	Journal systemd.Journal
	// Caller is the user or unit that runs the command, for the history.
	Caller string
	// Check may set the times of the health check.
	Check health.Check
}

// Systemd is the service manager of a running host.
type Systemd interface {
	health.Manager
	Unit(ctx context.Context, name string) (systemd.Unit, error)
	DaemonReload(ctx context.Context) error
	Reload(ctx context.Context, unit string) error
	Restart(ctx context.Context, unit string) error
	Stop(ctx context.Context, unit string) error
	ResetFailed(ctx context.Context, unit string) error
	Reboot(context.Context) error
	SoftReboot(context.Context) error
	SetWatchdog(context.Context, time.Duration) (before time.Duration, err error)
}

// session is one command's hold on the host. All that it knows was read under its lock.
type session struct {
	*Engine
	// command is the one that the history names.
	command string
	state   *backend.State
	unlock  func()
	// drift checks once, however often it is asked.
	drift func() ([]drift.Finding, error)
}

// begin takes the lock and reads the State. A dry run writes nothing, and so waits for no one.
func (e *Engine) begin(ctx context.Context, command string, dryRun bool) (*session, error) {
	s := &session{Engine: e, command: command}
	return s, s.acquire(ctx, dryRun)
}

func (s *session) acquire(ctx context.Context, dryRun bool) (err error) {
	if !dryRun {
		if s.unlock, err = s.Backend.Lock(ctx); err != nil {
			return err
		}
	}
	s.drift = sync.OnceValues(s.Backend.Drift)
	if err = s.refresh(ctx); err != nil {
		s.end()
	}
	return err
}

func (s *session) refresh(ctx context.Context) (err error) {
	s.state, err = s.read(ctx)
	return err
}

// read joins the backend's State with the engine's own records.
func (e *Engine) read(ctx context.Context) (*backend.State, error) {
	return e.join(e.Backend.State(ctx))
}

func (e *Engine) join(state *backend.State, err error) (*backend.State, error) {
	if err != nil {
		return nil, err
	}
	// With no readable record, a failed image gets no further try.
	b, _ := e.readBaseline()
	for _, retry := range b.Retries {
		state.Retry = append(state.Retry, retry.Number)
	}
	past, _ := readRecord[history](e, host.HistoryFile)
	state.Rejected, state.Left = past.Rejected, past.Left
	_, running, _ := e.Backend.Paths().Held(checkingFile)
	state.Checking = e.Systemd != nil && (running || state.Trial && state.Booted.Failure == "")
	return state, nil
}

func (s *session) end() {
	if s.unlock != nil {
		s.unlock()
		s.unlock = nil
	}
}

// Locked runs do under the lock, for a step that only one kind of host has.
func (e *Engine) Locked(ctx context.Context, do func() error) error {
	unlock, err := e.Backend.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return do()
}

// record writes an event to the journal.
func (e *Engine) record(kind systemd.Kind, d *backend.Deployment, format string, args ...any) {
	if e.Journal == nil || d == nil {
		return
	}
	event := systemd.Event{Kind: kind, Message: fmt.Sprintf(format, args...), Deployment: d.Number, Image: d.Image, Digest: d.Digest}
	if err := e.Journal.Record(event); err != nil {
		e.Log.Warnf("cannot write to the journal: %v", err)
	}
}

// sleep waits for d, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// readFile reads a file as the booted system sees it.
func (e *Engine) readFile(name string) ([]byte, error) {
	files, err := e.Backend.Files()
	if err != nil {
		return nil, err
	}
	return tree.Read(files, name)
}

// readRecord takes a damaged record for none, since every command can do without.
func readRecord[T any](e *Engine, name string) (*T, error) {
	record := new(T)
	err := host.ReadWithCopy(filepath.Join(e.Backend.Paths().Records, name), record)
	if errors.Is(err, fs.ErrNotExist) || host.IsDamaged(err) {
		return new(T), nil
	}
	return record, host.AsRoot(err)
}

// changeRecord needs the lock. It only warns of a failure, which is no reason to stop an update or a rollback.
func changeRecord[T any](e *Engine, name string, change func(*T) error) {
	record, err := readRecord[T](e, name)
	if err == nil {
		err = change(record)
	}
	if err == nil {
		err = host.WriteWithCopy(filepath.Join(e.Backend.Paths().Records, name), record)
	}
	if err != nil {
		e.Log.Warnf("cannot keep %s up to date: %v", name, err)
	}
}

// newest bounds a list in a record. The oldest items are forgotten.
func newest[T any](list []T) []T { return list[max(0, len(list)-100):] }
