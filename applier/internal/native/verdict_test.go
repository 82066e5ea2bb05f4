package native_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/update"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// machine is a host with stand-ins for its loader and its systemd.
type machine struct {
	*host
	arguments string
	// events holds the fields of each journal entry.
	events  []map[string]string
	reboots int
}

func unitImage(t *testing.T, unit string) backend.Request {
	t.Helper()
	return image(t, "node", text("/usr/lib/systemd/system/app.service", unit))
}

func installed(t *testing.T) *machine {
	t.Helper()
	m := &machine{host: newHost(t, "")}
	m.Root.Top = t.TempDir()
	m.engine.Check = health.Check{Settle: time.Millisecond, Interval: time.Millisecond}
	m.engine.Journal = func(_ string, _ journal.Priority, fields map[string]string) error {
		m.events = append(m.events, fields)
		return nil
	}
	testkit.Must(t, os.Mkdir(m.Root.Top+"/proc", 0o755))
	testkit.Must(t, m.install(unitImage(t, "first")))
	return m
}

func wantCause(t *testing.T, err error, cause string) {
	t.Helper()
	if (err == nil) != (cause == "") || err != nil && !strings.Contains(err.Error(), cause) {
		t.Fatalf("the verdict is %v, want %q", err, cause)
	}
}

// onTrial returns a host that was healthy, and has an update staged.
func onTrial(t *testing.T) (*machine, backend.Request) {
	t.Helper()
	m, next := installed(t), unitImage(t, "second")
	wantCause(t, m.boot(nil), "")
	_, err := m.applyWith(update.ApplyOptions{Request: next})
	testkit.Must(t, err)
	return m, next
}

func (m *machine) boot(state units) error {
	m.start(m.entries()[0])
	return m.check(state)
}

// start counts a try as systemd-boot does, and does init's work.
func (m *machine) start(entry bootloader.Entry) {
	if entry.Counted {
		dir, next := filepath.Join(m.Root.Boot, "loader/entries"), entry
		next.Left, next.Done = max(0, entry.Left-1), entry.Done+1
		testkit.Must(m.t, os.Rename(filepath.Join(dir, entry.FileName()), filepath.Join(dir, next.FileName())))
	}
	d, err := m.Root.Deployment(entry.Deployment)
	testkit.Must(m.t, err)
	testkit.Unmount(m.t, m.target)
	testkit.Must(m.t, activate.Activate(m.Root, d, m.target, nil))
	testkit.Must(m.t, os.WriteFile(m.Root.Top+"/proc/cmdline", fmt.Appendf(nil, "%s init=%s\n", m.arguments, sysroot.InitArgument(d.Number)), 0o644))
}

func (m *machine) check(state units) error {
	m.engine.Systemd = &services{states: state}
	_, err := m.engine.CheckHealth(m.t.Context(), func(context.Context) error { m.reboots++; return nil })
	return err
}

func (m *machine) wantBooted(booted, reboots int, reason backend.Reason) *backend.Status {
	m.t.Helper()
	status, err := m.engine.Status(m.t.Context())
	if testkit.Must(m.t, err); status.Booted.Number != booted || m.reboots != reboots || status.Reason != reason {
		m.t.Fatalf("deployment %d after %d reboots, reason %q; want %d, %d, %q", status.Booted.Number, m.reboots, status.Reason, booted, reboots, reason)
	}
	return status
}

var (
	appFailed = units{"app.service": "failed"}
	hung      = units{"multi-user.target": "inactive"}
)

func TestAHealthyUpdateIsKeptForGood(t *testing.T) {
	m, _ := onTrial(t)
	wantCause(t, m.boot(nil), "")
	if entry := m.entries()[0]; entry.Counted || m.count("hostlayer/deployments/2/healthy") == 0 {
		t.Fatalf("the update is not blessed: %+v", entry)
	}
	wantCause(t, m.boot(appFailed), "the host stays up")
	m.wantBooted(2, 0, backend.ReasonUnhealthy)
	wantCause(t, m.check(nil), "")
	m.wantBooted(2, 0, "")
}

func TestAFailedUpdateIsRolledBackAndRefused(t *testing.T) {
	m, next := onTrial(t)
	wantCause(t, m.boot(appFailed), "app.service")
	wantCause(t, m.boot(nil), "")
	failed := m.wantBooted(1, 1, backend.ReasonRolledBack).Failed
	if last := m.events[len(m.events)-1]; last["HOSTLAYER_EVENT"] != "rolled-back" || last["HOSTLAYER_DIGEST"] != failed.Digest || !strings.Contains(failed.Cause, "app.service") {
		t.Errorf("the status has %+v, and the journal %+v", failed, last)
	}
	_, err := m.applyWith(update.ApplyOptions{Request: next})
	wantCause(t, err, "failed on this host before")
	_, err = m.applyWith(update.ApplyOptions{Request: next, Force: true})
	wantCause(t, err, "")
	wantCause(t, m.boot(nil), "")
	m.wantBooted(3, 1, "")
}

func TestAHungBootFallsBackAtTheGivenDeadline(t *testing.T) {
	m, _ := onTrial(t)
	m.arguments = "hostlayer.health-deadline=1"
	wantCause(t, m.boot(hung), "not healthy within 1s")
	wantCause(t, m.boot(nil), "")
	m.wantBooted(1, 1, backend.ReasonRolledBack)
}

