package native

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
)

// Switch is the bookkeeping of a move to the staged deployment without a boot.
// Its entry keeps all its tries until Keep, so a boot at any moment is a trial boot.
type Switch struct {
	From, To *sysroot.Deployment
	// Interrupted is true if an earlier live switch never ended.
	Interrupted bool

	h      *Host
	s      *state
	marker *os.File
}

// Switch runs do under the lock, unless the host runs the deployment of its next boot already. That must have digest.
func (h *Host) Switch(ctx context.Context, digest string, do func(*Switch) error) error {
	return h.change(ctx, func(s *state) error {
		if s.booted == nil {
			return errNotBooted
		}
		next := s.next()
		if next.Deployment == nil || next.Digest != digest {
			return fmt.Errorf("another command has replaced %s as the next to boot: apply it again", digest)
		}
		w := &Switch{From: s.booted.Deployment, To: next.Deployment, h: h, s: s}
		w.Interrupted, _ = h.switching()
		if w.To.Number == w.From.Number && !w.Interrupted {
			return nil
		}
		defer func() { _ = w.marker.Close() }()
		return do(w)
	})
}

// Begin precedes the first change to the running system.
func (w *Switch) Begin() (err error) {
	root := w.h.Root
	if err := errors.Join(root.MarkInUse(w.From.Number), root.MarkInUse(w.To.Number), root.WriteRun(sysroot.SwitchingFile, "")); err != nil {
		return err
	}
	if w.marker, err = os.Open(root.RunPath(sysroot.SwitchingFile)); err != nil {
		return err
	}
	return unix.Flock(int(w.marker.Fd()), unix.LOCK_EX)
}

// Run records which of the two deployments the host now runs.
func (w *Switch) Run(d *sysroot.Deployment) error {
	return errors.Join(w.h.evenIfFull(func() error { return w.h.Root.SetBooted(d.Number) }), w.h.Root.Expect(d))
}

// Keep records that To is healthy.
func (w *Switch) Keep() error {
	if err := w.h.evenIfFull(func() error { return w.h.Root.SetHealthy(w.To.Number) }); err != nil {
		return err
	}
	return w.s.partition.Bless(w.s.next().entry)
}

// Reject records why To does not work, and keeps the loader from starting it.
func (w *Switch) Reject(cause string) error {
	recorded := w.h.evenIfFull(func() error { return w.h.Root.SetFailure(w.To.Number, cause) })
	return errors.Join(recorded, w.s.partition.MarkBad(w.s.next().entry))
}

// End follows the last change, once the running system is wholly one deployment.
func (w *Switch) End() error { return os.Remove(w.h.Root.RunPath(sysroot.SwitchingFile)) }

// switching reports whether a live switch has begun and not ended, and whether its process still runs.
func (h *Host) switching() (begun, running bool) {
	marker, err := os.Open(h.Root.RunPath(sysroot.SwitchingFile))
	if err != nil {
		return false, false
	}
	defer func() { _ = marker.Close() }()
	return true, unix.Flock(int(marker.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
}

// raiseSwitch reports whether a switch is under way, during which drift means nothing.
func (h *Host) raiseSwitch(status *backend.Status) bool {
	begun, running := h.switching()
	if running {
		status.Raise(backend.Working, backend.ReasonSwitching, "a live switch is under way")
	} else if begun {
		status.Raise(backend.Degraded, backend.ReasonInterrupted, "a live switch did not finish, so services may run on the files of either image; reboot")
	}
	return running
}

// inUse returns the deployments whose files the running system may still read.
func (s *state) inUse() (slots []*slot) {
	for _, number := range s.root.InUse() {
		if d, err := s.root.Deployment(number); err == nil {
			slots = append(slots, &slot{Deployment: d})
		}
	}
	return slots
}
