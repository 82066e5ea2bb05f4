package update

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/drift"
	"github.com/hostlayer/hostlayer/internal/disruption"
)

// A host is written as "booted staged rollback", each an image's letter or "-", and then its other facts.
func stateOf(text string) *backend.State {
	words := strings.Fields(text)
	slot := func(letter string) *backend.Slot {
		if letter == "-" {
			return nil
		}
		return &backend.Slot{Deployment: *imageOf(letter), Healthy: true, Applied: true}
	}
	s := &backend.State{Booted: slot(words[0]), Staged: slot(words[1]), Rollback: slot(words[2])}
	for _, fact := range words[3:] {
		switch fact, letter, _ := strings.Cut(fact, "="); fact {
		case "queued":
			s.RollbackQueued, s.Staged.Applied = true, false
		case "banned":
			s.Banned = append(s.Banned, backend.Deployment{Number: imageOf(letter).Number, Digest: letter, Cause: "it hung"})
		case "failed":
			s.Failed = imageOf(letter)
		case "superseded":
			s.Superseded = true
		case "cut-off":
			s.Staged.CutOff = true
		case "unfit":
			s.Staged.Unfit, s.Staged.Applied = true, false
		case "other-name":
			s.Staged.Image = "other"
		case "bad-rollback":
			s.Rollback.Cause = "it hung"
		case "pinned":
			s.Rollback.Pinned = true
		case "trial":
			s.Trial, s.Booted.Healthy = true, false
		case "unhealthy":
			s.Booted.Failure = "a unit failed"
		case "never-healthy":
			s.Booted.Healthy = false
		case "fixed-order":
			s.FixedOrder = true
		case "switching":
			s.Switching = true
		case "interrupted":
			s.Interrupted = true
		case "retry":
			s.Retry = append(s.Retry, imageOf(letter).Number)
		case "checking":
			s.Checking = true
		case "rejected":
			s.Rejected = append(s.Rejected, letter)
		case "left":
			s.Left = append(s.Left, letter)
		case "damaged":
			s.Damage = []backend.Damage{{Path: "/boot/vmlinuz", Problem: "it is missing"}}
		case "kargs":
			s.TriesArguments = true
		case "mco":
			s.MCO = "/etc/currentconfig"
		default:
			panic(fact)
		}
	}
	return s
}

// imageOf numbers images in the order of their letters. Each is of the index of its capital.
func imageOf(letter string) *backend.Deployment {
	return &backend.Deployment{Number: int(letter[0]), Image: "tag", Digest: letter, IndexDigest: strings.ToUpper(letter)}
}

