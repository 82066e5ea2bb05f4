//go:build faults

// Package faults_test stops the applier after a chosen one of its file-changing
// system calls, by a kill or a power cut. The host must then equal one on which
// the command never ran, or ran to its end.
//
// For a power cut it copies the two loop devices without a sync, with each journal committed
// or not, and with ext4's help for programs that forget to sync turned off. Every entry must
// then have its kernel and init, and repeating the command must give the disk of an
// undisturbed run, in which a deep check finds nothing. The full target also runs 100
// updates, and registries that stall or stay broken. SEED picks the system calls.
//
// It needs root, loop devices, ptrace, mkfs.ext4 and mkfs.vfat. There are stand-ins: ext4
// for the boot partition where the kernel cannot mount FAT (a run's last line says which),
// `mount` for a boot, and a small base.
package faults_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
)

var (
	seed     = flag.Uint64("seed", 1, "chooses the points")
	kills    = flag.Int("kills", 3, "kills for each command, or one at each of its points")
	cuts     = flag.Int("cuts", 3, "power cuts for each command, besides those after its end")
	minKills = flag.Int64("min-kills", 1, "fail unless as many commands were killed")
	minAll   = flag.Int64("min-faults", 1, "fail unless there were as many kills and cuts together")
	minCuts  = flag.Int64("min-cuts", 1, "fail unless as many commands lost power")
)

func TestMain(m *testing.M) {
	// The suite starts the applier thousands of times, and a further thread or a
	// collection in so short a life only costs.
	_, _ = os.Setenv("GOMAXPROCS", "1"), os.Setenv("GOGC", "off")
	m.Run()
}

// fault is where and how a command ends.
type fault struct {
	// after counts calls. 0 stands for the command's own end.
	after int
	cut   bool
	// commit says, for the root and the boot partition, if the journal is committed before a crash.
	commit [2]bool
}

func (f fault) String() string {
	if !f.cut {
		return fmt.Sprint("kill ", f.after)
	}
	return fmt.Sprintf("cut %d root %t boot %t", f.after, f.commit[0], f.commit[1])
}

// spread picks one point from each of count equal stretches.
func spread(random *rand.Rand, points []int, count int) (picked []int) {
	count = min(count, len(points))
	for i := range count {
		stretch := points[i*len(points)/count : (i+1)*len(points)/count]
		picked = append(picked, stretch[random.IntN(len(stretch))])
	}
	return picked
}

func chooseFaults(random *rand.Rand, calls []string) (faults []fault) {
	// What a crash leaves changes most where a name is switched, and around a sync.
	var all, turning []int
	for i, call := range calls {
		all = append(all, i+1)
		if call == "rename" || call == "sync" || i+1 < len(calls) && calls[i+1] == "sync" {
			turning = append(turning, i+1)
		}
	}
	for _, point := range spread(random, all, *kills) {
		faults = append(faults, fault{after: point})
	}
	points := slices.Concat(spread(random, turning, *cuts-*cuts/3), spread(random, all, *cuts/3))
	slices.Sort(points)
	for _, point := range slices.Compact(points) {
		commits := [][2]bool{{true, true}, {true, true}, {true, false}, {false, true}, {false, false}}
		faults = append(faults, fault{point, true, commits[random.IntN(len(commits))]})
	}
	return append(faults, fault{cut: true}, fault{cut: true, commit: [2]bool{true, true}})
}

// outcome is a host after its command and a boot.
type outcome struct{ root, stored view }

// trial is a scenario with what undisturbed runs of it give.
type trial struct {
	scenario
	calls []string
	// oldRoot is what a boot shows without the command.
	oldRoot view
	// direct follows the command, and late a boot and then the command.
	direct, late outcome
}

// run traces the command, and kills it after call number limit, unless that is 0.
func (s scenario) run(m *machine, limit int) (calls []string, killed bool) {
	m.t.Helper()
	args := s.args
	if args == nil {
		args = []string{"mount", m.Root.Dir}
	}
	if s.needsBoot() {
		m.Boot()
	}
	return trace(m.t, limit, append([]string{"--sysroot", m.Sysroot}, args...)...)
}

// finish runs the command to its end, and boots.
func (s scenario) finish(m *machine) outcome {
	m.t.Helper()
	if s.needsBoot() {
		m.Boot()
	}
	if s.args != nil {
		m.Run(s.args...).Want(m.t, 0)
		m.checkEntries()
	}
	done := outcome{m.boot(), m.stored()}
	// Nothing that a fault has left may look like damage.
	m.Run("verify", "--deep").Want(m.t, 0)
	return done
}

