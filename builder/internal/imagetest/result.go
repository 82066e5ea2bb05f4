// Package imagetest finds out whether a built image works: by its own
// validators in a sandbox, or by booting it.
package imagetest

import (
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// Outcome is how a test ended.
type Outcome string

// The outcomes. A test that could not judge is Skipped.
const (
	Passed  Outcome = "passed"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
)

// Result is one test's.
type Result struct {
	// Name is that of a validator or a script. A boot has `boot`, and before it with `--from` `boot-from`,
	// `update` and maybe `network`. What follows a failed one of those is skipped.
	Name    string  `json:"name"`
	Outcome Outcome `json:"outcome"`
	// Output is the end of what the test printed. It comes from the image, and may hold anything.
	Output string `json:"output"`
	// Blame lists the paths that made a validator fail. Output ends with the same.
	Blame   []Setting `json:"blame,omitempty"`
	Seconds float64   `json:"seconds"`
}

// Setting is a path with the config that set it.
type Setting struct {
	Config string `json:"config"`
	Path   string `json:"path"`
}

// timed returns the result, with the time since start.
func (r Result) timed(start time.Time) Result {
	r.Output, r.Seconds = strings.Trim(r.Output, "\r\n"), time.Since(start).Round(time.Millisecond).Seconds()
	return r
}

// Text gives the result for a terminal or a CI log, which its output cannot steer.
func (r Result) Text() string {
	text := fmt.Sprintf("%-8s%s\n", r.Outcome, textdiff.Line(r.Name))
	for line := range strings.Lines(r.Output) {
		text += "        " + textdiff.Line(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")) + "\n"
	}
	return textdiff.Inert(text)
}

// Report is the results of one image.
type Report struct {
	// Image is a reference by digest.
	Image   string   `json:"image"`
	Results []Result `json:"results"`
}

// Count returns how many tests ended so.
func (r Report) Count(outcome Outcome) int {
	return len(slices.DeleteFunc(slices.Clone(r.Results), func(result Result) bool { return result.Outcome != outcome }))
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Seconds float64       `xml:"time,attr"`
	Failure *junitMessage `xml:"failure"`
	Skipped *junitMessage `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// JUnit gives the report in the XML that CI services show.
func (r Report) JUnit() ([]byte, error) {
	suite := junitSuite{Name: r.Image, Tests: len(r.Results), Failures: r.Count(Failed), Skipped: r.Count(Skipped)}
	for _, result := range r.Results {
		first, _, _ := strings.Cut(result.Output, "\n")
		test := junitCase{Name: result.Name, Class: "hostlayer", Seconds: result.Seconds}
		switch message := (&junitMessage{first, result.Output}); result.Outcome {
		case Failed:
			test.Failure = message
		case Skipped:
			test.Skipped = message
		default:
			test.Output = result.Output
		}
		suite.Cases = append(suite.Cases, test)
	}
	data, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: suite}, "", "  ")
	return slices.Concat([]byte(xml.Header), data, []byte("\n")), err
}
