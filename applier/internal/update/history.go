package update

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
)

// history is a record, so it outlives deployments.
type history struct {
	Format int `json:"format"`
	History
	// Rejected and Left are those of backend.State.
	Rejected []string `json:"rejected,omitempty"`
	Left     []string `json:"left,omitempty"`
}

// History lists a host's last moves, the oldest first.
type History struct {
	Moves []Move `json:"moves"`
}

// Move is a change of the deployment that boots next.
type Move struct {
	Time    time.Time `json:"time"`
	Command string    `json:"command"`
	// By is a user or a unit.
	By string `json:"by"`
	// From is the digest that was booted, and To that of Image.
	From       string `json:"from"`
	To         string `json:"to"`
	Image      string `json:"image"`
	Deployment int    `json:"deployment"`
	Outcome    Ending `json:"outcome"`
	Cause      string `json:"cause,omitempty"`
}

// Ending is how a move ended, or where it stands.
type Ending string

// The first two are not final.
const (
	// endStaged waits for its boot.
	endStaged Ending = "staged"
	// endChecking waits for its verdict.
	endChecking Ending = "checking"
	// endHealthy passed its health check.
	endHealthy Ending = "healthy"
	// endUnhealthy failed it, and the host stayed.
	endUnhealthy Ending = "unhealthy"
	// endRolledBack failed, and the host fell back.
	endRolledBack Ending = "rolled-back"
	// endCalledOff was replaced by another move before it booted.
	endCalledOff Ending = "called-off"
	// endUnknown is for a move whose deployment another program has removed.
	endUnknown Ending = "unknown"
)

// settle works out from s what has become of the moves that were open. A boot
// that fails early runs no program of ours, so no one else could have written that down.
func (h *history) settle(s *backend.State) {
	for i := range h.Moves {
		m := &h.Moves[i]
		if m.Outcome != endStaged && m.Outcome != endChecking {
			continue
		}
		is := func(d *backend.Deployment) bool { return d != nil && d.Number == m.Deployment && d.Digest == m.To }
		failed := slices.IndexFunc(s.Banned, func(d backend.Deployment) bool { return is(&d) })
		switch m.Outcome = endUnknown; {
		case is(s.Staged.Describe()) && i == len(h.Moves)-1:
			m.Outcome = endStaged
		case is(s.Booted.Describe()) && s.Booted.Failure != "" && !s.Trial:
			m.Outcome, m.Cause = endUnhealthy, s.Booted.Failure
		case is(s.Booted.Describe()) && (s.Trial || s.Checking && !s.Booted.Healthy):
			m.Outcome, m.Cause = endChecking, s.Booted.Failure
		case is(s.Failed):
			m.Outcome, m.Cause = endRolledBack, s.Failed.Cause
		case failed >= 0 && !is(s.Booted.Describe()):
			m.Outcome, m.Cause = endRolledBack, s.Banned[failed].Cause
		case is(s.Booted.Describe()), is(fallback(s).Describe()) && m.Command != "rollback":
			m.Outcome, m.Cause = endHealthy, ""
			if m.From != m.To {
				h.Left = with(h.Left, m.From)
			}
		}
	}
	// An older applier, or an ostree tool, may have made the last move.
	if back := fallback(s); back != nil && s.Booted != nil && back.Digest != s.Booted.Digest {
		if h.Left = with(h.Left, back.Digest); rolledBackFrom(s) && !s.Staged.Holds(&back.Deployment) {
			h.Rejected = with(h.Rejected, back.Digest)
		}
	}
}

func with(digests []string, digest string) []string {
	return newest(append(without(digests, digest), digest))
}

func without(digests []string, digest string) []string {
	return slices.DeleteFunc(slices.Clone(digests), func(other string) bool { return other == digest || other == "" })
}

// changeHistory settles by the State as it was before the command's own step.
func (s *session) changeHistory(change func(*history)) {
	changeRecord(s.Engine, host.HistoryFile, func(h *history) error {
		h.settle(s.state)
		if change != nil {
			change(h)
		}
		h.Format, h.Moves = host.FormatVersion, newest(h.Moves)
		return nil
	})
}

// noteMove records that to boots next, in place of what was staged. With nil, the host stays.
func (s *session) noteMove(to *backend.Deployment) {
	s.changeHistory(func(h *history) {
		if last := len(h.Moves) - 1; last >= 0 && h.Moves[last].Outcome == endStaged {
			if h.Moves[last].Outcome = endCalledOff; to != nil && s.command == "upgrade" {
				h.Left = with(h.Left, h.Moves[last].To)
			}
		}
		from := cmp.Or(s.state.Booted.Describe(), &backend.Deployment{})
		// The timer never stages a rejected image, so here a person has chosen it.
		if chosen := cmp.Or(to, from); to != nil || s.command != "upgrade" {
			h.Rejected = without(h.Rejected, chosen.Digest)
		}
		if to == nil {
			return
		}
		if s.command == "rollback" && from.Digest != to.Digest {
			h.Rejected = with(h.Rejected, from.Digest)
		}
		h.Moves = append(h.Moves, Move{
			Time: time.Now().UTC().Truncate(time.Second), Command: s.command, By: s.Caller,
			From: from.Digest, To: to.Digest, Image: to.Image, Deployment: to.Number, Outcome: endStaged,
		})
	})
}

// noteVerdict writes down how the last move ended, before anything can remove its deployment.
func (s *session) noteVerdict(ctx context.Context) {
	past, err := readRecord[history](s.Engine, host.HistoryFile)
	open := slices.ContainsFunc(past.Moves, func(m Move) bool { return m.Outcome == endStaged || m.Outcome == endChecking })
	if err == nil && open && s.refresh(ctx) == nil {
		s.changeHistory(nil)
	}
}

// History only reads.
func (e *Engine) History(ctx context.Context) (*History, error) {
	state, err := e.read(ctx)
	if err != nil {
		return nil, err
	}
	past, err := readRecord[history](e, host.HistoryFile)
	past.settle(state)
	return &History{Moves: append([]Move{}, past.Moves...)}, err
}

// lastUpgrade is a record of its own, since the timer writes it all day.
type lastUpgrade struct {
	Format int `json:"format"`
	backend.LastUpgrade
}

// upgradeFailed is the outcome of an upgrade that ended in an error.
const upgradeFailed = "failed"

func (e *Engine) noteUpgrade(result *Upgraded, failure error) {
	changeRecord(e, host.LastUpgradeFile, func(last *lastUpgrade) error {
		now := time.Now().UTC().Truncate(time.Second)
		if last.Format = host.FormatVersion; failure == nil {
			last.LastUpgrade = backend.LastUpgrade{Time: now, Outcome: string(result.Outcome), Message: result.Message}
		} else {
			last.LastUpgrade = backend.LastUpgrade{Time: now, Outcome: upgradeFailed, Message: failure.Error(), FailingSince: cmp.Or(last.FailingSince, now)}
		}
		return nil
	})
}
