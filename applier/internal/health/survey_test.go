package health_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestSurvey(t *testing.T) {
	service := func(active, result string, restarts uint32, ago time.Duration) unit {
		return unit{Unit: systemd.Unit{Active: active}, Service: systemd.Service{Result: result, Restarts: restarts}, LastRun: systemd.LastRun{Ago: ago}}
	}
	task := service("inactive", "success", 0, time.Hour)
	task.ByTimer = true
	now := units{
		"runs.service": service("active", "success", 0, time.Second), "ended.service": service("inactive", "success", 0, time.Hour),
		"recovered.service": service("active", "success", 3, time.Hour), "data.mount": is("active"),
		"failed.service": is("failed"), "loops.service": service("active", "success", 3, time.Second), "hangs.service": service("activating", "success", 0, time.Hour),
		"never.service": service("inactive", "success", 0, 0), "task.service": task, "session-1.scope": is("active"),
		"systemd-networkd-wait-online.service": service("active", "success", 0, time.Hour),
	}
	earlier := health.Survey{Ran: []string{"failed.service", "stopped.socket"}, Failing: []string{"runs.service"}}
	got, err := earlier.Update(t.Context(), manager(func() units { return now }))
	want := health.Survey{
		Ran:     []string{"data.mount", "ended.service", "recovered.service", "runs.service", "stopped.socket"},
		Failing: []string{"failed.service", "hangs.service", "loops.service"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the survey is %+v (%v), want %+v", got, err, want)
	}
}

func TestVerdictOnWhatWorkedBefore(t *testing.T) {
	const ssh = "ssh.service"
	failed, ran := units{ssh: is("failed")}, health.Survey{Ran: []string{ssh}}
	answersAfter := func(wait time.Duration) func(context.Context, time.Time) error {
		return func(ctx context.Context, begun time.Time) error {
			if time.Since(begun) >= wait {
				return nil
			}
			select {
			case <-time.After(15 * time.Second):
			case <-ctx.Done():
			}
			return errors.New("no route")
		}
	}
	for name, c := range map[string]struct {
		check  health.Check
		now    units
		reach  func(context.Context, time.Time) error
		cause  string
		outage bool
	}{
		"it ran":               {check: health.Check{Before: ran}, now: failed, cause: "ssh.service, which ran before this update, failed"},
		"it is exempt":         {check: health.Check{Before: ran, Ignore: []string{"ssh*"}}, now: failed},
		"it was failing":       {check: health.Check{Before: health.Survey{Failing: []string{ssh}}, Changes: health.Changes{ssh: true}}, now: failed},
		"nothing is known":     {now: failed},
		"a slow network":       {check: health.Check{Before: ran, Changes: health.Changes{"a-wait-online.service": true}}, now: units{"a-wait-online.service": is("failed")}, reach: answersAfter(4 * time.Minute)},
		"no network":           {reach: answersAfter(time.Hour), cause: "the registry does not answer, which it did before the update: no route", outage: true},
		"a unit hangs as well": {check: health.Check{Before: ran}, now: units{ssh: is("activating")}, reach: answersAfter(time.Hour), cause: "still starting", outage: true},
		"a changed unit hangs": {check: health.Check{Changes: health.Changes{ssh: true}}, now: units{ssh: is("activating")}, reach: answersAfter(time.Hour), cause: "still starting"},
		"unusable settings":    {check: health.Check{Settings: func() error { return errors.New("a comma") }}, reach: answersAfter(0), cause: "could not update again: a comma"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				begun := time.Now()
				if c.check.Systemd = manager(func() units { return c.now }); c.reach != nil {
					c.check.Reach = func(ctx context.Context) error { return c.reach(ctx, begun) }
				}
				err := c.check.Run(t.Context())
				if wantCause(t, err, c.cause); errors.Is(err, health.ErrUnreachable) != c.outage {
					t.Errorf("an outage would explain it: %t", !c.outage)
				}
			})
		})
	}
}

func TestAnEarlyFailureWaitsForTheBootPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mounted := time.Now().Add(20 * time.Second)
		check := health.Check{Changes: health.Changes{"mnt.mount": true}, Systemd: manager(func() units {
			return units{"mnt.mount": is("failed"), "boot.mount": {Unit: systemd.Unit{Queued: time.Now().Before(mounted)}}}
		})}
		wantCause(t, check.Run(t.Context()), "mnt.mount, which this update changed, failed")
		if late := time.Since(mounted); late < 0 || late > 10*time.Second {
			t.Errorf("the verdict came %v after the mount", late)
		}
	})
}

func TestTheWatchdogIsArmedOnlyWhereItCanBeHandedBack(t *testing.T) {
	for attribute, want := range map[string]string{"state inactive": "[1m0s 1h0m0s]", "state active": "[]", "nowayout 1": "[1m0s]"} {
		var set []time.Duration
		w := health.Watchdog{Top: t.TempDir(), Set: func(_ context.Context, timeout time.Duration) (time.Duration, error) {
			set = append(set, timeout)
			return time.Hour, nil
		}}
		w.Arm(t.Context())
		name, value, _ := strings.Cut(attribute, " ")
		for file, text := range map[string]string{"/dev/watchdog0": "", "/sys/class/watchdog/watchdog0/" + name: value + "\n"} {
			testkit.Must(t, errors.Join(os.MkdirAll(filepath.Dir(w.Top+file), 0o755), os.WriteFile(w.Top+file, []byte(text), 0o644)))
		}
		w.Arm(t.Context())
		w.Arm(t.Context())
		if w.Disarm(t.Context()); fmt.Sprint(set) != want || health.WatchdogInUse(w.Top) != (want == "[]") {
			t.Errorf("with %s the watchdog was set to %v, want %s", attribute, set, want)
		}
	}
}
