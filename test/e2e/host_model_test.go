package e2e_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

var modelSeeds = flag.Uint64("model-seeds", 2, "how many sequences TestHostFollowsTheModel runs")

// modelImage manages /etc/managed and /var/lib/managed, which hold its name.
type modelImage struct {
	rig.Image
	name string
}

type modelDeployment struct {
	image *modelImage
	// etc holds the files that the test watches. It is nil before the first boot.
	etc map[string]string
}

func (d *modelDeployment) id() string {
	if d == nil {
		return ""
	}
	return d.image.Digest
}

// model is a host in the terms of the manual. Each method takes one step, and
// returns the exit code of its command.
type model struct {
	booted, staged, rollback *modelDeployment
	state                    string
	forceFile                bool
	failed                   map[*modelImage]bool
}

func (m *model) drifted() bool {
	return m.booted.etc["/etc/managed"] != m.booted.image.name || m.state != m.booted.image.name
}

func (m *model) apply(image *modelImage, force bool) int {
	force, m.forceFile = force || m.forceFile, false
	switch {
	case m.drifted() && !force:
		return 3
	case m.staged != nil && m.staged.image == image && (!force || m.staged != m.rollback):
	case m.booted.image == image && !force:
		m.staged = nil
	case m.failed[image] && !force:
		return 1
	default:
		m.staged = &modelDeployment{image: image}
	}
	return 0
}

func (m *model) boot() {
	next := m.staged
	if next == nil {
		return
	}
	if next.etc == nil {
		next.etc = maps.Clone(m.booted.etc)
		next.etc["/etc/managed"] = next.image.name
		delete(m.failed, next.image)
	}
	m.booted, m.staged, m.rollback, m.state = next, nil, m.booted, next.image.name
}

func (m *model) rollBack() int {
	if m.rollback == nil {
		return 1
	}
	m.staged = m.rollback
	return 0
}

func (m *model) dropRollback() int {
	if m.rollback != nil && m.rollback == m.staged {
		return 1
	}
	m.rollback = nil
	return 0
}

// step does one random thing to both the model and the host, and names it.
func (m *model) step(t *testing.T, random *rand.Rand, host *rig.Host, images []*modelImage) string {
	run := func(code int, args ...string) string {
		host.Run(args...).Want(t, code)
		return strings.Join(args, " ")
	}
	text, local := fmt.Sprint(random.Int()), []string{"/etc/motd", "/etc/local"}[random.IntN(2)]
	switch roll := random.IntN(24); {
	case roll < 6:
		image, force := images[random.IntN(len(images))], roll == 0
		host.Pull("apply", image.Image, fmt.Sprint("--force=", force)).Want(t, m.apply(image, force))
		return fmt.Sprintf("apply %s --force=%t", image.name, force)
	case roll < 11:
		m.boot()
		host.Boot()
		return "boot"
	case roll < 13:
		return run(m.rollBack(), "rollback")
	case roll < 14:
		return run(0, "gc")
	case roll < 15:
		return run(m.dropRollback(), "gc", "--rollback")
	case roll < 17:
		m.booted.etc[local] = text
		host.Root.Write(local, text)
		return "edit " + local
	case roll < 18:
		delete(m.booted.etc, local)
		testkit.Must(t, os.RemoveAll(host.Root.Path(local)))
		return "remove " + local
	case roll < 19:
		m.booted.etc["/etc/managed"] = text
		host.Root.Write("/etc/managed", text)
		return "drift in /etc"
	case roll < 20:
		m.state = text
		host.Root.Write("/var/lib/managed", text)
		return "drift in /var"
	case roll < 21:
		m.forceFile = true
		host.Disk().Write(forceFile, "")
		return "force file"
	case roll < 22 && m.staged != nil && m.staged != m.rollback:
		m.failed[m.staged.image], m.staged = true, nil
		host.UseUpTries()
		return "failed boot"
	}
	m.booted.etc["/etc/managed"], m.state = m.booted.image.name, m.booted.image.name
	return run(0, "verify", "--restore")
}

func (m *model) check(t *testing.T, host *rig.Host) {
	t.Helper()
	s := host.Status()
	got := fmt.Sprintln(s.Booted.ID(), s.Staged.ID(), s.Rollback.ID(), s.Reason == "Drift")
	if want := fmt.Sprintln(m.booted.id(), m.staged.id(), m.rollback.id(), m.drifted()); got != want {
		t.Errorf("booted, staged, rollback and drift are\n%swant\n%s", got, want)
	}
	host.Root.WantFile("/var/lib/managed", m.state)
	for _, name := range []string{"/etc/managed", "/etc/motd", "/etc/local"} {
		if text, present := m.booted.etc[name]; present {
			host.Root.WantFile(name, text)
		} else {
			host.Root.WantAbsent(name)
		}
	}
}

func TestHostFollowsTheModel(t *testing.T) {
	t.Parallel()
	pipeline := rig.NewPipeline(t).Light()
	var images []*modelImage
	for _, name := range []string{"a", "b", "c", "d"} {
		images = append(images, &modelImage{pipeline.Build(rig.FileConfig("50-a", "/etc/managed", name, "/var/lib/managed", name)), name})
	}
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			host := rig.HostAt(t, testkit.Mount(t, "tmpfs", ""))
			host.Pull("install", images[0].Image).Want(t, 0)
			host.Boot()
			first := &modelDeployment{images[0], map[string]string{"/etc/managed": "a", "/etc/motd": host.Root.Read("/etc/motd")}}
			m := &model{booted: first, state: "a", failed: map[*modelImage]bool{}}
			random := rand.New(rand.NewPCG(seed, 0))
			for i := 0; i < 50 && !t.Failed(); i++ {
				t.Log(m.step(t, random, host, images))
				m.check(t, host)
			}
		})
	}
}
