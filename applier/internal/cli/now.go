package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/native/live"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/applier/internal/upgrade"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// mover takes a host to its staged image, for `apply --now` and `upgrade`.
type mover struct {
	*app
	host       *anyHost
	leaveDrain bool
	// restart is the way that starts once the result has been printed.
	restart *live.Outcome
}

// applied is the result of `apply`.
type applied struct {
	*backend.Result
	// Way is set by --now, unless the host runs the image already.
	Way *live.Outcome `json:"way,omitempty"`
}

func (m *mover) stage(ctx context.Context, opts backend.ApplyOptions) (*backend.Result, error) {
	result, err := m.host.Apply(ctx, opts)
	m.recordStaged(m.host, result)
	if err == nil && !result.DryRun && result.Outcome == backend.Unstaged {
		err = upgrade.Withdraw(m.host.Root)
	}
	return result, err
}

func (m *mover) apply(ctx context.Context, opts backend.ApplyOptions, now bool) (*applied, error) {
	result, err := m.stage(ctx, opts)
	if err != nil || !now || result.DryRun {
		return &applied{Result: result}, err
	}
	way, err := m.move(ctx, &result.Deployment)
	if way != nil && !way.Switched {
		m.restart = way
	}
	return &applied{result, way}, err
}

// move switches live if it can. It returns nil where the host runs target already.
func (m *mover) move(ctx context.Context, target *backend.Deployment) (*live.Outcome, error) {
	host := m.host.Native
	if host == nil {
		return m.moveOstree(target)
	}
	job := live.Job{Host: host, Top: m.machine.Top, LeaveDrain: m.leaveDrain, Record: func(event systemd.Event) { m.record(m.host, event) }}
	if host.Root.Live {
		manager := m.systemd()
		defer manager.Close()
		check := health.Boot{Host: host, Top: m.machine.Top, Check: health.Check{Systemd: manager}}
		if err := check.AwaitVerdict(ctx); err != nil {
			return nil, err
		}
		job.Services, job.Check = manager, check.Switched
	} else {
		booted, err := host.Root.Booted()
		if booted == nil {
			return nil, err
		}
		if job.Top, err = drift.MountedAt(host.Root, booted); err != nil {
			return nil, err
		}
	}
	way, err := job.Run(ctx, target.Digest)
	if way != nil && (way.Switched || err != nil) {
		// Nothing is left for kured to do.
		err = errors.Join(err, upgrade.Withdraw(host.Root))
	}
	return way, err
}

func (m *mover) moveOstree(target *backend.Deployment) (*live.Outcome, error) {
	status, err := m.host.Status()
	switch {
	case err != nil:
		return nil, err
	case status.Staged.Holds(target):
		return live.Rebooting("bootc and rpm-ostree hosts change images at a boot"), nil
	case status.Staged == nil && status.Booted.Holds(target):
		return nil, nil
	}
	return nil, fmt.Errorf("another command has replaced %s as the next to boot: apply it again", target.Digest)
}

// thenRestart starts the reboot last, since the shutdown may end this process at once.
func (m *mover) thenRestart(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := run(cmd, args); err != nil || m.restart == nil {
			return err
		}
		if !m.host.Root.Live {
			m.host.Log.Infof("an offline host has nothing to restart: the image starts with its next boot or `mount`")
			return nil
		}
		// /run outlasts a soft reboot.
		if err := upgrade.Withdraw(m.host.Root); err != nil {
			return err
		}
		manager := m.systemd()
		defer manager.Close()
		if err := m.restart.Restart(cmd.Context(), m.host.Root, manager); err != nil {
			return fmt.Errorf("%w\nthe image stays staged: reboot the host", err)
		}
		return nil
	}
}

func printApplied(out io.Writer, result *applied) {
	if result.Way == nil || result.Outcome != backend.Unchanged {
		printResult(out, result.Result)
	}
	printWay(out, result.Way)
	if result.Way != nil && result.Way.Switched {
		fmt.Fprintf(out, "The host now runs %s\n", describe(&result.Deployment))
	}
}

func printWay(out io.Writer, way *live.Outcome) {
	if way == nil {
		return
	}
	fmt.Fprintf(out, "Action: %s\n", way.Action)
	for _, reason := range way.Reasons {
		fmt.Fprintf(out, "  %s\n", textdiff.Line(reason))
	}
}