func TestDecisions(t *testing.T) {
	type decision func(*backend.State) any
	apply := func(letter string, force bool) decision {
		return func(s *backend.State) any {
			next, err := decideApply(s, imageOf(letter), force)
			if err != nil {
				return err
			}
			return map[step]string{stage: "stage", keep: "keep", stay: "stay"}[next]
		}
	}
	timer := func(letter string, restarts bool) decision {
		return func(s *backend.State) any { return cmp.Or(overruled(s, imageOf(letter), restarts), "go ahead") }
	}
	status := func(drifted int, err error) decision {
		return func(s *backend.State) any {
			got := summarize(s, nil, func() ([]drift.Finding, error) { return make([]drift.Finding, drifted), err })
			return fmt.Sprintf("%s/%s.", got.State, got.Reason)
		}
	}
	way := func(planned disruption.Action, d backend.Difference, drifted bool) decision {
		return func(s *backend.State) any {
			return "by " + chooseWay(s, disruption.Plan{Action: planned}, &d, func() bool { return drifted }).Action
		}
	}
	retry := func(letter string, outage bool, earlier ...backend.Deployment) decision {
		return func(*backend.State) any { return earnsRetry(earlier, imageOf(letter), outage) }
	}
	back := func(letter string) decision {
		return func(s *backend.State) any { return goesBack(s, imageOf(letter)) }
	}
	calledOff := func(letter string) decision {
		return func(s *backend.State) any { return withdrawn(s, "tag", imageOf(letter)) }
	}
	var (
		unusable decision = func(s *backend.State) any {
			return summarize(s, errors.New("a comma"), func() ([]drift.Finding, error) { return nil, nil }).Reason
		}
		rollback decision = func(s *backend.State) any { return checkRollback(s) }
		drop     decision = func(s *backend.State) any { return checkDropRollback(s) }
		verdict  decision = func(s *backend.State) any { return fallsBack(s) }
		managed  decision = func(s *backend.State) any { return checkManaged(s, "gc") }
	)
	const allowed = "<nil>"
	for i, c := range []struct {
		host   string
		decide decision
		want   string
	}{
		{"a - -", apply("b", false), "stage"},
		{"a - -", apply("a", false), "stay"},
		{"A - -", apply("a", false), "stay"},
		{"a - -", apply("a", true), "stage"},
		{"- a -", apply("a", false), "keep"},
		{"a b -", apply("a", false), "stay"},
		{"a b -", apply("b", false), "keep"},
		{"a b -", apply("b", true), "keep"},
		{"a b -", apply("c", false), "stage"},
		{"a a -", apply("a", false), "keep"},
		{"a a - kargs", apply("a", false), "stay"},
		{"a a - kargs", timer("b", false), "other kernel arguments"},
		{"a a - unfit", apply("a", false), "stay"},
		{"a b - unfit", apply("b", false), "stage"},
		{"a b - cut-off", apply("b", false), "stage"},
		{"b a a queued", apply("a", false), "keep"},
		{"b a a queued", apply("a", true), "stage"},
		{"b a a queued", apply("b", false), "stay"},
		{"a a a queued", apply("a", false), "stay"},
		{"a - - banned=b", apply("b", false), "failed on this host before: it hung"},
		{"a - - banned=B", apply("b", false), "failed on this host before"},
		{"a - - banned=b", apply("b", true), "stage"},
		{"a - - banned=a", apply("a", false), "stay"},
		{"a b - banned=b", apply("b", false), "keep"},
		{"a b b queued bad-rollback banned=b", apply("b", false), "failed on this host before"},

		{"a - - banned=b retry=b", apply("b", false), "stage"},
		{"a - - banned=b retry=c", apply("b", false), "failed on this host before"},

		{"a - - damaged", status(0, nil), "Degraded/Damaged."},
		{"- a - damaged", status(0, nil), "Degraded/Damaged."},
		{"a b - damaged failed=c unhealthy", status(1, nil), "Degraded/Damaged."},
		{"a - - damaged", status(0, errors.New("a bad record")), "Degraded/Damaged."},
		{"a b - damaged switching", status(0, nil), "Working/Switching."},
		{"a - b damaged", rollback, allowed},
		{"a - - damaged", apply("b", false), "stage"},

		{"a - -", retry("b", true), "true"},
		{"a - -", retry("b", false), "false"},
		{"a - -", retry("b", true, *imageOf("b")), "false"},
		{"a - -", retry("b", true, *imageOf("c")), "true"},

		{"a - - failed=b retry=b", timer("b", true), "go ahead"},
		{"a - -", timer("b", true), "go ahead"},
		{"a b -", timer("c", true), "go ahead"},
		{"a b - other-name", timer("c", true), "not the followed tag"},
		{"a b - other-name", timer("b", true), "go ahead"},
		{"b a a queued", timer("c", true), "a rollback is staged"},
		{"a - b", timer("b", true), "rolled back from"},
		{"b - a", timer("a", true), "go ahead"},
		{"a - - failed=b", timer("b", true), "failed on this host"},
		{"a - - failed=b", timer("b", false), "go ahead"},

		{"a - - rejected=b", timer("b", true), "rolled back from"},
		{"a b - rejected=b", timer("b", true), "go ahead"},
		{"a c - rejected=b", calledOff("b"), "true"},
		{"a c - other-name", calledOff("b"), "false"},
		{"a b -", calledOff("b"), "false"},
		{"a a -", calledOff("b"), "false"},
		{"b a a queued", calledOff("c"), "false"},
		{"c - - left=a", back("a"), "true"},
		{"c - b", back("b"), "true"},
		{"c - b", back("d"), "false"},
		{"c - b", back("c"), "false"},
		{"c d -", back("c"), "true"},
		{"c a - left=a", back("a"), "false"},

		{"b - a", rollback, allowed},
		{"a - -", rollback, "apply the image that you want"},
		{"- a -", rollback, "apply the image that you want"},
		{"a b -", rollback, "apply the booted image"},
		{"a - b bad-rollback", rollback, "failed on this host: it hung"},

		{"a - - trial", drop, allowed},
		{"b - a", drop, allowed},
		{"b - a unhealthy", drop, allowed},
		{"b - a trial", drop, "only fallback"},
		{"b - a unhealthy never-healthy", drop, "only fallback"},
		{"b - a unhealthy never-healthy bad-rollback", drop, allowed},
		{"b a a queued", drop, "staged by a rollback"},
		{"b - a pinned", drop, "pinned"},

		{"b - a trial", verdict, "true"},
		{"b - a", verdict, "false"},
		{"b - - trial", verdict, "false"},
		{"b - a trial fixed-order", verdict, "false"},
		{"b - a trial bad-rollback", verdict, "false"},

		{"a - -", managed, allowed},
		{"a - - mco", managed, "Machine Config Operator"},

		{"a - -", status(0, nil), "Done/."},
		{"- a -", status(1, nil), "Working/Staged"},
		{"a - - failed=b", status(0, nil), "Degraded/RolledBack"},
		{"a c - failed=b superseded", status(0, nil), "Working/Staged"},
		{"a b - unhealthy", status(0, nil), "Degraded/Unhealthy"},
		{"a - - failed=b unhealthy", status(0, nil), "Degraded/RolledBack"},
		{"a - - failed=b", status(1, nil), "Degraded/Drift"},
		{"a - -", status(0, io.ErrUnexpectedEOF), "Degraded/Unreadable"},
		{"b - a trial checking", status(0, nil), "Working/Checking"},
		{"b - a unhealthy checking", status(0, nil), "Working/Checking"},
		{"a b - failed=c", unusable, "CannotUpdate"},
		{"a b - switching", status(1, nil), "Working/Switching"},
		{"a - - interrupted unhealthy", status(0, nil), "Degraded/Interrupted"},

		{"a b -", way(disruption.Live, backend.Difference{}, false), "by live"},
		{"a b -", way(disruption.Live, backend.Difference{}, true), "by reboot"},
		{"a b -", way(disruption.None, backend.Difference{NoSwitch: "old kernel"}, false), "by reboot"},
		{"a b -", way(disruption.SoftReboot, backend.Difference{NoSwitch: "old kernel"}, true), "by soft-reboot"},
		{"a b -", way(disruption.SoftReboot, backend.Difference{NoSoftReboot: "still mounted"}, false), "by reboot"},
		{"a b - interrupted", way(disruption.Live, backend.Difference{}, false), "by reboot"},
	} {
		if got := fmt.Sprint(c.decide(stateOf(c.host))); !strings.Contains(got, c.want) {
			t.Errorf("row %d, on the host %q: %s, want %s", i+1, c.host, got, c.want)
		}
	}
}

func TestRootArgumentIsOnlyReplaced(t *testing.T) {
	present := []string{"root=/dev/sda2", "quiet"}
	if _, err := editArguments(present, nil, []string{"root"}); err == nil || !strings.Contains(err.Error(), "without root=") {
		t.Errorf("deleting root= gave %v, want a refusal", err)
	}
	if next, err := editArguments(present, []string{"root=LABEL=root"}, []string{"root"}); err != nil || strings.Join(next, " ") != "quiet root=LABEL=root" {
		t.Errorf("replacing root= gave %q and %v", next, err)
	}
}
