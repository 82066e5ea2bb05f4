package rollout

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hostlayer/hostlayer/operator/internal/api"
)

// machine is a model of a node, its agent and its host.
type machine struct {
	Node
	booted string
	// moving is the digest that the host is on its way to, and fellBack the last that failed.
	moving, fellBack string
	full, dead       bool
	// byPerson is true for a node that a person has cordoned.
	byPerson bool
}

const bad, live = "bad", "live"

type world struct {
	*testing.T
	rng      *rand.Rand
	pool     Pool
	machines []*machine
	now      time.Time
}

// act is one step of the agent and the host.
func (m *machine) act() {
	step, target := m.Order.Step, m.Order.Target.Digest
	if m.dead || step == "" {
		return
	}
	if m.moving == bad {
		m.fellBack = bad
	} else if m.moving != "" {
		m.booted, m.fellBack = m.moving, ""
	}
	was := m.Report.Phase
	m.moving, m.Answered, m.Report = "", true, api.HostNodeStatus{State: "Done", Live: target == live}
	if m.booted == target && step == api.Prepare {
		m.fellBack = ""
	}
	if m.fellBack != "" {
		m.Report.State = api.StateDegraded
	}
	switch {
	case target == "":
		m.Report.Phase = api.Idle
	case m.fellBack == target:
		m.Report.Phase = api.Failed
	case m.booted == target && m.fellBack == "":
		m.Report.Phase = api.Updated
	case step == api.Watch:
		m.Report.Phase = api.Outdated
	case step.Moves():
		m.Report.Phase, m.moving = api.Moving, target
	case was == api.Outdated:
		m.Report.Phase = api.Preparing
	case m.full:
		m.Report.Phase = api.Failed
	default:
		m.Report.Phase = api.Prepared
	}
}

func (w *world) count(is func(*machine) bool) (n int) {
	for _, m := range w.machines {
		if is(m) {
			n++
		}
	}
	return n
}

// pass carries out each change with the given chance, as a controller that is killed does, and checks it.
func (w *world) pass(chance float64) Plan {
	var nodes []Node
	for _, m := range w.machines {
		nodes = append(nodes, m.Node)
	}
	plan := Decide([]Pool{w.pool}, nodes, w.now)
	limit, target := w.pool.MaxUnavailable.IntValue(), w.pool.Target
	member := func(m *machine) bool { return len(m.Pools) == 1 }
	unchecked := w.count(func(m *machine) bool {
		return member(m) && m.Ready && m.Answered && !m.Order.Disrupted && (m.Order.Target != target || m.Report.Phase != api.Prepared && m.Report.Phase != api.Updated)
	})
	failed := w.count(func(m *machine) bool { return member(m) && m.Answered && m.Ready && m.Report.Phase == api.Failed })
	for _, c := range plan.Changes {
		m := w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.Name == c.Node })]
		if m.moving != "" {
			w.Fatalf("%+v is done to the moving %+v", c, m)
		}
		if w.rng.Float64() >= chance {
			continue
		}
		switch {
		case c.Forget:
			m.Order, m.Report, m.Answered = api.HostNodeSpec{}, api.HostNodeStatus{}, false
		case c.Cordon || c.Uncordon:
			if m.byPerson || c.Cordon && !m.Order.Disrupted {
				w.Fatalf("%+v is done to %+v", c, m)
			}
			m.Cordoned, m.OwnCordon = c.Cordon, c.Cordon
		case c.Drain:
			m.Drained = w.rng.IntN(2) == 0
		}
		if c.Order == nil {
			continue
		}
		if c.Order.Step == api.Restart && (!m.Cordoned || !m.Drained) {
			w.Fatalf("%+v restarts undrained", m)
		}
		begins, fresh := m.Order.Step == api.Prepare && (c.Order.Step == api.Drain || c.Order.Step == api.Switch), !m.Order.Disrupted
		m.Order, m.Answered, m.Drained = *c.Order, false, false
		if !begins {
			continue
		}
		out := w.count(func(m *machine) bool { return len(m.Pools) > 0 && (m.Order.Disrupted || m.Cordoned || !m.Ready) })
		onItsWay := w.count(func(m *machine) bool {
			return member(m) && m.Order.Target == target && (m.Order.Step == api.Drain || m.Order.Step.Moves())
		})
		proven := w.count(func(m *machine) bool { return m.booted == target.Digest })
		if fresh && out > limit || onItsWay > limit || proven == 0 && onItsWay > 1 || w.pool.Paused || unchecked+failed > 0 || !member(m) {
			w.Fatalf("%s begins with %d of %d out, %d on their way, %d arrived, %d unchecked and %d failed, in %+v", m.Name, out, limit, onItsWay, proven, unchecked, failed, w.pool)
		}
	}
	return plan
}

func (w *world) setImage(digest string) {
	w.pool.Target = api.Target{Image: "os@" + digest, Digest: digest}
}

func (w *world) upset(m *machine) {
	switch w.rng.IntN(60) {
	case 0:
		w.setImage([]string{"first", "second", bad, live}[w.rng.IntN(4)])
	case 1:
		w.pool.Paused = w.rng.IntN(3) == 0
	case 2:
		m.full = w.rng.IntN(4) == 0
	case 3:
		m.dead = w.rng.IntN(4) == 0
	case 4:
		m.Ready = w.rng.IntN(4) != 0
	case 5:
		m.Pools = [][]string{nil, {"p", "q"}, {"p"}, {"p"}, {"p"}}[w.rng.IntN(5)]
	case 6:
		if !m.Cordoned && w.rng.IntN(4) == 0 {
			m.Cordoned, m.byPerson = true, true
		} else if m.byPerson && !m.Order.Disrupted {
			m.Cordoned, m.byPerson = false, false
		}
	}
}

// Whatever happens and whenever the controller dies, the limits hold. Once the trouble is over, the pool comes to rest on its image.
func TestLimitsHoldAndThePoolConverges(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &world{T: t, rng: rand.New(rand.NewPCG(seed, 0)), now: now}
			w.pool = Pool{Name: "p", MaxUnavailable: intstr.FromInt(1 + w.rng.IntN(4))}
			w.setImage("second")
			for i := range 1 + w.rng.IntN(12) {
				w.machines = append(w.machines, &machine{Node: Node{Name: fmt.Sprint("n", i), Pools: []string{"p"}, Ready: true}, booted: "first"})
			}
			for range 300 {
				w.now = w.now.Add(2 * time.Second)
				w.upset(w.machines[w.rng.IntN(len(w.machines))])
				for _, m := range w.machines {
					if w.rng.IntN(2) == 0 {
						m.act()
					}
				}
				w.pass(0.7)
			}

			w.pool.Paused = false
			w.setImage([]string{"first", "last"}[w.rng.IntN(2)])
			for _, m := range w.machines {
				m.full, m.dead, m.Ready, m.Pools, m.Cordoned, m.byPerson = false, false, true, []string{"p"}, m.OwnCordon, false
			}
			var plan Plan
			for range 400 {
				for _, m := range w.machines {
					m.act()
				}
				if plan = w.pass(1); len(plan.Changes) == 0 && int(plan.Pools["p"].UpdatedMachineCount) == len(w.machines) {
					break
				}
			}
			if astray := w.count(func(m *machine) bool { return m.booted != w.pool.Target.Digest || m.Cordoned || m.Order.Disrupted }); astray > 0 || len(plan.Changes) > 0 || plan.Waiting {
				t.Fatalf("%d nodes are astray, and the plan is %+v", astray, plan)
			}
		})
	}
}
