package e2e_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// anyHost is a host of any backend, as the contract sees it.
type anyHost struct {
	t    *testing.T
	root rig.Tree
	run  func(args ...string) testkit.Result
	// boot starts the next deployment, which then passes its health check.
	boot func()
	// lockDir is the directory that the applier locks, and runDir the host's /run.
	lockDir, runDir string
}

// onEachBackend runs a part of the contract on a host that has booted version 1 from the pipeline's tag.
func onEachBackend(t *testing.T, test func(*testing.T, *rig.Pipeline, *anyHost, rig.Image)) {
	t.Parallel()
	for _, kind := range []string{"native", "bootc", "bootc " + string(oldest["bootc"]), "rpm-ostree", "rpm-ostree " + string(oldest["rpm-ostree"])} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			pipeline := bootcPipeline(t)
			first := pipeline.Build(appConfig("1"))
			if kind == "native" {
				h := rig.Installed(t, rig.Image{Image: pipeline.To})
				test(t, pipeline, &anyHost{t, h.Root, h.Run, func() { h.Boot() }, h.Sysroot + "/hostlayer", h.Sysroot + "/run"}, first)
				return
			}
			h := newOstreeHost(t, pipeline.To, kind)
			boot := func() {
				h.Reboot()
				h.Run("health").Want(t, 0)
			}
			test(t, pipeline, &anyHost{t, h.Root, h.Run, boot, h.Root.Path("/run/hostlayer"), h.Root.Path("/run")}, first)
		})
	}
}

func (h *anyHost) pull(command string, args ...string) testkit.Result {
	h.t.Helper()
	return h.run(append([]string{command, "--tls-verify=false"}, args...)...)
}

// want checks the state, with its reason after a slash, and the booted, staged and rollback images.
func (h *anyHost) want(state string, roles ...rig.Image) rig.Status {
	h.t.Helper()
	got := rig.Decode[rig.Status](h.t, h.run("status", "--json").Want(h.t, 0).Stdout)
	roles = append(roles, rig.Image{}, rig.Image{})
	if strings.TrimSuffix(got.State+"/"+got.Reason, "/") != state || got.Booted.ID() != roles[0].Digest || got.Staged.ID() != roles[1].Digest || got.Rollback.ID() != roles[2].Digest {
		h.t.Fatalf("%s/%s (%s) with %v, %v and %v; want %s with %v", got.State, got.Reason, got.Message, got.Booted, got.Staged, got.Rollback, state, roles)
	}
	return got
}

// behindTheLock starts a command while the lock is held, and lets it go on once meanwhile has returned.
// The command is stopped while it waits, so that meanwhile can take the lock first.
func (h *anyHost) behindTheLock(meanwhile func(), args ...string) testkit.Result {
	h.t.Helper()
	dir, err := os.Open(h.lockDir)
	testkit.Must(h.t, err)
	testkit.Must(h.t, unix.Flock(int(dir.Fd()), unix.LOCK_EX))
	locked, err := dir.Stat()
	testkit.Must(h.t, err)
	done := make(chan testkit.Result, 1)
	go func() { done <- h.run(args...) }()
	waiter := 0
	for waiter == 0 {
		select {
		case result := <-done:
			h.t.Fatalf("the command did not wait for the lock: %+v", result)
		case <-time.After(10 * time.Millisecond):
		}
		files, _ := filepath.Glob("/proc/[0-9]*/fd/*")
		for _, file := range files {
			pid := strings.Split(file, "/")[2]
			if info, err := os.Stat(file); err == nil && os.SameFile(info, locked) {
				if line, _ := os.ReadFile("/proc/" + pid + "/cmdline"); strings.HasSuffix(string(line), strings.Join(args, "\x00")+"\x00") {
					waiter, _ = strconv.Atoi(pid)
				}
			}
		}
	}
	testkit.Must(h.t, unix.Kill(waiter, unix.SIGSTOP))
	for stat := []byte{}; !bytes.Contains(stat, []byte(") T ")); {
		stat, err = os.ReadFile(fmt.Sprintf("/proc/%d/stat", waiter))
		testkit.Must(h.t, err)
	}
	func() {
		defer func() { _ = unix.Kill(waiter, unix.SIGCONT) }()
		testkit.Must(h.t, errors.Join(unix.Flock(int(dir.Fd()), unix.LOCK_UN), dir.Close()))
		meanwhile()
	}()
	return <-done
}

