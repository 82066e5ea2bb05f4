//go:build bench

package bench_test

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"time"
)

const (
	kB = 1000
	mB = 1000 * kB
)

// report holds the rows of two Markdown tables.
type report struct{ targets, samples []string }

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func (r *report) String() string {
	return row("Case", "Target", "Measured", "Met") + "|---|---|---|---|\n" + strings.Join(r.targets, "") + "\n" +
		row("Case", "Program", "Time", "CPU", "Peak memory", "Pulled", "Pushed") + "|---|---|--:|--:|--:|--:|--:|\n" + strings.Join(r.samples, "")
}

func (r *report) measured(title, program string, s sample) {
	r.samples = append(r.samples, row(title, program, seconds(s.wall), seconds(s.cpu), size(s.memory), size(s.pulled), size(s.pushed)))
}

func (r *report) target(title, target, measured string, met bool) {
	verdict := "**no**"
	if met {
		verdict = "yes"
	}
	r.targets = append(r.targets, row(title, target, measured, verdict))
}

func (r *report) faster(title string, ours, theirs sample, peer string, least float64) {
	ratio := theirs.wall.Seconds() / ours.wall.Seconds()
	r.target(title, fmt.Sprintf("at least %g times faster than %s", least, peer), fmt.Sprintf("%.1f times", ratio), ratio >= least)
}

func (r *report) within(title string, ours, theirs sample, peer string, most float64) {
	r.ratio(title, ours.wall.Seconds()/theirs.wall.Seconds(), "the time of "+peer, most)
}

func (r *report) ratio(title string, ratio float64, of string, most float64) {
	r.target(title, fmt.Sprintf("at most %g times %s", most, of), fmt.Sprintf("%.2f times", ratio), ratio <= most)
}

func (r *report) under(title string, bytes int64, what string, limit int64) {
	r.target(title, "under "+size(limit)+" "+what, size(bytes), bytes < limit)
}

func (r *report) none(title, what string, count int) {
	r.target(title, "no "+what, fmt.Sprint(count), count == 0)
}

var cpuModel = regexp.MustCompile(`model name\s*: (.*)`)

func machine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	if match := cpuModel.FindSubmatch(info); match != nil {
		model = string(match[1])
	}
	return fmt.Sprintf("%d cores (%s)", runtime.NumCPU(), model)
}

// seconds and size show a dash for zero.
func seconds(d time.Duration) string {
	switch {
	case d == 0:
		return "-"
	case d < time.Second:
		return fmt.Sprintf("%.3f s", d.Seconds())
	}
	return fmt.Sprintf("%.2f s", d.Seconds())
}

func size(bytes int64) string {
	switch {
	case bytes == 0:
		return "-"
	case bytes < mB:
		return fmt.Sprintf("%.0f KB", float64(bytes)/kB)
	case bytes < 10*mB:
		return fmt.Sprintf("%.1f MB", float64(bytes)/mB)
	}
	return fmt.Sprintf("%.0f MB", float64(bytes)/mB)
}
