package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// timerModel is what an operator expects of a host that follows a tag. Images are numbered.
type timerModel struct {
	// tag and mirror are what the registry and its mirror name. staged and rollback are -1 for none.
	tag, mirror, booted, staged, rollback int
	registryUp, mirrorUp, queued          bool
	rejected, left                        map[int]bool
}

// upgrade returns the exit code.
func (m *timerModel) upgrade() int {
	answer := m.tag
	switch {
	case !m.mirrorUp && !m.registryUp:
		return 1
	case m.mirrorUp && m.mirror == m.booted && m.staged < 0, !m.registryUp && m.mirror == m.staged:
		answer = m.mirror
	case !m.registryUp && (m.mirror == m.booted || m.left[m.mirror]):
		return 0
	case !m.registryUp:
		answer = m.mirror
	case m.mirrorUp && m.mirror != m.tag:
		m.left[m.mirror] = true
	}
	switch {
	case m.queued:
	case answer == m.booted, m.rejected[answer]:
		m.staged = -1
	case answer != m.staged:
		m.left[m.staged], m.staged = true, answer
	}
	return 0
}

func (m *timerModel) boot() {
	if m.staged >= 0 {
		m.left[m.booted] = true
		m.booted, m.rollback, m.staged, m.queued = m.staged, m.booted, -1, false
	}
}

// movingTag serves one repository's tag "stable" from another tag, or is down.
type movingTag struct {
	name atomic.Int32
	down atomic.Bool
}

func (m *movingTag) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Unlike a dropped connection, a refusal is not tried again.
		if m.down.Load() {
			http.Error(w, "away", http.StatusNotImplemented)
			return
		}
		r.URL.Path = strings.Replace(r.URL.Path, "/manifests/stable", fmt.Sprint("/manifests/v", m.name.Load()), 1)
		next.ServeHTTP(w, r)
	})
}

func TestTheTimerAgainstAModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			followHistory(t, rand.New(rand.NewPCG(seed, 19)))
		})
	}
}

func followHistory(t *testing.T, random *rand.Rand) {
	const images, steps = 4, 60
	var tag, mirrored movingTag
	origin, mirror := testkit.Registry(t, tag.wrap), testkit.Registry(t, mirrored.wrap)
	pipeline := rig.NewPipeline(t).Light()
	digests := map[int]string{-1: ""}
	for i := range images {
		for _, server := range []string{origin, mirror} {
			pipeline.To = fmt.Sprint(server, "/node:v", i)
			digests[i] = pipeline.Build(rig.FileConfig("50-app", "/etc/app", fmt.Sprint(i))).Digest
		}
	}
	stable := rig.Image{Image: origin + "/node:stable"}
	host := rig.Installed(t, stable)
	host.Root.Write("/etc/containers/registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\n[[registry.mirror]]\nlocation = %q\n", origin, mirror))
	m := &timerModel{staged: -1, rollback: -1, registryUp: true, mirrorUp: true, rejected: map[int]bool{}, left: map[int]bool{}}
	var story []string
	for range steps {
		step := []string{"tag", "tag", "sync", "mirror", "registry", "upgrade", "upgrade", "upgrade", "boot", "boot", "rollback", "gc", "apply"}[random.IntN(13)]
		story = append(story, step)
		switch step {
		case "tag":
			m.tag = random.IntN(images)
		case "sync":
			m.mirror = m.tag
		case "mirror":
			m.mirrorUp = !m.mirrorUp
		case "registry":
			m.registryUp = !m.registryUp
		case "upgrade":
			behind := m.mirrorUp && m.registryUp && m.mirror != m.tag && (m.mirror != m.booted || m.staged >= 0)
			result := host.Run("upgrade", "--tls-verify=false").Want(t, m.upgrade())
			if behind != strings.Contains(result.Stderr, "the mirror "+mirror+" is behind") {
				t.Fatalf("after %v the mirror is behind: %t, and the output is %+v", story, behind, result)
			}
		case "boot":
			host.Boot()
			m.boot()
		case "rollback":
			if host.Run("rollback").Code == 0 && !m.queued {
				m.staged, m.queued, m.rejected[m.booted], m.rejected[m.rollback] = m.rollback, true, true, false
			}
		case "gc":
			if host.Run("gc", "--rollback"); !m.queued {
				m.rollback = -1
			}
		case "apply":
			if !m.registryUp || m.mirrorUp && m.mirror != m.tag || m.queued && m.tag == m.staged {
				continue
			}
			host.Pull("apply", stable).Want(t, 0)
			// A rollback that is called off is forgotten only where the person chooses to stay.
			if m.staged, m.queued, m.rejected[m.tag] = m.tag, false, false; m.tag == m.booted {
				m.staged = -1
			}
		}
		tag.name.Store(int32(m.tag))
		mirrored.name.Store(int32(m.mirror))
		tag.down.Store(!m.registryUp)
		mirrored.down.Store(!m.mirrorUp)
		if got := host.Status(); got.Booted.ID() != digests[m.booted] || got.Staged.ID() != digests[m.staged] {
			t.Fatalf("after %v the host has booted %v and staged %v; the model is %+v of %v", story, got.Booted, got.Staged, m, digests)
		}
	}
}
