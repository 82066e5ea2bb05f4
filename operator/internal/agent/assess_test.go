package agent

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/operator/internal/api"
)

var older, wanted = &deployment{Number: 1, Digest: "old"}, &deployment{Number: 2, Digest: "platform", IndexDigest: "new"}

func TestAssess(t *testing.T) {
	type report = api.HostNodeStatus
	onOld, staged := &status{State: "Done", Booted: older}, &status{State: "Working", Reason: "Staged", Booted: older, Staged: wanted}
	prepared := report{Phase: api.Prepared, State: "Done", Digest: "old", Live: true}
	for name, c := range map[string]struct {
		step       api.Step
		host       *status
		unreadable error
		old        report
		last       attempt
		phase      api.Phase
		reason     string
		due        work
	}{
		"watching does nothing":    {step: api.Watch, host: onOld, phase: api.Outdated},
		"preflight":                {step: api.Prepare, host: onOld, phase: api.Preparing, due: preflight},
		"a new agent believes it":  {step: api.Drain, host: onOld, old: prepared, phase: api.Prepared},
		"drift undoes it":          {step: api.Prepare, host: &status{State: "Degraded", Reason: "Drift", Booted: older}, old: prepared, phase: api.Preparing, reason: "Drift", due: preflight},
		"a retry stays failed":     {step: api.Prepare, host: onOld, old: report{Phase: api.Failed, Reason: "NoSpace"}, phase: api.Failed, reason: "NoSpace", due: preflight},
		"move":                     {step: api.Restart, host: onOld, old: prepared, phase: api.Moving, due: move},
		"the restart has begun":    {step: api.Restart, host: staged, last: attempt{restarting: true}, phase: api.Moving, reason: "Restarting"},
		"a new agent asks again":   {step: api.Restart, host: staged, old: report{Phase: api.Moving, Reason: "Restarting", Tries: 1}, phase: api.Moving, reason: "Staged", due: move},
		"but not for ever":         {step: api.Restart, host: staged, old: report{Phase: api.Moving, Tries: maxTries}, phase: api.Failed, reason: "DoesNotArrive"},
		"a shutdown is no fault":   {step: api.Restart, unreadable: errors.New("no systemd"), old: report{Phase: api.Moving}, phase: api.Moving, reason: "Restarting"},
		"no applier":               {step: api.Watch, unreadable: errNoApplier, phase: api.Failed, reason: "NoApplier"},
		"no verdict yet":           {step: api.Restart, host: &status{State: "Working", Reason: "Checking", Booted: wanted}, phase: api.Moving, reason: "Checking"},
		"arrived, by its index":    {step: api.Restart, host: &status{State: "Done", Booted: wanted}, phase: api.Updated},
		"an index of the booted":   {step: api.Watch, host: onOld, old: report{Digest: "old", Index: "new"}, phase: api.Updated},
		"fell back":                {step: api.Restart, host: &status{State: "Degraded", Reason: "RolledBack", Booted: older, Failed: wanted}, phase: api.Failed, reason: "RolledBack"},
		"a fallback is not undone": {step: api.Prepare, host: &status{State: "Degraded", Reason: "Unhealthy", Booted: wanted, Staged: older}, phase: api.Failed, reason: "Unhealthy"},
		"another image's failure":  {step: api.Prepare, host: &status{State: "Degraded", Reason: "RolledBack", Booted: wanted, Failed: older}, phase: api.Preparing, reason: "RolledBack", due: stay},
		"staged kernel arguments":  {step: api.Prepare, host: &status{State: "Working", Reason: "Staged", Booted: wanted, Staged: wanted}, phase: api.Updated, reason: "Staged"},
		"a timer":                  {step: api.Restart, host: &status{State: "Done", Booted: older, Timer: true}, phase: api.Failed, reason: "OwnTimer"},
		"back from a timer":        {step: api.Restart, host: &status{State: "Done", Booted: older, Rollback: wanted, Timer: true}, phase: api.Moving, due: move},
	} {
		node := &api.HostNode{Spec: api.HostNodeSpec{Step: c.step, Target: api.Target{Digest: "new"}}, Status: c.old}
		if r, due := assess(node, c.host, c.unreadable, c.last, true); r.Phase != c.phase || r.Reason != c.reason || due != c.due {
			t.Errorf("%s: %s (%s) with work %d, want %s (%s) with %d", name, r.Phase, r.Reason, due, c.phase, c.reason, c.due)
		}
	}
}

