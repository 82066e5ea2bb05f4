package update

import (
	"context"
	"errors"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
)

var errNoRepairer = errdefs.Errorf(errdefs.BadInput, "ostree keeps this host's files: `ostree fsck` checks them")

// readDamaged is read for a command that must answer on a damaged host.
func (e *Engine) readDamaged(ctx context.Context) (*backend.State, error) {
	if repairer, ok := e.Backend.(backend.Repairer); ok {
		return e.join(repairer.Survey(ctx))
	}
	return e.read(ctx)
}

// AddDamage adds a check of every stored byte to the outcome of a check for drift, which damage may have stopped.
func (e *Engine) AddDamage(ctx context.Context, result *backend.Verification, errDrift error) (*backend.Verification, error) {
	repairer, ok := e.Backend.(backend.Repairer)
	if !ok {
		return nil, errNoRepairer
	}
	damage, err := repairer.CheckDeeply(ctx)
	switch {
	case err != nil:
		return nil, err
	case errDrift != nil && len(damage) == 0 && !errors.Is(errDrift, backend.ErrNotBooted):
		return nil, errDrift
	case errDrift != nil:
		result = &backend.Verification{Findings: []drift.Finding{}, Restored: []drift.Finding{}}
	}
	if result.Damage = append([]backend.Damage{}, damage...); len(damage) > 0 {
		e.recordOfHost(ctx, systemd.Damaged, describeDamage(damage))
	}
	return result, nil
}

// Repair makes again what is damaged. It has a result with most errors too.
func (e *Engine) Repair(ctx context.Context, request backend.Request) (result *backend.Repaired, err error) {
	repairer, ok := e.Backend.(backend.Repairer)
	if !ok {
		return nil, errNoRepairer
	}
	err = e.Locked(ctx, func() error {
		result, err = repairer.Repair(ctx, request)
		return err
	})
	if result != nil && len(result.Repaired) > 0 {
		e.recordOfHost(ctx, systemd.Repaired, "repaired "+notice.Count(len(result.Repaired), "damaged path"))
	}
	return result, err
}

func (e *Engine) recordOfHost(ctx context.Context, kind systemd.Kind, message string) {
	if e.Journal == nil {
		return
	}
	if state, err := e.readDamaged(ctx); err == nil {
		e.record(kind, state.Booted.Describe(), "%s", message)
	}
}
