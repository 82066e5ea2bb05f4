package update

import (
	"cmp"
	"context"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
)

// Status only reads, and takes no lock.
func (e *Engine) Status(ctx context.Context) (*backend.Status, error) {
	state, err := e.read(ctx)
	if err != nil {
		return nil, err
	}
	var badSettings error
	if state.Booted != nil {
		badSettings = e.checkSettings(state.Booted.Image)
	}
	return summarize(state, badSettings, e.Backend.Drift), nil
}

// Rollback stages the rollback deployment in place of any update. Repeating it changes nothing.
func (e *Engine) Rollback(ctx context.Context) (*backend.RollbackResult, error) {
	s, err := e.begin(ctx, false)
	if err != nil {
		return nil, err
	}
	defer s.end()
	if err := cmp.Or(checkManaged(s.state, "rollback"), checkRollback(s.state)); err != nil {
		return nil, err
	}
	result := &backend.RollbackResult{Outcome: backend.Staged, Deployment: s.state.Rollback.Deployment}
	if s.state.RollbackQueued {
		result.Outcome = backend.Unchanged
	}
	left, err := e.Backend.QueueRollback(ctx)
	result.LeftBehind = append([]string{}, left...)
	return result, err
}

// GC removes all but the booted, the staged and the rollback deployment, and on request the last of these too.
func (e *Engine) GC(ctx context.Context, dropRollback bool) (*backend.Collected, error) {
	s, err := e.begin(ctx, false)
	if err != nil {
		return nil, err
	}
	defer s.end()
	if err = checkManaged(s.state, "gc"); err == nil && dropRollback {
		err = checkDropRollback(s.state)
	}
	if err != nil {
		return nil, err
	}
	return e.Backend.GC(ctx, dropRollback)
}

// Verify checks the booted deployment for drift, and writes nothing.
func (e *Engine) Verify() (*backend.Verification, error) {
	findings, err := e.Backend.Drift()
	return &backend.Verification{Findings: append([]drift.Finding{}, findings...), Restored: []drift.Finding{}}, err
}

// Restore puts the image's version back wherever the host has drifted, and tells from a second check what that has repaired.
func (e *Engine) Restore(ctx context.Context) (result *backend.Verification, err error) {
	err = e.Locked(ctx, func() error {
		if result, err = e.Verify(); err != nil || len(result.Findings) == 0 {
			return err
		}
		before := result.Findings
		if err := e.Backend.Restore(ctx, before); err != nil {
			return err
		}
		result, err = e.Verify()
		remaining := map[string]bool{}
		for _, finding := range result.Findings {
			remaining[finding.Path] = true
		}
		result.Restored = slices.DeleteFunc(before, func(f drift.Finding) bool { return remaining[f.Path] })
		return err
	})
	return result, err
}

// ReportDrift reports whether any of findings is new since the last call, and then writes them to the journal.
// Call it without findings too, so that the same drift is news when it returns.
func (e *Engine) ReportDrift(ctx context.Context, findings []drift.Finding) (fresh bool) {
	fresh, err := drift.FirstReport(e.Backend.Paths(), findings)
	if err != nil {
		e.Log.Warnf("cannot note what was reported: %v", err)
	}
	if fresh = len(findings) > 0 && (fresh || err != nil); fresh && e.Journal != nil {
		if state, err := e.Backend.State(ctx); err == nil {
			e.record(systemd.Drift, state.Booted.Describe(), "the host has drifted from its booted image (paths: %d, the first %q)", len(findings), findings[0].Path)
		}
	}
	return fresh
}
