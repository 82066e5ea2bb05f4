//go:build bench

package bench_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/internal/durable"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

// sample is what one run of a case cost.
type sample struct {
	wall, cpu time.Duration
	// memory is the peak of the largest process.
	memory int64
	traffic
}

// contender is a program in a case. run prepares what it needs, and returns what it measured.
type contender struct {
	name string
	run  func() sample
}

// measure runs the commands in turn, which must succeed.
func (l *lab) measure(commands ...[]string) (s sample) {
	l.Helper()
	peak := filepath.Join(l.TempDir(), "peak")
	// No program pays for what the one before left unwritten.
	testkit.Must(l, durable.SyncFS(os.TempDir()))
	l.link.take()
	for _, command := range commands {
		// A child of this process would start with this process's peak.
		cmd := exec.Command(testkit.NeedProgram(l, "time"), append([]string{"-f", "%M", "-o", peak}, command...)...)
		start := time.Now()
		result := testkit.RunCommand(l, cmd)
		s.wall += time.Since(start)
		result.Want(l, 0)
		s.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		text, err := os.ReadFile(peak)
		testkit.Must(l, err)
		kib, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		testkit.Must(l, err)
		s.memory = max(s.memory, kib<<10)
	}
	s.traffic = l.link.take()
	return s
}

// compare lets the contenders take turns, so that a busy moment hits all alike.
// It returns each one's run of median time, with the highest memory of any run
// and the blobs of all.
func (l *lab) compare(title string, runs int, contenders ...contender) []sample {
	samples := make([][]sample, len(contenders))
	for range runs {
		for i, c := range contenders {
			samples[i] = append(samples[i], c.run())
		}
	}
	var results []sample
	for i, all := range samples {
		slices.SortFunc(all, func(a, b sample) int { return cmp.Compare(a.wall, b.wall) })
		median := all[len(all)/2]
		median.blobs = nil
		for _, s := range all {
			median.memory, median.blobs = max(median.memory, s.memory), append(median.blobs, s.blobs...)
		}
		l.Logf("%s: %s: %s, CPU %s, %s", title, contenders[i].name, seconds(median.wall), seconds(median.cpu), size(median.memory))
		l.report.measured(title, contenders[i].name, median)
		results = append(results, median)
	}
	return results
}

// run runs a program that is not measured, and returns its output.
func (l *lab) run(command ...string) string {
	l.Helper()
	return testkit.Run(l, testkit.NeedProgram(l, command[0]), command[1:]...).Want(l, 0).Stdout
}

func (l *lab) diskUse(dir string) (bytes int64) {
	_, err := fmt.Sscan(l.run("du", "-sxB1", dir), &bytes)
	testkit.Must(l, err)
	return bytes
}