func TestAHostWithNoFallbackStaysUp(t *testing.T) {
	m := installed(t)
	m.arguments = "hostlayer.health-deadline=1"
	wantCause(t, m.boot(hung), "the host stays up")
	m.wantBooted(1, 0, backend.ReasonUnhealthy)

	// This boot is counted, but the other deployment was never healthy.
	_, err := m.applyWith(update.ApplyOptions{Request: unitImage(t, "second")})
	testkit.Must(t, err)
	wantCause(t, m.boot(hung), "the host stays up")
	m.wantBooted(2, 0, backend.ReasonUnhealthy)
}

func TestALoaderThatIgnoresTheMarkCausesNoLoop(t *testing.T) {
	m, _ := onTrial(t)
	wantCause(t, m.boot(appFailed), "app.service")
	m.start(m.entries()[1])
	wantCause(t, m.check(appFailed), "the host stays up")
	m.wantBooted(2, 1, backend.ReasonUnhealthy)
}

func TestWithoutTheBootPartitionTheLoadersCountDecides(t *testing.T) {
	t.Run("a failed unit", func(t *testing.T) { spendTries(t, appFailed, "app.service") })
	t.Run("no other fault", func(t *testing.T) { spendTries(t, nil, "has no boot entry") })
}

func spendTries(t *testing.T, state units, cause string) {
	m, _ := onTrial(t)
	m.start(m.entries()[0])
	m.Root.Boot = t.TempDir()
	for _, try := range []string{"2-1", "1-2", "0-3", "0-4"} {
		m.countTry(try)
		wantCause(t, m.check(state), cause)
	}
	if m.reboots != bootloader.Tries {
		t.Errorf("%d reboots, want %d", m.reboots, bootloader.Tries)
	}
}

func TestUnreadableSettingsDoNotStopTheFallback(t *testing.T) {
	m, _ := onTrial(t)
	m.start(m.entries()[0])
	m.countTry("2-1")
	testkit.Must(t, os.WriteFile(m.Root.Path("host.json"), nil, 0o600))
	if wantCause(t, m.check(appFailed), "app.service"); m.reboots != 1 {
		t.Errorf("%d reboots", m.reboots)
	}
}

func TestAUnitThatRanBeforeMustNotFail(t *testing.T) {
	m := installed(t)
	wantCause(t, m.boot(units{"ssh.service": "active", "late.service": "active"}), "")
	m.apply(unitImage(t, "second"), backend.Staged)
	m.engine.Systemd = &services{states: units{"late.service": "failed"}}
	testkit.Must(t, m.engine.CloseBaseline(t.Context()))
	m.start(m.entries()[0])
	m.wantBooted(2, 0, backend.ReasonChecking)

	// A shutdown in the trial must not pass the update's failures for old ones.
	broken := units{"ssh.service": "failed", "late.service": "failed"}
	m.engine.Systemd = &services{states: broken}
	testkit.Must(t, m.engine.CloseBaseline(t.Context()))
	wantCause(t, m.check(broken), "ssh.service, which ran before")
	wantCause(t, m.boot(nil), "")
	m.wantBooted(1, 1, backend.ReasonRolledBack)
}

func TestALostRegistryBansAnImageUnlessItIsDownForAll(t *testing.T) {
	for _, outage := range []bool{false, true} {
		t.Run(fmt.Sprint("outage=", outage), func(t *testing.T) {
			t.Parallel()
			var down atomic.Bool
			server := testkit.Registry(t, func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if down.Load() {
						panic(http.ErrAbortHandler)
					}
					next.ServeHTTP(w, r)
				})
			})
			m, next := installed(t), push(t, server, draft(t, "next"))
			m.arguments, m.engine.Check.Interval = "hostlayer.health-deadline=2", 50*time.Millisecond
			m.engine.Check.Deadline = map[bool]time.Duration{false: time.Minute, true: time.Second}[outage]
			wantCause(t, m.boot(nil), "")
			fallBack := func() {
				t.Helper()
				m.apply(next, backend.Staged)
				down.Store(true)
				wantCause(t, m.boot(nil), "the registry does not answer")
				down.Store(outage)
				wantCause(t, m.boot(nil), "")
				down.Store(false)
			}
			if fallBack(); outage {
				wantCause(t, errors.New(m.wantBooted(1, 1, backend.ReasonRolledBack).Message), "one more try")
				fallBack()
			}
			wantCause(t, m.try(next, false), "failed on this host before")
		})
	}
}

func TestATrialNeedsTheKeyThatItsPolicyNames(t *testing.T) {
	m := installed(t)
	wantCause(t, m.boot(nil), "")
	policy := `{"default": [{"type": "sigstoreSigned", "keyPath": "/etc/pki/absent.pub"}]}`
	m.arguments = "hostlayer.health-deadline=1"
	m.apply(push(t, testkit.Registry(t), draft(t, "next", text("/etc/containers/policy.json", policy))), backend.Staged)
	wantCause(t, m.boot(nil), "/etc/pki/absent.pub, which is missing")
	wantCause(t, m.boot(nil), "")
	m.wantBooted(1, 1, backend.ReasonRolledBack)
}

// countTry sets the EFI variable in which the loader names the entry that it has counted.
func (m *machine) countTry(counters string) {
	variables := filepath.Join(m.Root.Top, "sys/firmware/efi/efivars")
	name := "\x06\x00\x00\x00" + strings.Join(strings.Split(`\loader\entries\hostlayer-2-2+`+counters+".conf\x00", ""), "\x00")
	testkit.Must(m.t, os.MkdirAll(variables, 0o755))
	testkit.Must(m.t, os.WriteFile(variables+"/LoaderBootCountPath-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f", []byte(name), 0o644))
}