func TestContractOfStaging(t *testing.T) {
	onEachBackend(t, func(t *testing.T, pipeline *rig.Pipeline, h *anyHost, one rig.Image) {
		h.pull("apply", pipeline.To, "--json").Want(t, 0, `"outcome": "unchanged"`)
		two, three := pipeline.Build(appConfig("2")), pipeline.Build(appConfig("3"))
		h.pull("apply", two.Image, "--dry-run").Want(t, 0, "Would stage")
		h.pull("apply", two.Image, "--min-free", "1P").Want(t, 4, "--min-free")
		h.pull("apply", two.Image, "--expect-digest", three.Digest).Want(t, 2, "--expect-digest asks for")
		h.pull("apply", two.Image, "--no-bootloader").Want(t, 2, "leave out --no-bootloader")
		h.want("Done", one)

		h.pull("apply", two.Image, "--json").Want(t, 0, `"outcome": "staged"`)
		h.pull("apply", two.Image, "--json").Want(t, 0, `"outcome": "unchanged"`)
		h.pull("apply", three.Image).Want(t, 0, "Staged")
		h.want("Working/Staged", one, three)
		h.pull("apply", one.Image, "--json").Want(t, 0, `"outcome": "unstaged"`)
		h.want("Done", one)

		h.root.Write("/etc/app.conf", "edited")
		h.want("Degraded/Drift", one)
		h.pull("apply", two.Image).Want(t, 3, "/etc/app.conf", "--force")
		h.run("verify", "--restore").Want(t, 0, "Restored /etc/app.conf")
		h.root.Write("/etc/app.conf", "edited")
		rig.TreeAt(t, h.runDir).Write("machine-config-daemon-force", "")
		h.pull("apply", two.Image).Want(t, 0, "removed the force file")
		h.pull("apply", three.Image).Want(t, 3)
		h.boot()
		h.want("Done", two, rig.Image{}, one)
		h.root.WantFile("/etc/app.conf", "2")
	})
}

func TestContractOfRollback(t *testing.T) {
	onEachBackend(t, func(t *testing.T, pipeline *rig.Pipeline, h *anyHost, one rig.Image) {
		h.run("rollback").Want(t, 1, "none to roll back to")
		two := pipeline.Build(appConfig("2"))
		h.pull("upgrade").Want(t, 0, "staged: ")
		h.boot()
		h.root.Write("/etc/later", "mine")
		h.run("rollback", "--json").Want(t, 0, `"outcome": "staged"`, "/etc/later")
		h.run("rollback", "--json").Want(t, 0, `"outcome": "unchanged"`)
		h.want("Working/Staged", two, one, one)
		h.run("gc", "--rollback").Want(t, 1, "staged by a rollback")
		h.pull("apply", pipeline.To).Want(t, 0, "Unstaged")
		h.want("Done", two, rig.Image{}, one)

		h.run("rollback").Want(t, 0)
		h.boot()
		h.want("Done", one, rig.Image{}, two)
		h.pull("upgrade", pipeline.To).Want(t, 0, "skipped: the host was rolled back from")
		h.run("gc").Want(t, 0, "nothing to remove")
		h.run("gc", "--rollback").Want(t, 0, "deployments: 1")
		h.want("Done", one)
	})
}

func TestContractOfTheTimerBehindAPerson(t *testing.T) {
	onEachBackend(t, func(t *testing.T, pipeline *rig.Pipeline, h *anyHost, one rig.Image) {
		two := pipeline.Build(appConfig("2"))
		h.pull("upgrade").Want(t, 0, "staged: ")
		h.boot()
		theirs := pipeline.Build(appConfig("theirs"))
		pipeline.Build(appConfig("3"))
		h.behindTheLock(func() { h.pull("apply", theirs.Image).Want(t, 0) }, "upgrade", "--tls-verify=false").Want(t, 0, "skipped", "not the followed tag")
		h.want("Working/Staged", two, theirs, one)
		h.behindTheLock(func() { h.run("rollback").Want(t, 0) }, "upgrade", "--tls-verify=false").Want(t, 0, "skipped: a rollback is staged")
		h.want("Working/Staged", two, one, one)
	})
}

