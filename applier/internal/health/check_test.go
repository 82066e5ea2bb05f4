package health_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// unit is what the stand-in for systemd knows of a unit.
type unit struct {
	systemd.Unit
	systemd.Service
	systemd.LastRun
	related map[systemd.Relation][]string
}

type units map[string]unit

// manager returns the units of this moment. Start-up has finished, unless they say otherwise.
type manager func() units

func (m manager) Units(context.Context) (map[string]systemd.Unit, error) {
	all := units{"multi-user.target": is("active")}
	maps.Copy(all, m())
	list := map[string]systemd.Unit{}
	for name, u := range all {
		u.Name = name
		list[name] = u.Unit
	}
	return list, nil
}

func (m manager) Related(_ context.Context, name string, relation systemd.Relation) ([]string, error) {
	return m()[name].related[relation], nil
}

func (m manager) Service(_ context.Context, name string) (systemd.Service, error) {
	return m()[name].Service, nil
}

func (m manager) LastRun(_ context.Context, name string) (systemd.LastRun, error) {
	return m()[name].LastRun, nil
}

func is(active string) unit {
	return unit{Unit: systemd.Unit{Active: active, Queued: active == "activating"}, Service: systemd.Service{Result: "exit-code"}}
}

func waitsFor(earlier string) unit {
	return unit{Unit: systemd.Unit{Active: "inactive", Queued: true}, related: map[systemd.Relation][]string{systemd.After: {earlier}}}
}

func wantCause(t *testing.T, err error, cause string) {
	t.Helper()
	if (err == nil) != (cause == "") || err != nil && !strings.Contains(err.Error(), cause) {
		t.Fatalf("the verdict is %v, want %q", err, cause)
	}
}

func TestVerdictOnUnits(t *testing.T) {
	const app = "app.service"
	always := func(all units) func(time.Duration) units { return func(time.Duration) units { return all } }
	until := func(change time.Duration, before, after units) func(time.Duration) units {
		return func(now time.Duration) units {
			if now < change {
				return before
			}
			return after
		}
	}
	for name, c := range map[string]struct {
		at    func(time.Duration) units
		cause string
		// by is the latest time for the verdict.
		by time.Duration
	}{
		"running":              {always(units{app: is("active")}), "", 10 * time.Second},
		"another unit failed":  {always(units{"other.service": is("failed")}), "", 10 * time.Second},
		"failed":               {always(units{app: is("failed")}), "app.service, which this update changed, failed (exit-code)", 0},
		"fails as it settles":  {until(7*time.Second, units{app: is("active")}, units{app: is("failed")}), "failed", 8 * time.Second},
		"slow":                 {until(4*time.Minute, units{app: is("activating")}, units{app: is("active")}), "", 250 * time.Second},
		"cannot be loaded":     {always(units{app: {Unit: systemd.Unit{Load: "bad-setting"}}}), "cannot be loaded", 0},
		"emergency mode":       {always(units{"multi-user.target": is("inactive")}), "multi-user.target was not reached", 5 * time.Minute},
		"another unit hangs":   {always(units{"multi-user.target": waitsFor("x.service"), "x.service": is("activating")}), "x.service is still starting", 5 * time.Minute},
		"shutdown is no fault": {always(units{"shutdown.target": waitsFor(app), app: is("failed")}), health.ErrInterrupted.Error(), 0},
		"waits for the check": {always(units{
			"multi-user.target": waitsFor(app), app: waitsFor("boot-complete.target"),
			"boot-complete.target": waitsFor("hostlayer-health.service"), "hostlayer-health.service": is("activating"),
		}), "", 10 * time.Second},
		"its requirement failed": {always(units{"db.service": is("failed"), app: {
			Unit:    systemd.Unit{Active: "inactive"},
			related: map[systemd.Relation][]string{systemd.Requires: {"db.service"}, systemd.WantedBy: {"multi-user.target"}},
		}}), "requires db.service", 5 * time.Minute},
		"crashes every 20 seconds": {func(now time.Duration) units {
			return units{app: {Unit: systemd.Unit{Active: "active"}, Service: systemd.Service{Restarts: uint32(1 + now/(20*time.Second))}}}
		}, "keeps restarting", 5 * time.Minute},
		"restarted once": {always(units{app: {Unit: systemd.Unit{Active: "active"}, Service: systemd.Service{Restarts: 1}}}), "", 32 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				check := health.Check{Systemd: manager(func() units { return c.at(time.Since(start)) }), Changes: health.Changes{app: true}}
				wantCause(t, check.Run(t.Context()), c.cause)
				if took := time.Since(start); took > c.by {
					t.Errorf("the verdict took %v, want at most %v", took, c.by)
				}
			})
		})
	}
}

func TestTheWrongDigestFails(t *testing.T) {
	wantCause(t, health.Check{Running: "sha256:a", Wanted: "sha256:b"}.Run(t.Context()), "was meant to run sha256:b")
}

func programs(t *testing.T, deadline time.Duration, scripts map[string]string) health.Check {
	t.Helper()
	dir := t.TempDir()
	for name, script := range scripts {
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\ncd "+dir+"\n"+script), 0o755))
	}
	return health.Check{
		Systemd: manager(func() units { return nil }), Running: "sha256:a", Wanted: "sha256:a",
		Programs: dir, Deadline: deadline, Interval: time.Millisecond,
	}
}

func TestProgramsAreRepeatedUntilTheyPass(t *testing.T) {
	check := programs(t, time.Minute, map[string]string{
		"10-once":   `echo "$HOSTLAYER_DIGEST" >> .ran`,
		"20-second": `test -e .tried || { : > .tried; exit 1; }; echo second >> .ran`,
		".hidden":   "exit 1",
	})
	wantCause(t, check.Run(t.Context()), "")
	if ran, _ := os.ReadFile(filepath.Join(check.Programs, ".ran")); string(ran) != "sha256:a\nsecond\n" {
		t.Errorf("the programs wrote %q", ran)
	}
}

func TestAProgramThatNeverPassesIsTheCause(t *testing.T) {
	for _, script := range []string{"exit 3", "sleep 600"} {
		wantCause(t, programs(t, 200*time.Millisecond, map[string]string{"probe": script}).Run(t.Context()), "/probe ")
	}
}

func TestAStoppedCheckHasNoVerdict(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	stop()
	if err := programs(t, time.Minute, map[string]string{"probe": "exit 1"}).Run(ctx); !errors.Is(err, health.ErrInterrupted) {
		t.Errorf("the verdict is %v", err)
	}
}
