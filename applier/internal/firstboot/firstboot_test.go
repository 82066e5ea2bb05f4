package firstboot_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/firstboot"
	"github.com/hostlayer/hostlayer/applier/internal/safefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// host stands in for a live one, which test/e2e cannot have.
type host struct {
	at               firstboot.Position
	outages, reboots int
	// cut ends a run just after the staging.
	cut error
	// overtakenBy is an image that a person stages just before the first boot can.
	overtakenBy string
}

func (h *host) Position(context.Context) (firstboot.Position, error) { return h.at, nil }

func (h *host) Resolve(context.Context, registry.Ref) (string, error) {
	if h.outages > 0 {
		h.outages--
		return "", &registry.TryLaterError{Err: errors.New("no route")}
	}
	return "target", nil
}

func (h *host) Stage(_ context.Context, _ firstboot.Position, _ registry.Ref, digest string) error {
	if h.overtakenBy != "" {
		h.at.Staged, h.overtakenBy = h.overtakenBy, ""
		return firstboot.ErrMoved
	}
	h.at.Staged = digest
	return h.cut
}

func newJob(t *testing.T) (*host, firstboot.Job) {
	h, top := &host{at: firstboot.Position{Booted: "generic", Proven: true}}, t.TempDir()
	return h, firstboot.Job{
		Host: h, Pause: time.Microsecond,
		Reboot: func(context.Context) error { h.reboots++; return nil },
		Places: firstboot.Places{
			Files: safefs.Dir(top), Etc: safefs.Dir(t.TempDir()), Boot: top + "/boot", Run: top + "/run", Var: top + "/var",
			KernelArguments: []string{"hostlayer.image=registry.invalid/node"},
		},
	}
}

func want(t *testing.T, job firstboot.Job, outcome firstboot.Outcome) {
	t.Helper()
	result, err := job.Run(t.Context())
	if testkit.Must(t, err); result.Outcome != outcome {
		t.Fatalf("%s, want %s", result.Outcome, outcome)
	}
}

func wantError(t *testing.T, job firstboot.Job, phrase string) {
	t.Helper()
	if _, err := job.Run(t.Context()); err == nil || !strings.Contains(err.Error(), phrase) {
		t.Fatalf("the error is %v, want %q", err, phrase)
	}
}

func TestItWaitsRebootsAndEndsOnlyOnceTheTargetIsProven(t *testing.T) {
	h, job := newJob(t)
	h.outages = 5
	want(t, job, firstboot.Staged)
	h.at = firstboot.Position{Booted: "target"}
	want(t, job, firstboot.Pending)
	h.at.Proven = true
	want(t, job, firstboot.Done)
	if h.reboots != 1 {
		t.Errorf("%d reboots", h.reboots)
	}
}

func TestACutAfterStagingLosesNothing(t *testing.T) {
	h, job := newJob(t)
	h.cut = errors.New("power cut")
	wantError(t, job, "power cut")
	h.at = firstboot.Position{Booted: "target", Proven: true}
	want(t, job, firstboot.Done)
}

func TestALoaderThatNeverStartsTheTargetCausesNoLoop(t *testing.T) {
	h, job := newJob(t)
	for range 3 {
		want(t, job, firstboot.Staged)
	}
	if wantError(t, job, "3 reboots did not start it"); h.reboots != 3 {
		t.Errorf("%d reboots", h.reboots)
	}
}

func TestTheHostnameTakesEffectAtOnce(t *testing.T) {
	_, job := newJob(t)
	var name string
	job.SeedOnly, job.Places.Credentials = true, []string{t.TempDir()}
	job.SetHostname = func(given []byte) error { name = string(given); return nil }
	testkit.Must(t, os.WriteFile(filepath.Join(job.Places.Credentials[0], "hostlayer.hostname"), []byte("node-7\n"), 0o600))
	if want(t, job, firstboot.Seeded); name != "node-7" {
		t.Errorf("the hostname is %q", name)
	}
}

func TestANewerRecordIsRefused(t *testing.T) {
	_, job := newJob(t)
	want(t, job, firstboot.Staged)
	testkit.Must(t, os.WriteFile(job.Places.Var+"/lib/hostlayer/firstboot.json", []byte(`{"format": 99}`), 0o600))
	wantError(t, job, "newer hostlayer-applier")
}

func TestWhatAPersonStagesMeanwhileStays(t *testing.T) {
	h, job := newJob(t)
	h.overtakenBy = "theirs"
	if want(t, job, firstboot.Pending); h.at.Staged != "theirs" || h.reboots != 0 {
		t.Errorf("%q is staged, after %d reboots", h.at.Staged, h.reboots)
	}
}
