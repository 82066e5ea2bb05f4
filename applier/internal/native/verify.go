package native

import (
	"context"
	"fmt"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
)

// Verify checks the booted deployment for drift, and writes nothing.
func (h *Host) Verify() (*backend.Verification, error) {
	booted, err := h.booted()
	if err != nil {
		return nil, err
	}
	findings, err := drift.Check(h.Root, booted)
	return &backend.Verification{Findings: append([]drift.Finding{}, findings...), Restored: []drift.Finding{}}, err
}

// Restore puts the image's version back wherever the host has drifted, and checks again.
func (h *Host) Restore(ctx context.Context) (*backend.Verification, error) {
	booted, err := h.booted()
	if err != nil {
		return nil, err
	}
	unlock, err := h.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return backend.Repair(h.Verify, func(findings []drift.Finding) error { return drift.Restore(h.Root, booted, findings, h.Log) })
}

// booted needs no boot partition, so drift is found even where that is not mounted.
func (h *Host) booted() (*sysroot.Deployment, error) {
	if _, err := h.settings(); err != nil {
		return nil, err
	}
	booted, err := h.Root.Booted()
	if err == nil && booted == nil {
		err = fmt.Errorf("the host in %s has not booted yet, so there is nothing to verify: boot it, or run `hostlayer-applier mount`", h.Root.Dir)
	}
	return booted, err
}

func (h *Host) refuseDrift(s *state) error {
	if s.booted == nil {
		return nil
	}
	return backend.RefuseDrift(drift.Check(h.Root, s.booted.Deployment))
}
