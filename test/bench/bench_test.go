//go:build bench

// Package bench_test runs the built programs beside their peers, and prints the
// tables of docs/performance.md. A missed target is printed, and fails nothing.
package bench_test

import (
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// How often a case runs.
const (
	quickRuns = 7
	slowRuns  = 3
)

// usualConfigs is the size of the work, where a case names no other.
const usualConfigs = 50

// lab is what the rows share.
type lab struct {
	// T is that of the running row.
	*testing.T
	// suite owns what outlives a row.
	suite  *testing.T
	link   *link
	report report
	debian string
	// cache is the builder's, where a case wants it warm.
	cache string
	// large is the base of ten times the size. It and hosts are made on demand.
	large func() string
	hosts []*scaledHost
	// serial makes each edit and each repository a new one.
	serial int
}

func TestBench(t *testing.T) {
	testkit.NeedRoot(t)
	l := &lab{suite: t, cache: t.TempDir(), link: newLink(t, rig.DockerRegistry(t))}
	l.debian = rig.DebianBase(t, l.link.addr)
	l.large = sync.OnceValue(func() string {
		rig.Copy(l.T, largeLayout(l.T, testkit.DebianTar(l)), "docker://"+l.link.addr+"/large:1")
		return l.link.addr + "/large:1"
	})
	for _, row := range []struct {
		name string
		run  func()
	}{
		{"warm", l.warm}, {"cold", l.cold}, {"stage", l.stage}, {"install", l.install}, {"rebase", l.rebase},
		{"owners", l.owners},
		{"scale-build", l.scaleBuild}, {"scale-install", l.scaleInstall}, {"verify", l.verify}, {"deep", l.deep},
		{"test", l.imageTest}, {"fleet", l.fleet},
		{"delta", l.delta}, {"scale-delta", l.scaleDelta},
	} {
		t.Run(row.name, func(t *testing.T) {
			fmt.Fprintln(os.Stderr, "measuring", row.name)
			l.T = t
			row.run()
		})
	}
	fmt.Printf("\nMeasured by `make bench` on %s.\n\n%s", machine(), &l.report)
}

func (l *lab) next() int {
	l.serial++
	return l.serial
}

func (l *lab) repository() string { return fmt.Sprintf("%s/r%d", l.link.addr, l.next()) }
