package native_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/applier/internal/update"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/layers"
)

// appImage has its version in /etc/app, for which the policy has steps such as "Restart a.service".
func appImage(t *testing.T, version string, steps ...string) backend.Request {
	t.Helper()
	rule := layers.Rule{Name: "/etc/app"}
	for _, step := range steps {
		kind, unit, _ := strings.Cut(step, " ")
		rule.Steps = append(rule.Steps, layers.Step{Type: layers.StepType(kind), Unit: unit})
	}
	record, errRecord := json.Marshal(layers.Record{Format: 1, Config: "50-a", Paths: []layers.Entry{
		{Path: "/etc/app", Type: layers.TypeFile, Mode: 0o644, Size: int64(len(version)), SHA256: digest.FromString(version).Encoded()},
	}})
	summary, errSummary := json.Marshal(layers.Summary{
		Format: 1, Configs: []string{"50-a"}, Stack: layers.Stack{Base: 1}, Policy: layers.Policy{Files: []layers.Rule{rule}},
	})
	written, err := smallbase.Write(t.TempDir(), smallbase.Files(), []tarball.File{
		tarball.Regular("/etc/app", 0o644, []byte(version)),
		tarball.Regular(layers.RecordPath("50-a"), 0o600, record), tarball.Regular(layers.SummaryPath, 0o600, summary),
	})
	testkit.Must(t, errors.Join(errRecord, errSummary, err))
	ref, err := registry.Parse(written)
	testkit.Must(t, err)
	return backend.Request{Ref: ref}
}

// services stands in for systemd. It notes each job with the version that the job would read.
type services struct {
	top    string
	jobs   []string
	states units
}

// units holds the active state of each unit that is not simply running.
type units map[string]string

func (s *services) Units(context.Context) (map[string]systemd.Unit, error) {
	all := map[string]systemd.Unit{"multi-user.target": {Name: "multi-user.target", Active: "active"}}
	for name, active := range s.states {
		if s.version() == "old" {
			active = "active"
		}
		all[name] = systemd.Unit{Name: name, Active: active}
	}
	return all, nil
}

func (*services) Related(context.Context, string, systemd.Relation) ([]string, error) {
	return nil, nil
}
func (*services) LastRun(context.Context, string) (systemd.LastRun, error) {
	return systemd.LastRun{Ago: time.Hour}, nil
}
func (*services) SetWatchdog(context.Context, time.Duration) (time.Duration, error) { return 0, nil }

func (s *services) Service(_ context.Context, name string) (systemd.Service, error) {
	if s.states[name] == "failed" && s.version() != "old" {
		return systemd.Service{Result: "exit-code"}, nil
	}
	return systemd.Service{Result: "success"}, nil
}
func (s *services) Reboot(context.Context) error     { return s.job("reboot", "host") }
func (s *services) SoftReboot(context.Context) error { return s.job("soft-reboot", "host") }

func (s *services) version() string {
	version, _ := os.ReadFile(s.top + "/etc/app")
	return string(version)
}

func (s *services) job(verb, unit string) error {
	s.jobs = append(s.jobs, fmt.Sprintf("%s %s %s", verb, strings.TrimSuffix(unit, ".service"), s.version()))
	if unit == "picky.service" && s.version() != "old" || unit == "dead.service" {
		return errors.New("the job failed")
	}
	return nil
}

func (s *services) Unit(_ context.Context, name string) (systemd.Unit, error) {
	unit := systemd.Unit{Name: name, Load: "loaded", Active: "active"}
	switch name {
	case "typo.service":
		unit.Load, unit.Active = "not-found", "inactive"
	case "idle.service", "shutdown.target":
		unit.Active = "inactive"
	}
	return unit, nil
}

func (s *services) DaemonReload(context.Context) error           { return s.job("reload", "systemd") }
func (s *services) Reload(_ context.Context, unit string) error  { return s.job("reload", unit) }
func (s *services) Restart(_ context.Context, unit string) error { return s.job("restart", unit) }
func (s *services) Stop(_ context.Context, unit string) error    { return s.job("stop", unit) }
func (s *services) ResetFailed(context.Context, string) error    { return nil }

func TestStepsAndTheWayBack(t *testing.T) {
	for name, c := range map[string]struct {
		steps  []string
		states units
		// want is the jobs, and then the host's reason and version.
		want, says string
	}{
		"healthy":          {[]string{"DaemonReload", "Reload idle.service", "Restart a.service"}, nil, "reload systemd new, restart a new:  new", ""},
		"unhealthy":        {[]string{"Reload a.service"}, units{"a.service": "failed"}, "reload a new, reload a old: RolledBack old", "a.service, which this update changed, failed"},
		"a step fails":     {[]string{"Restart picky.service", "Restart a.service"}, nil, "restart picky new, restart picky old: RolledBack old", "runs deployment 1 again"},
		"no such unit":     {[]string{"Restart typo.service"}, nil, ": RolledBack old", "serviceName"},
		"going back fails": {[]string{"Restart dead.service"}, nil, "restart dead new, restart dead old: Interrupted old", "reboot the host"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := running(t, appImage(t, "old"))
			manager := &services{top: h.target, states: c.states}
			h.Root.Top, h.engine.Systemd = t.TempDir(), manager
			h.engine.Check = health.Check{Settle: time.Millisecond, Interval: time.Millisecond}
			testkit.Must(t, errors.Join(os.Mkdir(h.Root.Top+"/proc", 0o755), os.WriteFile(h.Root.Top+"/proc/cmdline", nil, 0o644)))
			_, err := h.applyWith(update.ApplyOptions{Request: appImage(t, "new", c.steps...), Now: true})
			if (err == nil) != (c.says == "") || !strings.Contains(fmt.Sprint(err), c.says) {
				t.Errorf("the error is %v, want %q", err, c.says)
			}
			status, err := h.engine.Status(t.Context())
			testkit.Must(t, err)
			if got := fmt.Sprintf("%s: %s %s", strings.Join(manager.jobs, ", "), status.Reason, manager.version()); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}

			running := manager.version()
			h.boot()
			if booted := manager.version(); booted != running {
				t.Errorf("the host ran the %s version, and boots the %s", running, booted)
			}
		})
	}
}
