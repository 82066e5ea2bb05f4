package health_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/native"
	"github.com/hostlayer/hostlayer/applier/internal/native/activate"
	"github.com/hostlayer/hostlayer/applier/internal/native/bootloader"
	"github.com/hostlayer/hostlayer/applier/internal/native/store"
	"github.com/hostlayer/hostlayer/applier/internal/native/sysroot"
	"github.com/hostlayer/hostlayer/applier/internal/systemd"
	"github.com/hostlayer/hostlayer/internal/hostfiles"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestMain(m *testing.M) {
	if !store.Init() {
		m.Run()
	}
}

// machine is a real host on a tmpfs, with stand-ins for its loader and its systemd.
type machine struct {
	*native.Host
	t           *testing.T
	top, target string
	arguments   string
	events      []systemd.Event
	reboots     int
}

func image(t *testing.T, unit string) backend.Request {
	t.Helper()
	written, err := smallbase.Write(t.TempDir(), smallbase.Files(), []tarball.File{tarball.Regular("/usr/lib/systemd/system/app.service", 0o644, []byte(unit))})
	testkit.Must(t, err)
	ref, err := registry.Parse(written)
	testkit.Must(t, err)
	return backend.Request{Ref: ref}
}

func installed(t *testing.T) *machine {
	t.Helper()
	m := &machine{t: t, top: t.TempDir(), Host: &native.Host{
		Root: sysroot.Offline(testkit.Mount(t, "tmpfs", "")),
		Programs: func() (hostfiles.Programs, error) {
			return hostfiles.Programs{Applier: []byte("a"), Init: []byte("i")}, nil
		},
	}}
	m.target = testkit.Scratch(t)
	testkit.Must(t, os.Mkdir(m.top+"/proc", 0o755))
	_, err := m.Install(t.Context(), native.InstallOptions{Request: image(t, "first")})
	testkit.Must(t, err)
	return m
}

// onTrial returns a host that was healthy, and has an update staged.
func onTrial(t *testing.T) (*machine, backend.Request) {
	t.Helper()
	m, update := installed(t), image(t, "second")
	wantCause(t, m.boot(nil), "")
	_, err := m.Apply(t.Context(), backend.ApplyOptions{Request: update})
	testkit.Must(t, err)
	return m, update
}

func (m *machine) entries() []bootloader.Entry {
	entries, err := bootloader.Partition{Dir: m.Root.Boot}.Entries()
	testkit.Must(m.t, err)
	return entries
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
	testkit.Must(m.t, os.WriteFile(m.top+"/proc/cmdline", fmt.Appendf(nil, "%s init=%s\n", m.arguments, sysroot.InitArgument(d.Number)), 0o644))
}

func (m *machine) check(state units) error {
	_, err := health.Boot{
		Host: m.Host, Top: m.top,
		Check:  health.Check{Systemd: manager(func() units { return state }), Settle: time.Millisecond, Interval: time.Millisecond},
		Record: func(event systemd.Event) { m.events = append(m.events, event) },
		Reboot: func(context.Context) error { m.reboots++; return nil },
	}.Run(m.t.Context())
	return err
}

func (m *machine) want(booted, reboots int, reason backend.Reason) *backend.Status {
	m.t.Helper()
	status, err := m.Status()
	if testkit.Must(m.t, err); status.Booted.Number != booted || m.reboots != reboots || status.Reason != reason {
		m.t.Fatalf("deployment %d after %d reboots, reason %q; want %d, %d, %q", status.Booted.Number, m.reboots, status.Reason, booted, reboots, reason)
	}
	return status
}

var (
	appFailed = units{"app.service": is("failed")}
	hung      = units{"multi-user.target": is("inactive")}
)

func TestAHealthyUpdateIsKeptForGood(t *testing.T) {
	m, _ := onTrial(t)
	wantCause(t, m.boot(nil), "")
	if entry := m.entries()[0]; entry.Counted || !m.Root.Healthy(2) {
		t.Fatalf("the update is not blessed: %+v", entry)
	}
	wantCause(t, m.boot(appFailed), "the host stays up")
	m.want(2, 0, backend.ReasonUnhealthy)
	wantCause(t, m.check(nil), "")
	m.want(2, 0, "")
}

func TestAFailedUpdateIsRolledBackAndRefused(t *testing.T) {
	m, update := onTrial(t)
	wantCause(t, m.boot(appFailed), "app.service")
	wantCause(t, m.boot(nil), "")
	failed := m.want(1, 1, backend.ReasonRolledBack).Failed
	if last := m.events[len(m.events)-1]; last.Kind != systemd.RolledBack || last.Digest != failed.Digest || !strings.Contains(failed.Cause, "app.service") {
		t.Errorf("the status has %+v, and the journal %+v", failed, last)
	}
	_, err := m.Apply(t.Context(), backend.ApplyOptions{Request: update})
	wantCause(t, err, "--force")
	_, err = m.Apply(t.Context(), backend.ApplyOptions{Request: update, Force: true})
	wantCause(t, err, "")
	wantCause(t, m.boot(nil), "")
	m.want(3, 1, "")
}

func TestAHungBootFallsBackAtTheGivenDeadline(t *testing.T) {
	m, _ := onTrial(t)
	m.arguments = "hostlayer.health-deadline=1"
	wantCause(t, m.boot(hung), "not healthy within 1s")
	wantCause(t, m.boot(nil), "")
	m.want(1, 1, backend.ReasonRolledBack)
}

func TestAHostWithNoFallbackStaysUp(t *testing.T) {
	m := installed(t)
	m.arguments = "hostlayer.health-deadline=1"
	wantCause(t, m.boot(hung), "the host stays up")
	m.want(1, 0, backend.ReasonUnhealthy)

	// This boot is counted, but the other deployment was never healthy.
	_, err := m.Apply(t.Context(), backend.ApplyOptions{Request: image(t, "second")})
	testkit.Must(t, err)
	wantCause(t, m.boot(hung), "the host stays up")
	m.want(2, 0, backend.ReasonUnhealthy)
}

func TestALoaderThatIgnoresTheMarkCausesNoLoop(t *testing.T) {
	m, _ := onTrial(t)
	wantCause(t, m.boot(appFailed), "app.service")
	m.start(m.entries()[1])
	wantCause(t, m.check(appFailed), "the host stays up")
	m.want(2, 1, backend.ReasonUnhealthy)
}

func TestWithoutTheBootPartitionTheLoadersCountDecides(t *testing.T) {
	t.Run("a failed unit", func(t *testing.T) { spendTries(t, appFailed, "app.service") })
	t.Run("no other fault", func(t *testing.T) { spendTries(t, nil, "has no boot entry") })
}

func spendTries(t *testing.T, state units, cause string) {
	m, _ := onTrial(t)
	m.start(m.entries()[0])
	m.Root.Boot = t.TempDir()
	variables := filepath.Join(m.top, "sys/firmware/efi/efivars")
	testkit.Must(t, os.MkdirAll(variables, 0o755))
	for _, try := range []string{"2-1", "1-2", "0-3", "0-4"} {
		name := "\x06\x00\x00\x00" + strings.Join(strings.Split(`\loader\entries\hostlayer-2-2+`+try+".conf\x00", ""), "\x00")
		testkit.Must(t, os.WriteFile(variables+"/LoaderBootCountPath-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f", []byte(name), 0o644))
		wantCause(t, m.check(state), cause)
	}
	if m.reboots != bootloader.Tries {
		t.Errorf("%d reboots, want %d", m.reboots, bootloader.Tries)
	}
}