// firstRelease says Done while its health check runs.
type firstRelease struct{ Offline }

func (firstRelease) Checking(context.Context) (bool, error) { return true, nil }
func (firstRelease) Applier(context.Context, ...string) (Output, error) {
	return Output{Stdout: []byte(`{"state": "Done", "reason": "", "booted": {"digest": "new"}}`)}, nil
}

func TestTheFirstReleasesVerdictIsWaitedFor(t *testing.T) {
	if s, err := readStatus(t.Context(), firstRelease{}); err != nil || s.Reason != "Checking" {
		t.Errorf("the status is %+v, %v", s, err)
	}
}

// refuser exits with one code, and keeps its command lines.
type refuser struct {
	Offline
	code  int
	lines [][]string
}

func (r *refuser) Applier(_ context.Context, args ...string) (Output, error) {
	r.lines = append(r.lines, args)
	return Output{Code: r.code, Stdout: []byte("{}"), Stderr: []byte("pulling\nhostlayer-applier: error: no\n")}, nil
}

func TestEachKindOfHostGetsTheCommandsThatItHas(t *testing.T) {
	const native, ostree, released = `"deployments": [], "canDownload": true`, `"deployments": [], "canDownload": false`, `"state": "Done"`
	for _, c := range []struct {
		host string
		due  work
		want string
	}{
		{native, preflight, "apply --download-only -- os; apply --dry-run --now -- os"},
		{ostree, preflight, "apply --dry-run --now -- os"},
		{released, preflight, "apply --dry-run --now -- os"},
		{ostree, move, "apply --now -- os"},
		{native + `, "rollback": {"digest": "new", "number": 3}`, move, "rollback --now --to 3"},
		{ostree + `, "rollback": {"digest": "new", "number": 0}`, move, "rollback --now"},
		{released + `, "rollback": {"digest": "new", "number": 3}`, move, "rollback; apply --now -- os"},
	} {
		host, s := &refuser{}, &status{Booted: older}
		if err := json.Unmarshal([]byte("{"+c.host+"}"), s); err != nil {
			t.Fatal(err)
		}
		done, err := perform(t.Context(), host, c.due, api.HostNodeSpec{Step: api.Restart, Target: api.Target{Image: "os", Digest: "new"}}, s)
		var lines []string
		for _, line := range host.lines {
			lines = append(lines, strings.Join(line[1:], " "))
		}
		if got := strings.Join(lines, "; "); err != nil || got != c.want || done.prepared != (c.due == preflight) || done.live {
			t.Errorf("%s: %q ends in %+v and %v, want %q", c.host, got, done, err, c.want)
		}
	}
}

func TestOnlyThePolicyStandsAgainstARollback(t *testing.T) {
	order := api.HostNodeSpec{Target: api.Target{Image: "--force $x", Digest: "new"}}
	for code := 1; code <= 5; code++ {
		host := &refuser{code: code}
		_, err := perform(t.Context(), host, preflight, order, &status{Booted: older, Rollback: wanted})
		if (err != nil) != (code == 5) || err != nil && strings.TrimSpace(err.Error()) != "no" {
			t.Errorf("exit %d: %v", code, err)
		}
		if line := host.lines[0]; !slices.Contains(line, "--dry-run") || !slices.Equal(line[len(line)-2:], []string{"--", order.Target.Image}) {
			t.Errorf("the command line is %q", line)
		}
	}
}
