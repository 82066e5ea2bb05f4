package native

import (
	"context"
	"errors"
	"os"

	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/internal/durable"
)

// gaveUpFile marks a deployment that was rebooted away from once. If it runs
// again, the loader does not heed the mark on its entry.
const gaveUpFile = "gave-up"

var errNotBooted = errors.New("the host has not booted yet: boot it, or run `hostlayer-applier mount`")

// Pass records that the booted deployment works, and ends the counting of its boots.
func (h *Host) Pass(ctx context.Context) error {
	return h.change(ctx, func(s *state) error {
		if s.booted == nil {
			return errNotBooted
		}
		if err := h.Root.ClearFailure(s.booted.Number); err != nil {
			return err
		}
		if err := h.evenIfFull(func() error { return h.Root.SetHealthy(s.booted.Number) }); err != nil {
			return err
		}
		if !s.booted.entry.Counted {
			return nil
		}
		return s.partition.Bless(s.booted.entry)
	})
}

// Fail records why the booted deployment does not work. If it is on trial and
// has a fallback, Fail marks its entry bad and reports that a reboot falls back.
func (h *Host) Fail(ctx context.Context, cause string) (fallsBack bool, err error) {
	booted, err := h.booted()
	if err != nil {
		return false, err
	}
	// This needs neither the lock nor the boot partition, and the fallback does not need it.
	if err := h.evenIfFull(func() error { return h.Root.SetFailure(booted.Number, cause) }); err != nil {
		h.Log.Warnf("the cause cannot be recorded: %v", err)
	}
	err = h.change(ctx, func(s *state) error {
		entry, gaveUp := s.booted.entry, h.Root.DeploymentPath(s.booted.Number, gaveUpFile)
		_, missing := os.Lstat(gaveUp)
		if !entry.Counted || entry.Done > bootloader.Tries || s.rollback == nil || s.settings.NoBootloader || missing == nil {
			return nil
		}
		if err := s.partition.MarkBad(entry); err != nil {
			return err
		}
		// Without the mark, only a loader that counts puts an end to the reboots.
		fallsBack = h.evenIfFull(func() error { return durable.WriteFile(gaveUp, nil, 0o600) }) == nil || entry.Done > 0
		return nil
	})
	return fallsBack, err
}
