package update

import (
	"cmp"
	"context"
	"slices"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/settings"
)

// Status only reads, and takes no lock.
func (e *Engine) Status(ctx context.Context) (*backend.Status, error) {
	state, err := e.readDamaged(ctx)
	if err != nil {
		return nil, err
	}
	var badSettings error
	if state.Booted != nil {
		badSettings = e.checkSettings(state.Booted.Image)
	}
	status := summarize(state, badSettings, e.Backend.Drift)
	_, status.CanDownload = e.Backend.(backend.Downloader)
	if state.Booted != nil {
		_, err := e.readFile(settings.UpgradeFile)
		status.Timer = err == nil
	}
	if last, err := readRecord[lastUpgrade](e, host.LastUpgradeFile); err == nil && last.Outcome != "" {
		status.LastUpgrade = &last.LastUpgrade
	}
	return status, nil
}

// RollbackOptions are the choices of a rollback.
type RollbackOptions struct {
	// To is a deployment's number, or nil for the rollback deployment.
	To *int
	// Now moves the host there at once.
	Now bool
}

// RolledBack is the result of a rollback.
type RolledBack struct {
	backend.RollbackResult
	Way *Way `json:"way,omitempty"`
}

// Rollback stages an earlier deployment in place of any update. Repeating it changes nothing. It reports as Apply does.
func (e *Engine) Rollback(ctx context.Context, opts RollbackOptions, report func(*RolledBack) error) error {
	s, err := e.begin(ctx, "rollback", false)
	if err != nil {
		return err
	}
	defer s.end()
	target, err := rollbackTarget(s.state, opts.To)
	if err := cmp.Or(checkManaged(s.state, s.command), err); err != nil {
		return err
	}
	left, err := e.Backend.QueueRollback(ctx, target)
	if err != nil {
		return err
	}
	result := &RolledBack{RollbackResult: backend.RollbackResult{Outcome: backend.Unchanged, Deployment: target.Deployment, LeftBehind: append([]string{}, left...)}}
	if !s.state.RollbackQueued || s.state.Staged.Deployment != target.Deployment {
		result.Outcome = backend.Staged
		s.noteMove(&target.Deployment)
	}
	if opts.Now {
		if result.Way, err = s.move(ctx, &target.Deployment, anyWay); err != nil {
			return err
		}
	}
	if err := report(result); err != nil {
		return err
	}
	return s.restart(ctx, result.Way)
}

// Pin keeps a deployment, by default the booted one, from every collection, or ends that.
func (e *Engine) Pin(ctx context.Context, number *int, pinned bool) (*backend.Listed, error) {
	s, err := e.begin(ctx, "pin", false)
	if err != nil {
		return nil, err
	}
	defer s.end()
	d, err := findDeployment(s.state, number)
	if err == nil && pinned {
		err = checkPin(s.state, d)
	}
	if err != nil {
		return nil, err
	}
	return &backend.Listed{Deployment: d.Deployment, Pinned: pinned}, e.Backend.Pin(ctx, d, pinned)
}

// errNoArguments refuses a host whose kernel arguments are kept by its own tools.
var errNoArguments = errdefs.Errorf(errdefs.BadInput, "this host's own tools keep its kernel arguments, and give a change no trial: use `rpm-ostree kargs`, or kernelArguments in a config")

// Arguments is the result of `kargs`.
type Arguments struct {
	Outcome backend.Outcome `json:"outcome"`
	// KernelArguments are the host's own at its next boot.
	KernelArguments []string `json:"kernelArguments"`
	// Staged is the deployment that tries them, or nil.
	Staged *backend.Deployment `json:"staged"`
}

// Kargs changes the host's own kernel arguments, by staging the booted image again. With no change it only reads.
func (e *Engine) Kargs(ctx context.Context, appended, deleted []string) (*Arguments, error) {
	stager, ok := e.Backend.(backend.ArgumentStager)
	if !ok {
		return nil, errNoArguments
	}
	s, err := e.begin(ctx, "kargs", len(appended)+len(deleted) == 0)
	if err != nil {
		return nil, err
	}
	defer s.end()
	present, err := stager.Arguments()
	if err != nil {
		return nil, err
	}
	next, err := editArguments(present, appended, deleted)
	result := &Arguments{Outcome: backend.Unchanged, KernelArguments: append([]string{}, next...)}
	if err != nil || slices.Equal(next, present) {
		return result, err
	}
	if err := checkArguments(s.state); err != nil {
		return nil, err
	}
	if err := checkDrift(s.drift()); err != nil {
		return nil, errdefs.Errorf(errdefs.KindOf(err), "%s: `hostlayer-applier verify` shows how", err.Error())
	}
	staged, err := stager.StageArguments(ctx, s.state.Booted, next)
	if err != nil {
		return nil, s.adviseOnSpace(err)
	}
	s.noteStaged(ctx, &staged.Deployment, nil)
	result.Outcome, result.Staged = backend.Staged, &staged.Deployment
	return result, nil
}

// GC removes what no role, pin or download needs, and on request the rollback deployment.
func (e *Engine) GC(ctx context.Context, dropRollback bool) (*backend.Collected, error) {
	s, err := e.begin(ctx, "gc", false)
	if err != nil {
		return nil, err
	}
	defer s.end()
	if err = checkManaged(s.state, s.command); err == nil && dropRollback {
		err = checkDropRollback(s.state)
	}
	if err != nil {
		return nil, err
	}
	// The deployment that goes may be all that shows a rollback.
	if dropRollback && s.state.Rollback != nil {
		s.changeHistory(nil)
	}
	return e.Backend.GC(ctx, dropRollback)
}

// Verify checks the booted deployment for drift, and writes nothing.
func (e *Engine) Verify() (*backend.Verification, error) {
	findings, err := e.Backend.Drift()
	return &backend.Verification{Findings: append([]drift.Finding{}, findings...), Restored: []drift.Finding{}}, err
}

// LocalChanges returns what the host has in /etc that its image has not, apart from drift.
func (e *Engine) LocalChanges(findings []drift.Finding) ([]backend.LocalChange, error) {
	changes, err := e.Backend.LocalChanges()
	return slices.DeleteFunc(append([]backend.LocalChange{}, changes...), func(c backend.LocalChange) bool {
		return slices.ContainsFunc(findings, func(f drift.Finding) bool { return f.Path == c.Path })
	}), err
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