func TestContractOfAnotherTagAtTheSameDigest(t *testing.T) {
	onEachBackend(t, func(t *testing.T, pipeline *rig.Pipeline, h *anyHost, one rig.Image) {
		canary, stable := pipeline.To, strings.Replace(pipeline.To, ":latest", ":stable", 1)
		build := func(to, version string) rig.Image {
			pipeline.To = to
			return pipeline.Build(appConfig(version))
		}
		build(stable, "1")
		if h.pull("apply", stable, "--dry-run").Want(t, 0); h.want("Done", one).Booted.Image != canary {
			t.Error("a dry run changed the name")
		}
		h.pull("apply", stable).Want(t, 0, "nothing to do", stable)
		h.pull("apply", one.Image).Want(t, 0, "nothing to do", stable)
		two := build(canary, "2")
		h.pull("upgrade").Want(t, 0, "current: ", stable)

		h.pull("apply", canary).Want(t, 0, "Staged")
		build(stable, "2")
		h.pull("apply", stable).Want(t, 0, "nothing to do")
		h.boot()
		if name := h.want("Done", two, rig.Image{}, one).Booted.Image; name != stable {
			t.Errorf("the host follows %s", name)
		}
	})
}

func TestRestoreGoesToTheDeploymentThatIsBootedThen(t *testing.T) {
	t.Parallel()
	pipeline := bootcPipeline(t)
	native := rig.Installed(t, pipeline.Build(appConfig("1")))
	h := &anyHost{t: t, run: native.Run, lockDir: native.Sysroot + "/hostlayer"}
	native.Pull("apply", pipeline.Build(appConfig("2"))).Want(t, 0)
	h.behindTheLock(func() {
		native.Boot()
		native.Root.Write("/etc/app.conf", "edited")
	}, "verify", "--restore").Want(t, 0, "Restored /etc/app.conf")
	native.Root.WantFile("/etc/app.conf", "2")
}

func TestUpgradeResolvesItsTagOnce(t *testing.T) {
	t.Parallel()
	var asked atomic.Int32
	server := testkit.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/manifests/latest") {
				asked.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	})
	pipeline := softPipeline(t)
	pipeline.To = server + "/node:latest"
	pipeline.Build(livePolicy, appVersion("1"))
	host := rig.Installed(t, rig.Image{Image: pipeline.To})
	pipeline.Build(livePolicy, appVersion("2"))
	asked.Store(0)
	if host.Run("upgrade", "--tls-verify=false", "--now").Want(t, 0, "switched"); asked.Load() != 1 {
		t.Errorf("the tag was resolved %d times", asked.Load())
	}
}

func TestContractOfSettings(t *testing.T) {
	onEachBackend(t, func(t *testing.T, pipeline *rig.Pipeline, h *anyHost, one rig.Image) {
		const policy = "/etc/containers/policy.json"
		h.root.Write(policy, `{"default": [{"type": "insecureAcceptAnything"},]}`)
		if message := h.want("Degraded/CannotUpdate", one).Message; !strings.Contains(message, policy) {
			t.Errorf("the message is %q", message)
		}
		testkit.Must(t, os.Remove(h.root.Path(policy)))

		pipeline.Build(appConfig("2"))
		h.root.Write("/etc/hostlayer/upgrade.json", `{"kured": true}`)
		h.behindTheLock(func() { h.root.Write("/etc/hostlayer/upgrade.json", `{}`) }, "upgrade", "--tls-verify=false").Want(t, 0, "staged: ")
	})
}

type move struct{ Command, By, From, To, Outcome, Cause string }

// wantHistory checks each move, written as its command and outcome.
func (h *anyHost) wantHistory(want ...string) []move {
	h.t.Helper()
	moves := rig.Decode[struct{ Moves []move }](h.t, h.run("history", "--json").Want(h.t, 0).Stdout).Moves
	var got []string
	for _, m := range moves {
		got = append(got, m.Command+" "+m.Outcome)
	}
	if !slices.Equal(got, want) {
		h.t.Fatalf("the history is %q, want %q", got, want)
	}
	return moves
}