func (o outcome) want(t *testing.T, want outcome) {
	t.Helper()
	o.root.Want(t, "the root after the repeated command", want.root)
	o.stored.Want(t, "the disk after the repeated command", want.stored)
}

func rehearse(t *testing.T, s scenario) *trial {
	tr := &trial{scenario: s}
	m := powerOn(t, s.start)
	tr.calls, _ = s.run(m, 0)
	tr.direct.root = m.boot()
	s.next.check(t, m.Root, s.old.name != "" || s.repairs())
	tr.direct.stored = m.stored()
	if s.old.name == "" {
		return tr
	}
	m = powerOn(t, s.start)
	if s.args == nil {
		tr.oldRoot = m.fallBack()
	} else {
		tr.oldRoot = m.boot()
	}
	if s.restores() {
		return tr
	}
	s.old.check(t, m.Root, true)
	tr.late = s.finish(m)
	return tr
}

// fallBack boots with the newest entry out of the loader's sight.
func (m *machine) fallBack() view {
	const dir = "boot/loader/entries/"
	names := m.Disk().Names(dir)
	newest := m.Disk().Path(dir + names[len(names)-1])
	testkit.Must(m.t, os.Rename(newest, newest+".away"))
	defer func() { testkit.Must(m.t, os.Rename(newest+".away", newest)) }()
	return m.boot()
}

// displaced matches what a first activation has set aside, added or given out, which a fallback does not undo.
var displaced = regexp.MustCompile(`^/var/lib/(three|base-2|hostlayer/(saved|ids\.json|base-paths\.json$))`)

// survive checks that the disks which a fault has left boot the old or the new deployment.
func (tr *trial) survive(t *testing.T, left disks, finished bool) {
	if tr.repairs() && !finished {
		return
	}
	m := powerOn(t, left)
	if m.checkEntries() == 0 && tr.old.name == "" && !finished {
		return
	}
	if tr.args == nil {
		// The boot that was cut off may have been the last try.
		root := m.fallBack()
		root.Without(displaced).Want(t, "the fallback", tr.oldRoot.Without(displaced))
		if root["/var/lib/base-2"] != "" {
			m.Root.WantFile("/var/lib/base-2/a", "base")
			m.Root.WantFile("/var/lib/base-2/deep/b", "base")
		}
		m.boot().Want(t, "the root after a fallback", tr.late.root)
		return
	}
	root := m.boot()
	if tr.restores() && !finished {
		tr.wantPartlyRestored(t, root)
		return
	}
	// A new deployment of the same image differs from the old one in its ledger alone.
	isNew := maps.Equal(root, tr.direct.root) && !maps.Equal(root, tr.oldRoot)
	if finished || isNew || tr.oldRoot == nil || root["/etc/app.conf"] != tr.oldRoot["/etc/app.conf"] {
		root.Want(t, "the new deployment", tr.direct.root)
		return
	}
	root.Want(t, "the old deployment", tr.oldRoot)
	tr.finish(m).want(t, tr.late)
}

func TestKillsAndPowerCuts(t *testing.T) {
	testkit.NeedRoot(t)
	var killed, cut atomic.Int64
	t.Cleanup(func() {
		fmt.Printf("seed %d: %d kills and %d power cuts, with the boot partition on %s\n", *seed, killed.Load(), cut.Load(), bootFilesystem(t))
		if killed.Load() < *minKills || cut.Load() < *minCuts || killed.Load()+cut.Load() < *minAll {
			t.Errorf("want at least %d kills and %d power cuts, and %d in all", *minKills, *minCuts, *minAll)
		}
	})
	for i, s := range scenarios(t) {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			tr := rehearse(t, s)
			faults := chooseFaults(rand.New(rand.NewPCG(*seed, uint64(i))), tr.calls)
			fmt.Printf("%s: %d faults among %d calls\n", s.name, len(faults), len(tr.calls))
			for _, f := range faults {
				t.Run(f.String(), func(t *testing.T) {
					t.Parallel()
					m := powerOn(t, s.start)
					calls, stopped := s.run(m, f.after)
					t.Logf("the last calls: %s", strings.Join(calls[max(0, len(calls)-6):], " "))
					var left disks
					if f.cut {
						left = m.cutPower(f.commit)
						m = powerOn(t, left)
						cut.Add(1)
					} else if left = m.powerOff(); stopped {
						killed.Add(1)
					}
					// After a kill the machine runs on, with any mounts that were left.
					tr.finish(m).want(t, tr.direct)
					tr.survive(t, left, !stopped)
				})
			}
		})
	}
}