func TestContractOfHistory(t *testing.T) {
	onEachBackend(t, func(t *testing.T, pipeline *rig.Pipeline, h *anyHost, one rig.Image) {
		h.wantHistory()
		h.pull("apply", pipeline.Build(appConfig("never")).Image).Want(t, 0)
		h.pull("apply", pipeline.To).Want(t, 0)
		two := pipeline.Build(appConfig("2"))
		h.pull("upgrade").Want(t, 0, "staged: ")
		h.wantHistory("apply called-off", "upgrade staged")
		h.boot()
		h.run("rollback").Want(t, 0)
		h.pull("apply", pipeline.To).Want(t, 0, "Unstaged")
		h.run("rollback").Want(t, 0)
		h.boot()
		h.run("gc", "--rollback").Want(t, 0)
		moves := h.wantHistory("apply called-off", "upgrade healthy", "rollback called-off", "rollback healthy")
		if last := moves[3]; last.From != two.Digest || last.To != one.Digest || last.By == "" {
			t.Errorf("the last move is %+v", last)
		}
		h.run("history").Want(t, 0, "upgrade by ", two.Digest)

		// Nothing is left of the second image but the memory of the rollback.
		h.pull("upgrade").Want(t, 0, "skipped: the host was rolled back from "+two.Digest)
		three := pipeline.Build(appConfig("3"))
		h.pull("upgrade").Want(t, 0, "staged: "+three.Digest)
		pipeline.Build(appConfig("2"))
		h.pull("upgrade").Want(t, 0, "skipped", "no longer names "+three.Digest)
		h.want("Done", one)
		h.pull("apply", pipeline.To).Want(t, 0, "Staged")
		h.pull("upgrade").Want(t, 0, "staged: "+two.Digest)
	})
}

func TestContractOfAFailingTimer(t *testing.T) {
	onEachBackend(t, func(t *testing.T, pipeline *rig.Pipeline, h *anyHost, one rig.Image) {
		h.run("status", "--json").Want(t, 0, `"lastUpgrade": null`, `"downloaded": null`, `"pinned": false`)
		metrics := func() string {
			t.Helper()
			name := "/etc/h.prom"
			h.run("status", "--metrics", map[bool]string{true: name, false: h.root.Path(name)}[strings.HasPrefix(h.runDir, h.root.Dir)]).Want(t, 0)
			return h.root.Read(name)
		}
		h.pull("upgrade", pipeline.To+"-deleted").Want(t, 2)
		h.run("status").Want(t, 0, "Upgrade:  failed at", "there is no image")
		if text := metrics(); !strings.Contains(text, `{outcome="failed"}`) || strings.Contains(text, "failing_since_timestamp_seconds 0\n") {
			t.Errorf("the metrics are\n%s", text)
		}
		h.pull("upgrade", "--dry-run").Want(t, 0)
		h.run("status", "--json").Want(t, 0, `"outcome": "failed"`)
		h.pull("upgrade").Want(t, 0)
		if text := metrics(); !strings.Contains(text, `{outcome="current"}`) || !strings.Contains(text, "failing_since_timestamp_seconds 0\n") {
			t.Errorf("the metrics are\n%s", text)
		}
		h.want("Done", one)
	})
}

func TestContractOfLocalChanges(t *testing.T) {
	onEachBackend(t, func(t *testing.T, _ *rig.Pipeline, h *anyHost, _ rig.Image) {
		h.root.Write("/etc/mine\x1b", "")
		h.root.Write("/etc/passwd", h.root.Read("/etc/passwd")+"ann:x:1500:10::/:/bin/sh\n")
		testkit.Must(t, os.Remove(h.root.Path("/etc/motd")))
		if out := h.run("verify", "--local").Want(t, 0, "added   /etc/mine", "changed /etc/passwd", "removed /etc/motd").Stdout; strings.Contains(out, "\x1b") {
			t.Errorf("the output is %q", out)
		}
		h.root.Write("/etc/app.conf", "edited")
		if out := h.run("verify", "--local", "--json").Want(t, 3, `"change": "removed"`).Stdout; strings.Count(out, `"path": "/etc/app.conf"`) != 1 {
			t.Errorf("drift is listed as a local change too:\n%s", out)
		}
	})
}

func TestContractOfPins(t *testing.T) {
	onEachBackend(t, func(t *testing.T, pipeline *rig.Pipeline, h *anyHost, one rig.Image) {
		pinned := rig.Decode[struct{ Number json.Number }](t, h.run("pin", "--json").Want(t, 0, one.Digest).Stdout).Number.String()
		h.run("pin", "77").Want(t, 2, "there is no deployment 77")
		two := pipeline.Build(appConfig("2"))
		staged := rig.Decode[struct{ Number json.Number }](t, h.pull("apply", two.Image, "--json").Want(t, 0).Stdout).Number.String()
		h.run("pin", staged).Want(t, 1, "has not passed")
		h.boot()
		h.run("status").Want(t, 0, "Pinned:")
		h.run("gc", "--rollback").Want(t, 1, "unpin "+pinned)
		h.run("rollback", "--to", staged).Want(t, 2, "is the booted one")
		h.run("unpin", pinned).Want(t, 0, "Unpinned")
		h.run("gc", "--rollback").Want(t, 0, "deployments: 1")
	})
}
